"""`/runs` and `/threads/ID/runs`: start, join, list and cancel."""

import re
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Header, Query, Request, Response
from msgspec.structs import replace
from pydantic import Field
from starlette.types import Receive, Scope, Send

from tailrace.db.tables import runs, search, turns
from tailrace.errors import Conflict, InvalidRequest, NotFound
from tailrace.events import Failure
from tailrace.http.bodies import Body, json_response
from tailrace.http.caller import Caller
from tailrace.http.disconnect import unless_client_leaves
from tailrace.http.headers import documented
from tailrace.http.openapi import event_stream
from tailrace.http.protocol import Server
from tailrace.http.stream import RunStream
from tailrace.jsontext import Json, plain
from tailrace.protocols.langgraph.decoder import Decoder, Delivery
from tailrace.protocols.langgraph.encoder import (
    NAME,
    START,
    Cursor,
    ResultEncoder,
    StreamEncoder,
    result_shape,
)
from tailrace.protocols.langgraph.replies import RunReply
from tailrace.protocols.langgraph.run_body import RunBody
from tailrace.protocols.langgraph.shapes import (
    RUN_STATUSES,
    THREAD,
    RunStatus,
    path_of,
    run_shape,
    selected,
    statuses_shown_as,
)
from tailrace.protocols.langgraph.state import Selection, state_for
from tailrace.protocols.langgraph.view import INSPECTING_MODES, Mode, View
from tailrace.records import Run
from tailrace.runs.request import RunOptions
from tailrace.runs.state_update import STATE_UPDATE

RUN = f"{THREAD}/runs/{{run_id}}"
Action = Literal["interrupt", "rollback"]
_CURSOR = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,9}))?")
_STREAM: Json = {"response_class": Response, "responses": event_stream("An event for each mode.")}
_STARTS: list[tuple[Delivery, str, str, Json]] = [
    ("stream", "/stream", "Start a run and stream it", _STREAM),
    ("wait", "/wait", "Start a run and wait for its final values", {}),
    ("background", "", "Start a run in the background", {"response_model": RunReply}),
]


class RunsToCancel(Body):
    thread_id: str | None = None
    run_ids: list[str] = Field([], max_length=1000)
    status: Literal["pending", "running", "all"] | None = None


def add_starting_routes(router: APIRouter, server: Server) -> None:
    for delivery, suffix, summary, reply in _STARTS:
        _add_start(
            router, server, delivery, suffix, summary, reply | {"openapi_extra": documented({})}
        )


def _add_start(
    router: APIRouter, server: Server, delivery: Delivery, suffix: str, summary: str, options: Json
) -> None:
    @router.post(f"{THREAD}/runs{suffix}", summary=summary, **options)
    async def start_run(request: Request, thread_id: str, body: RunBody) -> Response:
        return await _start(server, request, thread_id, body, delivery)

    @router.post(f"/runs{suffix}", summary=f"{summary}, threadless", **options)
    async def start_threadless_run(request: Request, body: RunBody) -> Response:
        return await _start(server, request, None, body, delivery)


async def _start(
    server: Server, request: Request, thread_id: str | None, body: RunBody, delivery: Delivery
) -> Response:
    asked = await Decoder(server, request, thread_id, body).decode(delivery)
    if delivery == "stream":
        return await server.stream(request, asked)
    reader = await server.start(request, asked)
    if delivery == "wait":
        encoder = ResultEncoder(reader.run, View.of(asked.as_viewed(reader.run)))
        return RunStream(reader, encoder, server.settings.heartbeat_seconds)
    reader.close()
    response = json_response(run_shape(reader.run))
    response.headers.update({"Content-Location": path_of(reader.run), "X-Run-Id": reader.run.id})
    return response


