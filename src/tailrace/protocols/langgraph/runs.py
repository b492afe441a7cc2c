"""`/runs` and `/threads/ID/runs`: start, join, list and cancel."""

import re
from contextlib import suppress
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Header, Query, Request, Response
from msgspec.structs import replace
from pydantic import Field
from starlette.types import Receive, Scope, Send

from tailrace.access.principal import Action, Principal
from tailrace.errors import Conflict, InvalidRequest, NotFound
from tailrace.events import Failure
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, json_response
from tailrace.http.disconnect import unless_client_leaves
from tailrace.http.headers import documented
from tailrace.http.openapi import event_stream
from tailrace.http.runs import rejoin, start_run, stream_run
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
from tailrace.protocols.langgraph.state import Selection
from tailrace.protocols.langgraph.view import INSPECTING_MODES, Mode, View, grant_for_steps
from tailrace.records import Run
from tailrace.runs.request import RunOptions
from tailrace.services import Services

RUN = f"{THREAD}/runs/{{run_id}}"
CancelAction = Literal["interrupt", "rollback"]
_GRANTS: dict[CancelAction, Action] = {"interrupt": "cancel", "rollback": "roll_back"}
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


def add_starting_routes(router: APIRouter, services: Services) -> None:
    for delivery, suffix, summary, reply in _STARTS:
        _add_start(
            router, services, delivery, suffix, summary, reply | {"openapi_extra": documented({})}
        )


def _add_start(
    router: APIRouter,
    services: Services,
    delivery: Delivery,
    suffix: str,
    summary: str,
    options: Json,
) -> None:
    @router.post(f"{THREAD}/runs{suffix}", summary=summary, **options)
    async def start_thread_run(request: Request, thread_id: str, body: RunBody) -> Response:
        return await _start(services, request, thread_id, body, delivery)

    @router.post(f"/runs{suffix}", summary=f"{summary}, threadless", **options)
    async def start_threadless_run(request: Request, body: RunBody) -> Response:
        return await _start(services, request, None, body, delivery)


async def _start(
    services: Services, request: Request, thread_id: str | None, body: RunBody, delivery: Delivery
) -> Response:
    agent = await services.assistants.get(principal_of(request), body.assistant_id)
    asked = await Decoder(services, request, agent, thread_id, body).decode(delivery)
    if delivery == "stream":
        return await stream_run(services, request, asked, StreamEncoder)
    reader = await start_run(services, request, asked)
    if delivery == "wait":
        encoder = ResultEncoder(reader.run, View.of(asked.as_viewed(reader.run)))
        return RunStream(reader, encoder, services.settings.heartbeat_seconds)
    reader.close()
    response = json_response(run_shape(reader.run))
    response.headers.update({"Content-Location": path_of(reader.run), "X-Run-Id": reader.run.id})
    return response


