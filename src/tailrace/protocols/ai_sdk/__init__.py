"""The Vercel AI SDK's UI message stream: `/ai-sdk`."""

from fastapi import APIRouter, Request, Response

from tailrace.access.principal import Principal
from tailrace.events import Event
from tailrace.http.auth import principal_of
from tailrace.http.headers import documented
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.openapi import Responses, event_stream
from tailrace.http.protocol import WireProtocol
from tailrace.http.runs import rejoin
from tailrace.protocols.ai_sdk.encoder import NAME, UIMessageEncoder
from tailrace.protocols.ai_sdk.request import UIChatRequest
from tailrace.protocols.resent import reconcile
from tailrace.records import Run
from tailrace.runs.request import RunOptions
from tailrace.services import Services

_STREAM = event_stream("A UI message stream.")
_STREAM_OR_NOTHING: Responses = _STREAM | {204: {"description": "There is nothing to resume."}}


def routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/ai-sdk", tags=["AI SDK"], default_response_class=Response)

    @router.post(
        "", summary="Stream an answer to a chat", openapi_extra=documented({}), responses=_STREAM
    )
    @router.post(
        "/{agent}",
        summary="Stream an answer to a chat",
        openapi_extra=documented({}),
        responses=_STREAM,
    )
    async def chat(request: Request, body: UIChatRequest, agent: str | None = None) -> Response:
        """Answer a `useChat` request, as a UI message stream."""
        chosen = await services.assistants.get_for_chat(principal_of(request), agent)
        options = RunOptions(view=body.view())
        sent = await in_thread_if_large(request, body.chat)
        return await reconcile.stream(services, request, chosen, sent, options, UIMessageEncoder)

    @router.get("/{chat_id}/stream", summary="Resume a chat's answer", responses=_STREAM_OR_NOTHING)
    @router.get(
        "/{agent}/{chat_id}/stream", summary="Resume a chat's answer", responses=_STREAM_OR_NOTHING
    )
    async def resume_chat(request: Request, chat_id: str, agent: str | None = None) -> Response:
        """The answer that is under way, or one whose end nobody saw, from its start."""
        principal = principal_of(request)
        run = await _last_run(services, principal, chat_id, agent)
        if run is None or not (run.live or await _was_missed(services, principal, run)):
            return Response(status_code=204)
        return await rejoin(services, request, await _whole_message(services, principal, run))

    @router.delete("/{chat_id}/stream", summary="Stop a chat's answer", status_code=204)
    @router.delete("/{agent}/{chat_id}/stream", summary="Stop a chat's answer", status_code=204)
    async def stop_chat(request: Request, chat_id: str, agent: str | None = None) -> None:
        """Stop the answer that is under way. `useChat`'s `stop` only disconnects."""
        principal = principal_of(request)
        if run := await _last_run(services, principal, chat_id, agent):
            await services.runs.cancel(principal, run)
            await services.runs.finished(principal, run)

    return router


async def _was_missed(services: Services, principal: Principal, run: Run) -> bool:
    if not run.log_kept or run.status == "stopped":
        return False
    return await services.runs.was_missed(principal, run)


async def _last_run(
    services: Services, principal: Principal, chat_id: str, agent_name: str | None
) -> Run | None:
    run = await services.runs.last(principal, chat_id)
    agent = await services.assistants.get_for_chat(principal, agent_name)
    return run if run and run.agent == agent.name else None


async def _whole_message(services: Services, principal: Principal, run: Run) -> UIMessageEncoder:
    """An encoder that starts with what the turn said before it waited for answers."""
    first = run
    earlier: list[Event] = []
    for predecessor in await services.runs.predecessors(principal, run):
        if first.kind.repeats_input:  # a retry says all that again itself
            break
        first = predecessor
        reader = await services.runs.join(principal, first)
        earlier[:0] = [event async for event in reader.events()]
    return UIMessageEncoder(run, earlier, first.origin)


PROTOCOL = WireProtocol(routes, {NAME: UIMessageEncoder})