def add_run_routes(router: APIRouter, server: Server) -> None:
    async def run_in(caller: Caller, thread_id: str | None, run_id: str) -> Run:
        run = await server.run_for(caller, run_id)
        if thread_id not in (None, run.thread_id):
            raise NotFound(f"This conversation has no run with the id {run_id!r}.")
        return run

    @router.get(f"{RUN}/stream", summary="Rejoin a run's stream", **_STREAM)
    @router.get("/runs/{run_id}/stream", summary="Rejoin a run's stream", **_STREAM)
    async def join_run_stream(
        request: Request,
        run_id: str,
        thread_id: str | None = None,
        stream_mode: Selection = None,
        cancel_on_disconnect: bool = False,
        last_event_id: Annotated[str, Header()] = "",
    ) -> Response:
        """From the start, or from after `Last-Event-ID`, also once the run has ended."""
        caller = Caller.of(request)
        run = await run_in(caller, thread_id, run_id)
        view = _view_for(request, run, stream_mode or [])
        stream = server.rejoin(run, encoder=StreamEncoder(run, view, _cursor(last_event_id)))
        return _CancelledOnLeaving(stream, server, run) if cancel_on_disconnect else stream

    @router.get(f"{RUN}/join", summary="Wait for a run's final values")
    async def join_run(request: Request, thread_id: str, run_id: str) -> Response:
        """Waits for the run's end, and gives its final values."""
        run = await run_in(Caller.of(request), thread_id, run_id)
        if run.log_kept and "values" in RunOptions.of(run).capture:
            return server.rejoin(run, encoder=ResultEncoder(run, _view_for(request, run, [])))
        caller = Caller.trusted(request)
        await request.body()
        return await unless_client_leaves(request, _result_from_state(server, caller, run))

    @router.post(f"{RUN}/cancel", summary="Stop or roll back a run", status_code=204)
    async def cancel_thread_run(
        request: Request,
        thread_id: str,
        run_id: str,
        wait: bool = False,
        action: Action = "interrupt",
    ) -> None:
        """`interrupt` keeps what the run has done, and `rollback` undoes it."""
        caller = Caller.trusted(request) if action == "rollback" else Caller.of(request)
        run = await run_in(caller, thread_id, run_id)
        if action == "rollback" and not (run.live or _was_rolled_back(run)):
            raise Conflict("This run has ended. To undo it, fork from an earlier checkpoint.")
        await _cancel(server, run, action)
        if wait:
            await server.engine.finished(run)

    @router.post("/runs/cancel", summary="Stop or roll back several runs", status_code=204)
    async def cancel_runs(
        request: Request, body: RunsToCancel, action: Action = "interrupt"
    ) -> None:
        """By their ids, or by their status."""
        caller = Caller.trusted(request)
        if not (body.run_ids or body.status):
            raise InvalidRequest("Say which runs to cancel, with `run_ids` or `status`.")
        if body.run_ids:
            found = [await run_in(caller, body.thread_id, run_id) for run_id in body.run_ids]
        else:
            found = await server.database.read(search.live_runs, caller.owner, body.thread_id)
        for run in found:
            if caller.may_use(run.agent) and body.status in (None, "all", RUN_STATUSES[run.status]):
                await _cancel(server, run, action)

    @router.get(RUN, summary="Get a run's status", response_model=RunReply)
    async def get_thread_run(request: Request, thread_id: str, run_id: str) -> Response:
        run = await run_in(Caller.trusted(request), thread_id, run_id)
        if _was_rolled_back(run):
            raise NotFound(f"The run {run_id!r} was rolled back.")
        return json_response(run_shape(run))

    @router.get(f"{THREAD}/runs", summary="List a thread's runs", response_model=list[RunReply])
    async def list_thread_runs(
        request: Request,
        thread_id: str,
        limit: Annotated[int, Query(ge=1, le=1000)] = 10,
        offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
        status: RunStatus | None = None,
        select: Selection = None,
    ) -> Response:
        """Newest first, whichever protocol started them."""
        thread = await server.thread_for(Caller.trusted(request), thread_id)
        statuses = statuses_shown_as(status, RUN_STATUSES)
        found = await server.database.read(
            search.find_runs,
            thread.key,
            statuses,
            but_not_of=STATE_UPDATE,
            limit=limit,
            offset=offset,
        )
        return json_response([selected(run_shape(run), select) for run in found])


class _CancelledOnLeaving(Response):
    def __init__(self, stream: RunStream, server: Server, run: Run) -> None:
        super().__init__()
        self._stream = stream
        self._server = server
        self._run_id = run.id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._stream(scope, receive, send)
        if run := await self._server.database.read(runs.find, self._run_id):
            await _cancel(self._server, run, "interrupt")


async def _cancel(server: Server, run: Run, action: Action) -> None:
    if not run.live:
        return
    if action == "rollback":  # on record, wherever the run is: the SDKs expect it to be gone
        await server.database.write(runs.change, run.id, stop_requested="rollback")
    await server.engine.cancel(run, "rollback" if action == "rollback" else "keep")


def _was_rolled_back(run: Run) -> bool:
    return run.status == "stopped" and run.stop_requested == "rollback"


def _view_for(request: Request, run: Run, asked: list[str]) -> View:
    view = View.of(run) if run.protocol == NAME else View()
    # Python's client sends an empty value for none, and older JS clients a JSON array.
    names = [name for value in asked for name in re.findall(r"[\w-]+", value)]
    known: dict[str, Mode] = {mode: mode for mode in get_args(Mode)}
    if not known.keys() >= {*names}:
        raise InvalidRequest(f"`stream_mode` must be one of: {', '.join(known)}.")
    modes = tuple(known[name] for name in dict.fromkeys(names)) or view.stream_mode
    if INSPECTING_MODES.intersection(modes):
        Caller.trusted(request)
    restricted = Caller.of(request).shared and not RunOptions.of(run).stateless
    return replace(view, stream_mode=modes, last_turn_only=restricted)


def _cursor(last_event_id: str) -> Cursor:
    if last_event_id in ("", "-", "-1"):
        return START
    if found := _CURSOR.fullmatch(last_event_id):
        return Cursor(int(found[1]), int(found[2] or 0))
    raise InvalidRequest("Last-Event-ID must be the id of one of this run's events, or -1.")


async def _result_from_state(server: Server, caller: Caller, run: Run) -> Response:
    """For a run that logged no values: the state in which its turn ended."""
    if run.live:  # as its reader, or it may be stopped for want of one
        async for _ in server.engine.read(run).events():
            pass
        run = await server.run_for(caller, run.id)
    values = {}
    if turn := await server.database.read(turns.find, run.thread, run.turn):
        state = await state_for(server, Caller(run.owner), run.thread_id)
        values = plain((await state.at(turn.checkpoint_id)).values)
    error = Failure(run.error_code, run.error_message or "") if run.error_code else None
    return json_response(result_shape(values, run.status, error, run.interrupts))