def add_run_routes(router: APIRouter, services: Services) -> None:
    async def run_in(
        principal: Principal, thread_id: str | None, run_id: str, action: Action
    ) -> Run:
        run = await services.runs.get(principal, run_id, action)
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
        principal = principal_of(request)
        run = await run_in(principal, thread_id, run_id, "join")
        view = await _view_for(services, principal, run, stream_mode or [])
        stream = await rejoin(services, request, StreamEncoder(run, view, _cursor(last_event_id)))
        return (
            _CancelledOnLeaving(stream, services, principal, run)
            if cancel_on_disconnect
            else stream
        )

    @router.get(f"{RUN}/join", summary="Wait for a run's final values")
    async def join_run(request: Request, thread_id: str, run_id: str) -> Response:
        """Waits for the run's end, and gives its final values."""
        principal = principal_of(request)
        run = await run_in(principal, thread_id, run_id, "join")
        if run.log_kept and "values" in RunOptions.of(run).capture:
            view = await _view_for(services, principal, run, [])
            return await rejoin(services, request, ResultEncoder(run, view))
        await services.runs.require(principal, "read")
        await request.body()
        return await unless_client_leaves(request, _result_from_state(services, principal, run))

    @router.post(f"{RUN}/cancel", summary="Stop or roll back a run", status_code=204)
    async def cancel_thread_run(
        request: Request,
        thread_id: str,
        run_id: str,
        wait: bool = False,
        action: CancelAction = "interrupt",
    ) -> None:
        """`interrupt` keeps what the run has done, and `rollback` undoes it."""
        principal = principal_of(request)
        run = await run_in(principal, thread_id, run_id, _GRANTS[action])
        if action == "rollback" and not (run.live or run.was_rolled_back):
            raise Conflict("This run has ended. To undo it, fork from an earlier checkpoint.")
        await _cancel(services, principal, run, action)
        if wait:
            await services.runs.finished(principal, run)

    @router.post("/runs/cancel", summary="Stop or roll back several runs", status_code=204)
    async def cancel_runs(
        request: Request, body: RunsToCancel, action: CancelAction = "interrupt"
    ) -> None:
        """By their ids, or by their status."""
        principal = principal_of(request)
        if not (body.run_ids or body.status):
            raise InvalidRequest("Say which runs to cancel, with `run_ids` or `status`.")
        if body.run_ids:
            found = [
                await run_in(principal, body.thread_id, run_id, "read") for run_id in body.run_ids
            ]
        else:
            found = await services.runs.live(principal, body.thread_id)
        for run in found:
            if body.status in (None, "all", RUN_STATUSES[run.status]):
                await _cancel(services, principal, run, action)

    @router.get(RUN, summary="Get a run's status", response_model=RunReply)
    async def get_thread_run(request: Request, thread_id: str, run_id: str) -> Response:
        run = await run_in(principal_of(request), thread_id, run_id, "read")
        if run.was_rolled_back:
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
        principal = principal_of(request)
        thread = await services.threads.get(principal, thread_id)
        statuses = statuses_shown_as(status, RUN_STATUSES)
        found = await services.runs.of_thread(
            principal, thread, statuses, limit=limit, offset=offset
        )
        return json_response([selected(run_shape(run), select) for run in found])


class _CancelledOnLeaving(Response):
    def __init__(
        self, stream: RunStream, services: Services, principal: Principal, run: Run
    ) -> None:
        super().__init__()
        self._stream = stream
        self._runs = services.runs
        self._principal = principal
        self._run_id = run.id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._stream(scope, receive, send)
        with suppress(NotFound):
            run = await self._runs.get(self._principal, self._run_id, "cancel")
            await self._runs.cancel(self._principal, run)


async def _cancel(services: Services, principal: Principal, run: Run, action: CancelAction) -> None:
    if action == "rollback":
        await services.runs.roll_back(principal, run)
    else:
        await services.runs.cancel(principal, run)


async def _view_for(services: Services, principal: Principal, run: Run, asked: list[str]) -> View:
    view = View.of(run) if run.protocol == NAME else View()
    # Python's client sends an empty value for none, and older JS clients a JSON array.
    names = [name for value in asked for name in re.findall(r"[\w-]+", value)]
    known: dict[str, Mode] = {mode: mode for mode in get_args(Mode)}
    if not known.keys() >= {*names}:
        raise InvalidRequest(f"`stream_mode` must be one of: {', '.join(known)}.")
    modes = tuple(known[name] for name in dict.fromkeys(names)) or view.stream_mode
    stateless = RunOptions.of(run).stateless
    if INSPECTING_MODES.intersection(modes):
        await services.runs.require(principal, grant_for_steps(stateless=stateless))
    restricted = not (principal.may("threads", "read") or stateless)
    return replace(view, stream_mode=modes, last_turn_only=restricted)


def _cursor(last_event_id: str) -> Cursor:
    if last_event_id in ("", "-", "-1"):
        return START
    if found := _CURSOR.fullmatch(last_event_id):
        return Cursor(int(found[1]), int(found[2] or 0))
    raise InvalidRequest("Last-Event-ID must be the id of one of this run's events, or -1.")


async def _result_from_state(services: Services, principal: Principal, run: Run) -> Response:
    """Answer for a run that logged no values, with the state in which its turn ended."""
    if run.live:  # as its reader, or it may be stopped for want of one
        reader = await services.runs.join(principal, run)
        async for _ in reader.events():
            pass
        run = await services.runs.get(principal, run.id)
    values = plain(await services.runs.final_values(principal, run))
    error = Failure(run.error_code, run.error_message or "") if run.error_code else None
    return json_response(result_shape(values, run.status, error, run.interrupts))
