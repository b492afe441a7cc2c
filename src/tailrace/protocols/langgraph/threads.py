"""`/threads`: create, find, change and delete."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tailrace.access.principal import Principal
from tailrace.errors import Conflict, Forbidden, NotFound, TailraceError, Unavailable
from tailrace.events import Failure
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, Metadata, Names, json_response
from tailrace.jsontext import Json, contains
from tailrace.protocols.langgraph.encoder import error_shape
from tailrace.protocols.langgraph.replies import ThreadReply
from tailrace.protocols.langgraph.shapes import (
    THREAD,
    THREAD_STATUSES,
    ThreadStatus,
    selected,
    statuses_shown_as,
    thread_shape,
)
from tailrace.protocols.langgraph.state import Update
from tailrace.protocols.langgraph.unsupported import NotSupported
from tailrace.records import Status, Thread, ThreadQuery
from tailrace.runs.request import new_id
from tailrace.services import Services

PAGE = 100
_AGENT_KEYS = ("graph_id", "assistant_id")
_FROM_STATE = {"values", "interrupts", "state_updated_at"}
_STEP_OF_PATH = re.compile(r"\[(-?\d{1,9})\]|([^.\[\]]+)")
logger = logging.getLogger(__name__)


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

    def query(self, **order: Any) -> ThreadQuery:
        named = [self.metadata[key] for key in _AGENT_KEYS if key in self.metadata]
        agents = {str(name).replace("\0", " ") for name in named if name}
        return ThreadQuery(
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
    """Loads threads with their status and state, for one request."""

    def __init__(self, services: Services, request: Request) -> None:
        self._threads = services.threads
        self._principal = principal_of(request)

    async def one(self, thread_id: str) -> Json:
        thread = await self._threads.get(self._principal, thread_id)
        status = await self._threads.status(self._principal, thread)
        return await self._shape(thread, status, with_state=True)

    async def page(
        self, query: ThreadQuery, limit: int, offset: int = 0, *, with_state: bool = True
    ) -> list[Json]:
        found = await self._threads.search(self._principal, query, limit, offset)
        return [await self._listed(thread, status, with_state) for thread, status in found]

    async def with_values(self, query: ThreadQuery, values: Json) -> AsyncIterator[Json]:
        for offset in count(0, PAGE):
            if not (page := await self.page(query, PAGE, offset)):
                return
            for shape in page:
                if contains(shape["values"], values):
                    yield shape

    async def _listed(self, thread: Thread, status: Status, with_state: bool) -> Json:
        """Shape a thread for a list, which one whose state cannot be read must not fail."""
        try:
            return await self._shape(thread, status, with_state)
        except (Unavailable, Forbidden):
            raise
        except TailraceError as error:
            failure = Failure(error.code, error.message)
        except Exception:  # its graph's reducer or schema refuses what was stored
            logger.exception("The state of thread %r cannot be read", thread.thread_id)
            failure = Failure("unreadable_state", "The server's log has the cause.")
        return thread_shape(thread, "failed", None) | {"error": error_shape(failure)}

    async def _shape(self, thread: Thread, status: Status, with_state: bool) -> Json:
        state = None
        if with_state:
            with suppress(NotFound):  # its agent is not served any more
                thread_state = await self._threads.state(self._principal, thread)
                state = await thread_state.at()
        return thread_shape(thread, status, state)


def add_routes(router: APIRouter, services: Services) -> None:
    @router.post("/threads", summary="Create a thread", response_model=ThreadReply)
    async def create_thread(request: Request, body: NewThread) -> Response:
        """`metadata.graph_id` gives the thread to an agent. Otherwise its first run does."""
        principal = principal_of(request)
        if body.supersteps:
            await services.threads.require(principal, "update")
        body.refuse_ttl()
        thread_id = new_id() if body.thread_id is None else body.thread_id
        agent = await _agent_for(body, principal, services)
        supersteps = [[update.for_graph() for update in step.updates] for step in body.supersteps]
        thread = await services.threads.create(principal, thread_id, agent, body.metadata)
        if thread is None:
            if body.if_exists == "raise":
                raise Conflict(f"There is a conversation with the id {thread_id!r} already.")
            if principal.may("threads", "read"):
                return json_response(await ThreadShapes(services, request).one(thread_id))
            # This caller is told only what it sent.
            await services.threads.get(principal, thread_id, "create_run")
            thread = Thread(
                owner=principal.owner, thread_id=thread_id, agent=agent, metadata=body.metadata
            )
        elif supersteps:
            try:
                await services.threads.update_state(principal, thread_id, supersteps)
            except TailraceError:
                await services.threads.delete(principal, thread_id)
                raise
            return json_response(await ThreadShapes(services, request).one(thread_id))
        return json_response(thread_shape(thread, "completed", None))

    @router.post("/threads/search", summary="Find threads", response_model=list[ThreadReply])
    async def search_threads(request: Request, body: ThreadSearch) -> Response:
        order_by = body.sort_by.removeprefix("state_")
        shapes = ThreadShapes(services, request)
        query = body.query(order_by=order_by, descending=body.sort_order == "desc")
        if body.values:
            found, skipped = [], 0
            async for shape in shapes.with_values(query, body.values):
                if skipped < body.offset:
                    skipped += 1
                    continue
                found.append(shape)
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
        query = body.query()
        if body.values:
            shapes = ThreadShapes(services, request)
            return sum([1 async for _ in shapes.with_values(query, body.values)])
        return await services.threads.count(principal_of(request), query)

    @router.get(THREAD, summary="Get a thread and its values", response_model=ThreadReply)
    async def get_thread(request: Request, thread_id: str) -> Response:
        return json_response(await ThreadShapes(services, request).one(thread_id))

    @router.patch(
        THREAD,
        summary="Change a thread's metadata",
        response_model=ThreadReply,
        responses={204: {"description": "With `Prefer: return=minimal`."}},
    )
    async def update_thread(request: Request, thread_id: str, body: ThreadChange) -> Response:
        body.refuse_ttl()
        await services.threads.merge_metadata(principal_of(request), thread_id, body.metadata)
        if "return=minimal" in request.headers.get("prefer", ""):
            return Response(status_code=204)
        return json_response(await ThreadShapes(services, request).one(thread_id))

    @router.delete(THREAD, summary="Delete a thread", status_code=204)
    async def delete_thread(request: Request, thread_id: str) -> None:
        """Its runs are stopped and deleted too."""
        await services.threads.delete(principal_of(request), thread_id)


async def _agent_for(body: NewThread, principal: Principal, services: Services) -> str | None:
    named = body.metadata.get("graph_id")
    if isinstance(named, str):
        return (await services.assistants.get(principal, named)).name
    if principal.agents and len(principal.agents) == 1:  # no run could pick another
        return (await services.assistants.get(principal)).name
    return None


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
