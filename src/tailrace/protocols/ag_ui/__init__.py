"""The AG-UI protocol: `/ag-ui`."""

from fastapi import APIRouter, Request, Response

from tailrace.http.auth import principal_of
from tailrace.http.headers import documented
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.openapi import event_stream
from tailrace.http.protocol import WireProtocol
from tailrace.protocols.ag_ui import state
from tailrace.protocols.ag_ui.encoder import NAME, AgUiEncoder
from tailrace.protocols.ag_ui.request import RunAgentInput
from tailrace.protocols.resent import reconcile
from tailrace.runs.request import RunOptions
from tailrace.services import Services


def routes(services: Services) -> APIRouter:
    router = APIRouter(
        prefix="/ag-ui",
        tags=["AG-UI"],
        default_response_class=Response,
        responses=event_stream("AG-UI events."),
    )

    @router.post("", summary="Run an agent for an AG-UI client", openapi_extra=documented({}))
    @router.post(
        "/{agent}", summary="Run an agent for an AG-UI client", openapi_extra=documented({})
    )
    async def run_agent(
        request: Request, body: RunAgentInput, agent: str | None = None
    ) -> Response:
        """Run the agent, as a stream of AG-UI events."""
        principal = principal_of(request)
        chosen = await services.assistants.get_for_chat(principal, agent)
        chat = await in_thread_if_large(request, body.chat)
        allowed = None if principal.may("threads", "read") else chosen.shared_keys
        shown = state.shown_keys(chosen, allowed)
        chat.state = state.writable(chosen, body.state)
        if not principal.may("runs", "configure"):
            # Its client sends back what it was shown, which is no wish to change it.
            chat.state = {key: value for key, value in chat.state.items() if key not in shown}
        options = RunOptions(
            on_disconnect="cancel",  # `abortRun` only disconnects
            capture=("values",) if shown else (),
            view=body.view() | {"state_keys": shown},
        )
        return await reconcile.stream(services, request, chosen, chat, options, AgUiEncoder)

    return router


PROTOCOL = WireProtocol(routes, {NAME: AgUiEncoder})
