"""The Vercel AI SDK's UI message stream: `/ai-sdk`."""

from fastapi import APIRouter, Request, Response

from tailrace.db.tables import runs
from tailrace.events import Event
from tailrace.http.caller import Caller
from tailrace.http.headers import documented
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.openapi import Responses, event_stream
from tailrace.http.protocol import Protocol, Server
from tailrace.protocols.ai_sdk.encoder import NAME, UIMessageEncoder
from tailrace.protocols.ai_sdk.request import UIChatRequest
from tailrace.protocols.resent import reconcile
from tailrace.records import Run
from tailrace.runs.request import RunOptions

_STREAM = event_stream("A UI message stream.")
_STREAM_OR_NOTHING: Responses = _STREAM | {204: {"description": "There is nothing to resume."}}


def routes(server: Server) -> APIRouter:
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
        chosen = Caller.of(request).pick_chat_agent(server.agents, agent)
        options = RunOptions(view=body.view())
        sent = await in_thread_if_large(request, body.chat)
        return await reconcile.stream(server, request, chosen, sent, options)

    @router.get("/{chat_id}/stream", summary="Resume a chat's answer", responses=_STREAM_OR_NOTHING)
    @router.get(
        "/{agent}/{chat_id}/stream", summary="Resume a chat's answer", responses=_STREAM_OR_NOTHING
    )
    async def resume_chat(request: Request, chat_id: str, agent: str | None = None) -> Response:
        """The answer that is under way, or one whose end nobody saw, from its start."""
        run = await _last_run(server, request, chat_id, agent)
        if run is None or not (run.live or await _was_missed(server, run)):
            return Response(status_code=204)
        return server.rejoin(run, encoder=await _whole_message(server, run))

    @router.delete("/{chat_id}/stream", summary="Stop a chat's answer", status_code=204)
    @router.delete("/{agent}/{chat_id}/stream", summary="Stop a chat's answer", status_code=204)
    async def stop_chat(request: Request, chat_id: str, agent: str | None = None) -> None:
        """Stop the answer that is under way. `useChat`'s `stop` only disconnects."""
        if run := await _last_run(server, request, chat_id, agent):
            await server.engine.cancel(run)
            await server.engine.finished(run)

    return router


async def _was_missed(server: Server, run: Run) -> bool:
    return run.log_kept and run.status != "stopped" and await server.engine.was_missed(run)


async def _last_run(server: Server, request: Request, chat: str, agent: str | None) -> Run | None:
    caller = Caller.trusted(request)
    name = caller.pick_chat_agent(server.agents, agent).name
    run = await server.database.read(runs.last, caller.thread(chat))
    return run if run and run.agent == name else None


async def _whole_message(server: Server, run: Run) -> UIMessageEncoder:
    """With what the turn said before it waited for answers. A retry says all that again itself."""
    first = run
    earlier: list[Event] = []
    while first.resumed_from and not first.kind.repeats_input:
        first = await server.database.read(runs.get, first.resumed_from)
        earlier[:0] = [event async for event in server.engine.read(first).events()]
    return UIMessageEncoder(run, earlier, first.origin)


PROTOCOL = Protocol(routes, {NAME: UIMessageEncoder})
