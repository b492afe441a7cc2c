"""`POST /api/runs/ID/approve`: answer what a run waits for, whichever protocol started it."""

from fastapi import APIRouter, Request
from pydantic import Field, StrictBool

from tailrace.http.approvals import decide
from tailrace.http.bodies import Body
from tailrace.http.caller import Caller
from tailrace.http.headers import KEY_HEADERS, documented
from tailrace.http.protocol import Protocol, Server
from tailrace.jsontext import Json
from tailrace.protocols.overrides import Overrides
from tailrace.protocols.runs_api import RunInfo

_HEADERS = dict.fromkeys(KEY_HEADERS.values(), "Needed again if the turn was started with it.")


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


def routes(server: Server) -> APIRouter:
    router = APIRouter(tags=["Runs"])

    @router.post(
        "/api/runs/{run_id}/approve",
        summary="Answer what a run waits for",
        openapi_extra=documented(_HEADERS),
    )
    async def approve_run(request: Request, run_id: str, body: Approval) -> RunInfo:
        """Answers with the new run that goes on with the turn. Undecided calls keep waiting."""
        run = await server.run_for(Caller.trusted(request), run_id)
        resumed = await decide(
            server, request, run, body.decisions, body.approve, body.environment_overrides
        )
        return RunInfo.of(resumed)

    return router


PROTOCOL = Protocol(routes)
