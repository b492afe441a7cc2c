"""`/api/runs`: list, inspect, rejoin, stop and approve any run, whichever protocol started it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, NotRequired

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, StrictBool
from typing_extensions import TypedDict

from tailrace.events import Lane, ModelCalled
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body
from tailrace.http.headers import KEY_HEADERS, documented, extras_in
from tailrace.http.openapi import SSE, replies
from tailrace.http.protocol import MakeEncoder, WireProtocol
from tailrace.http.runs import rejoin
from tailrace.jsontext import Json
from tailrace.models.prices import cost_of
from tailrace.protocols.common.client_config import ClientConfig
from tailrace.protocols.common.overrides import Overrides
from tailrace.records import Run, Status
from tailrace.services import Services
from tailrace.services.approvals import Resent

METADATA_FILTER = "metadata."
_HEADERS = dict.fromkeys(KEY_HEADERS.values(), "Needed again if the turn was started with it.")


class RunError(BaseModel):
    code: str
    message: str


class RunUsage(BaseModel):
    input_tokens: int
    output_tokens: int
    cost: float | None = Field(description="In US dollars; null if a price is unknown.")


class InterruptInfo(TypedDict):
    id: str
    value: Any
    call_ids: NotRequired[list[str]]  # of the calls that `HumanInTheLoopMiddleware` asks about


class RunInfo(BaseModel):
    id: str
    owner: str
    thread_id: str
    agent: str
    protocol: str
    model: str | None
    status: Status
    error: RunError | None
    interrupts: list[InterruptInfo] = Field(description="What a `waiting` run waits for.")
    resumed_from: str | None = Field(description="The run whose turn this one goes on with.")
    metadata: Json
    usage: RunUsage
    created_at: datetime
    first_token_at: datetime | None
    finished_at: datetime | None

    @staticmethod
    def of(run: Run) -> "RunInfo":
        fields = {name: getattr(run, name, None) for name in RunInfo.model_fields}
        error = {"code": run.error_code, "message": run.error_message} if run.error_code else None
        usage = {name: getattr(run, name) for name in RunUsage.model_fields}
        return RunInfo.model_validate(
            fields
            | {"error": error, "usage": usage, "interrupts": msgspec.to_builtins(run.interrupts)}
        )


class RunList(BaseModel):
    runs: list[RunInfo]


class ModelCallInfo(BaseModel):
    node: str
    model: str
    started_at: datetime
    finished_at: datetime
    usage: RunUsage
    lane: Lane | None = Field(description="`taken` if it took the fast lane, and else why not.")
    lane_cause: str = Field(description="The class of a model or handler that kept it off.")

    @staticmethod
    def of(call: ModelCalled) -> "ModelCallInfo":
        return ModelCallInfo(
            node=call.place.node,
            model=call.model,
            started_at=datetime.fromtimestamp(call.started_at, UTC),
            finished_at=datetime.fromtimestamp(call.at, UTC),
            usage=RunUsage(
                input_tokens=call.usage.input_tokens,
                output_tokens=call.usage.output_tokens,
                cost=cost_of([call]),
            ),
            lane=call.lane,
            lane_cause=call.lane_cause,
        )


class ModelCallList(BaseModel):
    model_calls: list[ModelCallInfo]


class Approval(Body):
    decisions: Json = Field(
        default_factory=dict,
        description="By call id or interrupt id: true or false for a tool that needs approval, "
        "or any value for a graph's own `interrupt()`.",
    )
    approve: StrictBool | None = Field(
        None, description="The decision on whatever else this run waits for."
    )
    environment_overrides: Overrides
    config: ClientConfig = Field(ClientConfig(), description="For the turn's secrets, again.")
    context: Json | None = Field(None, description="For the turn's secrets, again.")


def protocol(encoders: Mapping[str, MakeEncoder]) -> WireProtocol:
    """`encoders` are those of every other protocol, since a run is replayed in its own."""
    return WireProtocol(partial(_routes, encoders))


def _routes(encoders: Mapping[str, MakeEncoder], services: Services) -> APIRouter:
    router = APIRouter(prefix="/api/runs", tags=["Runs"])

    @router.get("", summary="List runs of any protocol")
    async def list_runs(
        request: Request,
        thread_id: str | None = None,
        agent: str | None = None,
        status: Status | None = None,
        model: str | None = None,
        owner: Annotated[str | None, Query(description="For an admin token.")] = None,
        before: Annotated[datetime | None, Query(description="A `created_at`.")] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
        offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    ) -> RunList:
        """Newest first. `metadata.NAME=VALUE` filters on what came with the request."""
        principal = principal_of(request)
        columns = {
            "owner": owner if principal.is_admin else None,
            "agent": agent,
            "thread_id": thread_id,
            "status": status,
            "model": model,
        }
        labels = {
            name.removeprefix(METADATA_FILTER): value
            for name, value in request.query_params.items()
            if name.startswith(METADATA_FILTER)
        }
        # A `created_at` is shown rounded to a microsecond, and its own run is not before it.
        until = before.replace(tzinfo=before.tzinfo or UTC).timestamp() - 1e-6 if before else None
        found = await services.runs.search(
            principal, columns, labels, before=until, limit=limit, offset=offset
        )
        return RunList(runs=[RunInfo.of(run) for run in found])

    @router.get("/{run_id}", summary="Get a run's status and usage")
    async def get_run(request: Request, run_id: str) -> RunInfo:
        """A run's status, error, usage and metadata."""
        return RunInfo.of(await services.runs.get(principal_of(request), run_id))

    @router.get("/{run_id}/model-calls", summary="List a run's model calls")
    async def list_model_calls(request: Request, run_id: str) -> ModelCallList:
        """Those that have ended, in that order, and whether each took the fast lane."""
        principal = principal_of(request)
        run = await services.runs.get(principal, run_id, "inspect")
        calls = await services.reports.model_calls(principal, run)
        return ModelCallList(model_calls=[ModelCallInfo.of(call) for call in calls])

    @router.get(
        "/{run_id}/stream",
        summary="Rejoin or replay a run",
        response_class=Response,
        responses=replies("Events, or JSON lines.", SSE, "application/json"),
    )
    async def rejoin_run(
        request: Request, run_id: str, after: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """The run's stream in its own protocol, less its first `after` events."""
        run = await services.runs.get(principal_of(request), run_id, "join")
        return await rejoin(services, request, encoders[run.protocol](run), after=after)

    @router.post("/{run_id}/cancel", summary="Stop a run")
    async def cancel_run(request: Request, run_id: str) -> RunInfo:
        """Answers when the run has ended. One that had ended already is left as it is."""
        principal = principal_of(request)
        run = await services.runs.get(principal, run_id, "cancel")
        await services.runs.cancel(principal, run)
        info = RunInfo.of(await services.runs.finished(principal, run))
        if principal.may("runs", "read"):
            return info
        return info.model_copy(update={"metadata": {}, "interrupts": []})

    @router.post(
        "/{run_id}/approve",
        summary="Answer what a run waits for",
        openapi_extra=documented(_HEADERS),
    )
    async def approve_run(request: Request, run_id: str, body: Approval) -> RunInfo:
        """Answers with the new run that goes on with the turn. Undecided calls keep waiting."""
        principal = principal_of(request)
        run = await services.runs.get(principal, run_id, "resume")
        resumed = await services.approvals.decide(
            principal,
            run,
            body.decisions,
            body.approve,
            Resent(body.environment_overrides, body.config.for_graph(), body.context),
            extras_in(request),
        )
        return RunInfo.of(resumed)

    return router
