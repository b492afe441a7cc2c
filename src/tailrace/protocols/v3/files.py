"""`/v3/agent/files`: upload a file once, and attach it by its id."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field

from tailrace.db.tables import files
from tailrace.http.caller import Caller
from tailrace.http.openapi import replies
from tailrace.http.protocol import Server
from tailrace.http.uploads import file_response, store_upload
from tailrace.models.media import PDF, TEXTS
from tailrace.records import File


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


def add_routes(router: APIRouter, server: Server) -> None:
    database = server.database

    @router.post("/files", summary="Upload a file")
    async def upload_file(request: Request, file: UploadFile) -> FileInfo:
        """Send it as the multipart field `file`."""
        data = await file.read(server.settings.max_file_bytes + 1)
        stored = await store_upload(server, Caller.of(request).owner, file.filename or "", data)
        return FileInfo.of(stored, request)

    @router.get("/files", summary="List uploads")
    async def list_files(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    ) -> FileList:
        """The owner's uploads, newest first."""
        owner = Caller.trusted(request).owner
        found = await database.read(files.uploads, owner, limit=limit, offset=offset)
        return FileList(files=[FileInfo.of(file, request) for file in found])

    @router.get("/files/{file_id}", summary="Get a file's details")
    async def get_file(request: Request, file_id: str) -> FileInfo:
        """A file's name, type and size."""
        file = await database.read(files.get, Caller.trusted(request).owner, file_id)
        return FileInfo.of(file, request)

    @router.get(
        "/files/{file_id}/content",
        summary="Download a file",
        response_class=Response,
        responses=replies("The file, as a download.", "*/*"),
    )
    async def download_file(request: Request, file_id: str) -> Response:
        """A file's content."""
        return await file_response(server, Caller.trusted(request).owner, file_id)

    @router.delete("/files/{file_id}", summary="Delete a file")
    async def delete_file(request: Request, file_id: str) -> DeletedFile:
        """A conversation that has the file goes on without it."""
        await database.write(files.delete, Caller.trusted(request).owner, file_id)
        await database.erase_deleted()
        return DeletedFile(file_id=file_id)
