"""`/api/sessions`. ChatAgents' UI takes any status but 200 for a failure."""

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tailrace.errors import NotFound
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, json_response
from tailrace.services import Services, session_format
from tailrace.services.session_format import Session

MAX_TITLE_LENGTH = 1000


class NewSession(Body):
    session_id: str
    title: str = Field("", max_length=MAX_TITLE_LENGTH)


class Renaming(Body):
    title: str = Field(min_length=1, max_length=MAX_TITLE_LENGTH)


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/api/sessions", summary="List sessions")
    async def list_sessions(request: Request) -> Response:
        """Latest first."""
        found = await services.threads.newest(principal_of(request))
        listed = [session_format.heading(t) | {"message_count": count} for t, count in found]
        return json_response({"sessions": listed})

    @router.post("/api/sessions", summary="Create a session", response_model=Session)
    async def create_session(request: Request, body: NewSession) -> Response:
        """A session that exists already is returned as it is."""
        created = await services.sessions.create(
            principal_of(request), body.session_id, body.title or None
        )
        return json_response(created)

    @router.get(
        "/api/sessions/{session_id:path}",
        summary="Get a session and its messages",
        response_model=Session,
    )
    async def get_session(request: Request, session_id: str) -> Response:
        return json_response(await services.sessions.get(principal_of(request), session_id))

    @router.put("/api/sessions/{session_id:path}", summary="Rename a session")
    async def rename_session(request: Request, session_id: str, body: Renaming) -> Response:
        await services.threads.rename(principal_of(request), session_id, body.title)
        return json_response({"success": True, "message": "The session was renamed."})

    @router.delete("/api/sessions/{session_id:path}", summary="Delete a session")
    async def delete_session(request: Request, session_id: str) -> Response:
        """Removes the conversation, its runs and its file. An unknown id is no error."""
        try:
            await services.threads.delete(principal_of(request), session_id)
        except NotFound:
            return json_response({"success": True, "message": "There was no such session."})
        return json_response({"success": True, "message": "The session was deleted."})
