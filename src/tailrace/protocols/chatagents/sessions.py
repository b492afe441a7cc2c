"""`/api/sessions`. ChatAgents' UI takes any status but 200 for a failure."""

from fastapi import APIRouter, Request, Response
from pydantic import Field
from sqlalchemy import Connection

from tailrace.db.tables import threads
from tailrace.errors import NotFound
from tailrace.http.bodies import Body, json_response
from tailrace.http.caller import Caller
from tailrace.http.protocol import Server
from tailrace.protocols.chatagents import session_format
from tailrace.protocols.chatagents.mirror import Mirror
from tailrace.protocols.chatagents.session_format import Session
from tailrace.records import Thread

MAX_TITLE_LENGTH = 1000


class NewSession(Body):
    session_id: str
    title: str = Field("", max_length=MAX_TITLE_LENGTH)


class Renaming(Body):
    title: str = Field(min_length=1, max_length=MAX_TITLE_LENGTH)


def add_routes(router: APIRouter, server: Server, mirror: Mirror | None) -> None:
    database = server.database

    async def session(caller: Caller, session_id: str) -> Response:
        thread, loaded = await database.read(session_format.load, caller.thread(session_id))
        caller.check_thread(thread)
        return json_response(loaded)

    @router.get("/api/sessions", summary="List sessions")
    async def list_sessions(request: Request) -> Response:
        """Latest first."""
        caller = Caller.trusted(request)
        found = await database.read(threads.newest, caller.owner, agent=caller.agent)
        listed = [session_format.heading(t) | {"message_count": count} for t, count in found]
        return json_response({"sessions": listed})

    @router.post("/api/sessions", summary="Create a session", response_model=Session)
    async def create_session(request: Request, body: NewSession) -> Response:
        """A session that exists already is returned as it is."""
        caller = Caller.trusted(request)
        key = caller.thread(body.session_id)

        def create(connection: Connection) -> None:
            threads.create(connection, Thread(**key.columns, title=body.title or None))
            caller.check_thread(threads.get(connection, key))
            if mirror:
                mirror.claim_file(connection, key)

        await database.write(create)
        await server.engine.thread_changed(key)
        return await session(caller, body.session_id)

    @router.get(
        "/api/sessions/{session_id:path}",
        summary="Get a session and its messages",
        response_model=Session,
    )
    async def get_session(request: Request, session_id: str) -> Response:
        return await session(Caller.trusted(request), session_id)

    @router.put("/api/sessions/{session_id:path}", summary="Rename a session")
    async def rename_session(request: Request, session_id: str, body: Renaming) -> Response:
        thread = await server.thread_for(Caller.trusted(request), session_id)
        await server.engine.change_thread(thread.key, title=body.title)
        return json_response({"success": True, "message": "The session was renamed."})

    @router.delete("/api/sessions/{session_id:path}", summary="Delete a session")
    async def delete_session(request: Request, session_id: str) -> Response:
        """Removes the conversation, its runs and its file. An unknown id is no error."""
        try:
            thread = await server.thread_for(Caller.trusted(request), session_id)
        except NotFound:
            return json_response({"success": True, "message": "There was no such session."})
        await server.engine.delete_thread(thread.key)
        return json_response({"success": True, "message": "The session was deleted."})
