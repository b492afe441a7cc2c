"""`/api/runs`: list, inspect, rejoin and stop any run, whichever protocol started it."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from tailrace.db.tables import runs
from tailrace.http.caller import Caller
from tailrace.http.openapi import SSE, replies
from tailrace.http.protocol import Protocol, Server
from tailrace.jsontext import Json
from tailrace.records import Run, Status

METADATA_FILTER = "metadata."


class RunError(BaseModel):
    code: str
    message: str


class RunUsage(BaseModel):
    input_tokens: int
    output_tokens: int
    cost: float | None = Field(description="In US dollars; null if a price is unknown.")


class Interrupt(BaseModel):
    id: str
    value: Any


class RunInfo(BaseModel):
    id: str
    owner: str
    thread_id: str
    agent: str
    protocol: str
    model: str | None
    status: Status
    error: RunError | None
    interrupts: list[Interrupt] = Field(description="What a `waiting` run waits for.")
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


def routes(server: Server) -> APIRouter:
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
        caller = Caller.trusted(request)
        columns = {
            "owner": owner if caller.admin else caller.owner,
            "agent": caller.agent or agent,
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
        found = await server.database.read(
            runs.search, columns, labels, before=until, limit=limit, offset=offset
        )
        return RunList(runs=[RunInfo.of(run) for run in found])

    @router.get("/{run_id}", summary="Get a run's status and usage")
    async def get_run(request: Request, run_id: str) -> RunInfo:
        """A run's status, error, usage and metadata."""
        return RunInfo.of(await server.run_for(Caller.trusted(request), run_id))

    @router.get(
        "/{run_id}/stream",
        summary="Rejoin or replay a run",
        response_class=Response,
        responses=replies("Events, or JSON lines.", SSE, "application/json"),
    )
    async def stream_run(
        request: Request, run_id: str, after: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """The run's stream in its own protocol, less its first `after` events."""
        return server.rejoin(await server.run_for(Caller.of(request), run_id), after=after)

    @router.post("/{run_id}/cancel", summary="Stop a run")
    async def cancel_run(request: Request, run_id: str) -> RunInfo:
        """Answers when the run has ended. One that had ended already is left as it is."""
        caller = Caller.of(request)
        run = await server.run_for(caller, run_id)
        await server.engine.cancel(run)
        info = RunInfo.of(await server.engine.finished(run))
        return info.model_copy(update={"metadata": {}, "interrupts": []}) if caller.shared else info

    return router


PROTOCOL = Protocol(routes)
