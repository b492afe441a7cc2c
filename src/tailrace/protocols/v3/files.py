"""`/v3/agent/files`: upload a file once, and attach it by its id."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field

from tailrace.http.auth import principal_of
from tailrace.http.downloads import file_response
from tailrace.http.openapi import replies
from tailrace.models.media import PDF, TEXTS
from tailrace.records import File
from tailrace.services import Services


class FileInfo(BaseModel):
    file_id: str
    filename: str
    content_type: str = Field(description="Found from the content, whatever the upload said.")
    file_type: Literal["image", "document", "audio", "video", "text", "data"]
    size_bytes: int
    url: str = Field(description="The path to download it from.")
    status: Literal["ready"] = "ready"
    created_at: datetime
    expires_at: None = Field(None, description="A file is kept until it is deleted.")

    @staticmethod
    def of(file: File, request: Request) -> "FileInfo":
        family = "text" if file.media_type in TEXTS else file.media_type.partition("/")[0]
        if family not in ("image", "audio", "video", "text"):
            family = "document" if file.media_type == PDF else "data"
        fields = {
            "file_id": file.id,
            "filename": file.name,
            "content_type": file.media_type,
            "file_type": family,
            "size_bytes": file.size,
            "url": f"{request.scope.get('root_path', '')}/v3/agent/files/{file.id}/content",
            "created_at": file.created_at,
        }
        return FileInfo.model_validate(fields)


class FileList(BaseModel):
    files: list[FileInfo]


class DeletedFile(BaseModel):
    file_id: str
    deleted: bool = True


def add_routes(router: APIRouter, services: Services) -> None:
    @router.post("/files", summary="Upload a file")
    async def upload_file(request: Request, file: UploadFile) -> FileInfo:
        """Send it as the multipart field `file`."""
        data = await file.read(services.settings.max_file_bytes + 1)
        stored = await services.files.upload(principal_of(request), file.filename or "", data)
        return FileInfo.of(stored, request)

    @router.get("/files", summary="List uploads")
    async def list_files(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    ) -> FileList:
        """The owner's uploads, newest first."""
        found = await services.files.uploads(principal_of(request), limit=limit, offset=offset)
        return FileList(files=[FileInfo.of(file, request) for file in found])

    @router.get("/files/{file_id}", summary="Get a file's details")
    async def get_file(request: Request, file_id: str) -> FileInfo:
        """A file's name, type and size."""
        file = await services.files.get(principal_of(request), file_id)
        return FileInfo.of(file, request)

    @router.get(
        "/files/{file_id}/content",
        summary="Download a file",
        response_class=Response,
        responses=replies("The file, as a download.", "*/*"),
    )
    async def download_file(request: Request, file_id: str) -> Response:
        """A file's content."""
        file, data = await services.files.content(principal_of(request), file_id)
        return file_response(file, data)

    @router.delete("/files/{file_id}", summary="Delete a file")
    async def delete_file(request: Request, file_id: str) -> DeletedFile:
        """A conversation that has the file goes on without it."""
        await services.files.delete(principal_of(request), file_id)
        return DeletedFile(file_id=file_id)
