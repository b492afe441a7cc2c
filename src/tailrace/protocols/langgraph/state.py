"""A thread's state, its history, and updates to it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from langgraph.types import StateSnapshot, StateUpdate
from msgspec import Raw
from pydantic import BeforeValidator, Field

from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, Names, json_response
from tailrace.jsontext import Json, dumps, plain
from tailrace.protocols.common.client_messages import with_parsed_messages
from tailrace.protocols.langgraph.replies import CheckpointReply, StateReply
from tailrace.protocols.langgraph.shapes import THREAD, checkpoint_shape, selected, state_shape
from tailrace.services import Services
from tailrace.threads.state import ThreadState

STATES_PER_PAGE = 50
CheckpointId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{0,64}$")]
Selection = Annotated[list[str] | None, Query()]


class Checkpoint(Body):
    checkpoint_id: CheckpointId | None = None
    checkpoint_ns: str = Field(default="", description="A subgraph's namespace.")


class AtCheckpoint(Body):
    checkpoint: Checkpoint = Checkpoint()
    checkpoint_id: CheckpointId | None = None

    @property
    def at(self) -> str | None:
        return self.checkpoint.checkpoint_id or self.checkpoint_id or None


class StateQuery(AtCheckpoint):
    subgraphs: bool = False
    select: Names | None = None


def _id_in(sent: Any) -> Any:
    """Python sends an id or a checkpoint, and JS a config."""
    address = sent.get("configurable", sent) if isinstance(sent, dict) else sent
    return address.get("checkpoint_id") if isinstance(address, dict) else address


class HistoryQuery(AtCheckpoint):
    limit: int = Field(default=10, ge=1, le=1000)
    before: Annotated[CheckpointId | None, BeforeValidator(_id_in)] = None
    metadata: Json | None = None
    select: Names | None = None


class Update(Body):
    values: Any = None
    as_node: str | None = Field(None, description="By default, the node that ran last.")

    def for_graph(self) -> StateUpdate:
        return StateUpdate(with_parsed_messages(self.values, "values"), self.as_node)


class UpdateAtCheckpoint(Update, AtCheckpoint):
    pass


def add_routes(router: APIRouter, services: Services) -> None:
    async def opened(request: Request, thread_id: str, where: AtCheckpoint) -> ThreadState:
        principal = principal_of(request)
        thread = await services.threads.get(principal, thread_id)
        return await services.threads.state(principal, thread, where.checkpoint.checkpoint_ns)

    @router.post(
        f"{THREAD}/state/checkpoint",
        summary="Get the state at a checkpoint",
        response_model=StateReply,
    )
    async def get_state_at_checkpoint(
        request: Request, thread_id: str, body: StateQuery
    ) -> Response:
        state = await opened(request, thread_id, body)
        found = await state.at(body.at, subgraphs=body.subgraphs)
        return json_response(_selected(found, body.select))

    @router.get(f"{THREAD}/state", summary="Get a thread's latest state", response_model=StateReply)
    async def get_state(
        request: Request, thread_id: str, subgraphs: bool = False, select: Selection = None
    ) -> Response:
        query = StateQuery(subgraphs=subgraphs, select=select)
        return await get_state_at_checkpoint(request, thread_id, query)

    @router.get(
        f"{THREAD}/state/{{checkpoint_id}}",
        summary="Get the state at a checkpoint, by its id",
        response_model=StateReply,
    )
    async def get_state_by_checkpoint_id(
        request: Request,
        thread_id: str,
        checkpoint_id: CheckpointId,
        subgraphs: bool = False,
        select: Selection = None,
    ) -> Response:
        query = StateQuery(checkpoint_id=checkpoint_id, subgraphs=subgraphs, select=select)
        return await get_state_at_checkpoint(request, thread_id, query)

    @router.post(
        f"{THREAD}/state", summary="Change a thread's state", response_model=CheckpointReply
    )
    async def update_thread_state(
        request: Request, thread_id: str, body: UpdateAtCheckpoint
    ) -> Response:
        """Refused while a run is live. An update of an earlier checkpoint forks the thread."""
        address = await services.threads.update_state(
            principal_of(request),
            thread_id,
            [[body.for_graph()]],
            namespace=body.checkpoint.checkpoint_ns,
            checkpoint_id=body.at,
        )
        checkpoint = checkpoint_shape(address)
        # Python's client reads the first, and JS's the second.
        return json_response({"checkpoint": checkpoint, "configurable": checkpoint} | checkpoint)

    @router.post(
        f"{THREAD}/history",
        summary="Search a thread's past states",
        response_model=list[StateReply],
    )
    async def get_history(request: Request, thread_id: str, body: HistoryQuery) -> Response:
        """Newest first, over all branches. With a checkpoint's id, that state alone."""
        state = await opened(request, thread_id, body)
        shaped: list[Raw] = []
        async for page in _history_in_pages(state, body):
            shaped += await asyncio.to_thread(_encoded, page, body.select)
        return json_response(shaped)

    @router.get(
        f"{THREAD}/history", summary="List a thread's past states", response_model=list[StateReply]
    )
    async def get_history_by_query(
        request: Request,
        thread_id: str,
        limit: Annotated[int, Query(ge=1, le=1000)] = 10,
        before: CheckpointId | None = None,
    ) -> Response:
        return await get_history(request, thread_id, HistoryQuery(limit=limit, before=before))


async def _history_in_pages(
    state: ThreadState, query: HistoryQuery
) -> AsyncIterator[list[StateSnapshot]]:
    """Load a few states at a time, because every one holds the whole conversation."""
    if query.at:
        yield [await state.at(query.at)]
        return
    before = query.before
    for start in range(0, query.limit, STATES_PER_PAGE):
        size = min(STATES_PER_PAGE, query.limit - start)
        page = await state.history(limit=size, before=before, metadata=query.metadata)
        yield page
        if len(page) < size:
            return
        before = page[-1].config["configurable"].get("checkpoint_id")


def _encoded(states: list[StateSnapshot], names: list[str] | None) -> list[Raw]:
    return [Raw(dumps(_selected(state, names))) for state in states]


def _selected(state: StateSnapshot, names: list[str] | None) -> Json:
    """Shape no more values than are asked for. `values.KEY` picks one key of them."""
    if not names or "values" in names:
        return selected(state_shape(state), names)
    keys = [name.removeprefix("values.") for name in names if name.startswith("values.")]
    shape = selected(state_shape(state._replace(values={})), names)
    if keys and isinstance(state.values, dict):
        shape["values"] = plain(selected(state.values, keys))
    return shape
