"""`/threads`: create, find, change and delete."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from sqlalchemy import Connection

from tailrace.db.tables import search, threads
from tailrace.errors import Conflict, NotFound, TailraceError
from tailrace.http.bodies import Body, Metadata, Names, check_metadata, json_response
from tailrace.http.caller import Caller
from tailrace.http.protocol import Server
from tailrace.jsontext import Json, contains
from tailrace.protocols.langgraph.replies import ThreadReply
from tailrace.protocols.langgraph.shapes import (
    THREAD,
    THREAD_STATUSES,
    ThreadStatus,
    selected,
    statuses_shown_as,
    thread_shape,
)
from tailrace.protocols.langgraph.state import Update, state_for
from tailrace.protocols.langgraph.unsupported import NotSupported
from tailrace.records import Status, Thread, ThreadKey, ThreadQuery
from tailrace.runs.request import new_id
from tailrace.runs.state_update import update_state
from tailrace.threads.state import ThreadState

PAGE = 100
_AGENT_KEYS = ("graph_id", "assistant_id")
_FROM_STATE = {"values", "interrupts", "state_updated_at"}
_STEP_OF_PATH = re.compile(r"\[(-?\d{1,9})\]|([^.\[\]]+)")


class ThreadChange(Body):
    metadata: Metadata = Field({}, description="Merged into what the thread has.")
    ttl: Any = Field(None, description="Not supported.")

    def refuse_ttl(self) -> None:
        if self.ttl is not None:
            raise NotSupported("A thread's `ttl` is", "Delete the thread when its time is up.")


class Superstep(Body):
    updates: list[Update] = Field(min_length=1, max_length=100)


class NewThread(ThreadChange):
    thread_id: str | None = Field(None, description="Any text. By default, a new UUID.")
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[Superstep] = Field([], max_length=1000, description="The first states.")


class ThreadFilter(Body):
    ids: list[str] | None = Field(None, max_length=1000)
    metadata: Metadata = Field({})
    values: Json = Field({}, description="Slow: each thread's state is loaded.")
    status: ThreadStatus | None = None

    def query(self, caller: Caller, **order: Any) -> ThreadQuery:
        named = [self.metadata[key] for key in _AGENT_KEYS if key in self.metadata]
        agents = {str(name).replace("\0", " ") for name in [*named, caller.agent] if name}
        return ThreadQuery(
            owner=caller.owner,
            agents=agents,
            ids=self.ids,
            metadata={k: v for k, v in self.metadata.items() if k not in _AGENT_KEYS},
            statuses=statuses_shown_as(self.status, THREAD_STATUSES),
            **order,
        )


class ThreadSearch(ThreadFilter):
    limit: int = Field(10, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=2**31)
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = (
        "updated_at"
    )
    sort_order: Literal["asc", "desc"] = "desc"
    select: Names | None = None
    extract: dict[str, Annotated[str, Field(max_length=1000)]] = Field(
        {}, max_length=10, description="Paths such as `values.messages[-1].content`, by alias."
    )


class ThreadShapes:
    """Loads threads with their status and state."""

    def __init__(self, server: Server) -> None:
        self._server = server

    async def one(self, key: ThreadKey) -> Json:
        if found := await self.page(ThreadQuery(owner=key.owner, ids=[key.thread_id]), 1):
            return found[0]
        raise NotFound(f"There is no conversation with the id {key.thread_id!r}.")

    async def page(
        self, query: ThreadQuery, limit: int, offset: int = 0, *, with_state: bool = True
    ) -> list[Json]:
        found = await self._server.database.read(search.find_threads, query, limit, offset)
        return [await self._shape(thread, status, with_state) for thread, status in found]

    async def with_values(self, query: ThreadQuery, values: Json) -> AsyncIterator[Json]:
        for offset in count(0, PAGE):
            if not (page := await self.page(query, PAGE, offset)):
                return
            for shape in page:
                if contains(shape["values"], values):
                    yield shape

    async def _shape(self, thread: Thread, status: Status, with_state: bool) -> Json:
        state = None
        if with_state:
            with suppress(NotFound):  # its agent is not served any more
                agent = self._server.agents.get(thread.agent)
                state = await ThreadState(self._server.database, agent, thread.key).at()
        return thread_shape(thread, status, state)


def add_routes(router: APIRouter, server: Server) -> None:
    shapes = ThreadShapes(server)

    @router.post("/threads", summary="Create a thread", response_model=ThreadReply)
    async def create_thread(request: Request, body: NewThread) -> Response:
        """`metadata.graph_id` gives the thread to an agent. Otherwise its first run does."""
        caller = Caller.trusted(request) if body.supersteps else Caller.of(request)
        body.refuse_ttl()
        key = caller.thread(new_id() if body.thread_id is None else body.thread_id)
        thread = Thread(
            **key.columns, agent=_agent_for(body, caller, server), metadata=body.metadata
        )
        supersteps = [[update.for_graph() for update in step.updates] for step in body.supersteps]
        if not await server.database.write(threads.create, thread):
            if body.if_exists == "raise":
                raise Conflict(f"There is a conversation with the id {key.thread_id!r} already.")
            await server.thread_for(caller, key.thread_id)
            if not caller.shared:
                return json_response(await shapes.one(key))
        elif supersteps:
            try:
                state = await state_for(server, caller, key.thread_id)
                await update_state(server.engine, state, supersteps)
            except TailraceError:
                await server.engine.delete_thread(key)
                raise
            return json_response(await shapes.one(key))
        return json_response(thread_shape(thread, "completed", None))

    @router.post("/threads/search", summary="Find threads", response_model=list[ThreadReply])
    async def search_threads(request: Request, body: ThreadSearch) -> Response:
        order_by = body.sort_by.removeprefix("state_")
        query = body.query(
            Caller.trusted(request), order_by=order_by, descending=body.sort_order == "desc"
        )
        if body.values:
            found, skip = [], body.offset
            async for shape in shapes.with_values(query, body.values):
                found += [shape] if (skip := skip - 1) < 0 else []
                if len(found) == body.limit:
                    break
        else:
            with_state = bool(body.extract or _FROM_STATE & {*(body.select or _FROM_STATE)})
            found = await shapes.page(query, body.limit, body.offset, with_state=with_state)
        return json_response(
            [selected(t, body.select) | _extracted(t, body.extract) for t in found]
        )

    @router.post("/threads/count", summary="Count the threads that match")
    async def count_threads(request: Request, body: ThreadFilter) -> int:
        query = body.query(Caller.trusted(request))
        if body.values:
            return sum([1 async for _ in shapes.with_values(query, body.values)])
        return await server.database.read(search.count_threads, query)

    @router.get(THREAD, summary="Get a thread and its values", response_model=ThreadReply)
    async def get_thread(request: Request, thread_id: str) -> Response:
        thread = await server.thread_for(Caller.trusted(request), thread_id)
        return json_response(await shapes.one(thread.key))

    @router.patch(
        THREAD,
        summary="Change a thread's metadata",
        response_model=ThreadReply,
        responses={204: {"description": "With `Prefer: return=minimal`."}},
    )
    async def update_thread(request: Request, thread_id: str, body: ThreadChange) -> Response:
        body.refuse_ttl()
        thread = await server.thread_for(Caller.trusted(request), thread_id)
        await server.database.write(_merge_metadata, thread.key, body.metadata)
        await server.engine.change_thread(thread.key)
        if "return=minimal" in request.headers.get("prefer", ""):
            return Response(status_code=204)
        return json_response(await shapes.one(thread.key))

    @router.delete(THREAD, summary="Delete a thread", status_code=204)
    async def delete_thread(request: Request, thread_id: str) -> None:
        """Its runs are stopped and deleted too."""
        thread = await server.thread_for(Caller.trusted(request), thread_id)
        await server.engine.delete_thread(thread.key)


def _agent_for(body: NewThread, caller: Caller, server: Server) -> str | None:
    named = body.metadata.get("graph_id")
    if isinstance(named, str) or caller.agent:
        return caller.pick_agent(server.agents, named if isinstance(named, str) else None).name
    return None


def _merge_metadata(connection: Connection, key: ThreadKey, changes: Json) -> None:
    thread = threads.get(connection, key, lock=True)
    threads.touch(connection, key, metadata=check_metadata(thread.metadata | changes))


def _extracted(thread: Json, paths: dict[str, str]) -> Json:
    found = {alias: _at_path(thread, path) for alias, path in paths.items()}
    return {"extracted": found} if found else {}


def _at_path(value: Any, path: str) -> Any:
    try:
        for index, key in _STEP_OF_PATH.findall(path):
            value = value[int(index) if index else key]
    except (LookupError, TypeError):
        return None
    return value
