"""The console's decoder: what the chat page sends, and where it reads the answer."""

from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from langchain_core.messages import BaseMessage

from tailrace.access.principal import Principal
from tailrace.agents.agent import AgentOptions
from tailrace.agents.builtin.attachments import REFERENCE
from tailrace.console.transcript import exchanges_in
from tailrace.errors import Conflict
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body
from tailrace.http.encoder import Encoder
from tailrace.http.runs import rejoin, stream_run
from tailrace.http.user_message import user_message
from tailrace.jsontext import Json
from tailrace.models.media import IMAGES
from tailrace.records import Run
from tailrace.runs.request import FROM_THE_START, RunOptions, RunRequest, with_view
from tailrace.services import Services
from tailrace.tools.web import Mode

NAME = "console"
TITLE_LENGTH = 120


class Asking(Body):
    thread_id: str
    agent: str | None = None
    model: str | None = None
    mode: Mode = "fast"


class Message(Asking):
    content: str | list[Any]  # text, or content parts with files as data URLs


class ShownFile(NamedTuple):
    id: str | None  # None for a file that is inside its message
    name: str
    is_image: bool


def files_in(message: BaseMessage) -> list[ShownFile]:
    blocks = message.content if isinstance(message.content, list) else ()
    return [
        ShownFile(
            block.get("file_id") if block.get("type") == REFERENCE else None,
            str(block.get("filename") or block.get("type")),
            block.get("mime_type") in IMAGES,
        )
        for block in blocks
        if isinstance(block, dict) and block.get("type") != "text"
    ]


def encoder_for(run: Run) -> Encoder:
    from tailrace.console.encoder import ConsoleEncoder  # and with it, markdown-it and Pygments

    return ConsoleEncoder(run)


def add_routes(router: APIRouter, services: Services) -> None:
    def view() -> Json:
        return {"sub_agents": services.assistants.sub_agent_names}

    async def run_for(
        principal: Principal, body: Asking, messages: list[BaseMessage], **options: Any
    ) -> RunRequest:
        asked = AgentOptions(model=body.model or None, mode=body.mode)
        agent = await services.assistants.get_for_chat(principal, body.agent)
        return RunRequest(
            principal=principal,
            agent=agent.name,
            protocol=NAME,
            thread_id=body.thread_id,
            input={"messages": messages},
            # Someone who opens another conversation expects to find this one answered.
            options=RunOptions(agent=asked, on_disconnect="continue", view=view(), **options),
            same_content_is_retry=False,
        )

    async def name_after(principal: Principal, thread_id: str, message: BaseMessage) -> None:
        """The run may have ended already, and have redacted the message."""
        title = _title_for(message)
        await services.threads.rename(principal, thread_id, title)
        thread = await services.threads.get(principal, thread_id)
        for turn, _ in await services.threads.transcript(principal, thread, 1):
            if _title_for(turn.messages[0]) != title:
                await services.threads.rename(principal, thread_id, _title_for(turn.messages[0]))

    @router.post("/console/messages")
    async def send(request: Request, body: Message) -> Response:
        principal = principal_of(request)
        is_first = not await services.threads.exists(principal, body.thread_id)
        agent = await services.assistants.get_for_chat(principal, body.agent)
        message = await user_message(
            services,
            request,
            agent,
            body.content,
            thread_id=body.thread_id,
            model=body.model or None,
        )
        run = await run_for(principal, body, [message])
        response = await stream_run(services, request, run, encoder_for)
        if is_first:
            await name_after(principal, body.thread_id, message)
        return response

    @router.post("/console/retry")
    async def retry(request: Request, body: Asking) -> Response:
        """An unfinished turn goes on from its last good step. Any other is answered afresh."""
        principal = principal_of(request)
        thread = await services.threads.get(principal, body.thread_id)
        exchanges = exchanges_in(await services.threads.transcript(principal, thread))
        if not (exchanges and (last := exchanges[-1]).questions):
            raise Conflict("This conversation has no message to answer again.")
        if last.run and last.run.brought_overrides:
            raise Conflict(
                "This turn came with environment overrides, which the server did not store. "
                "Retry it from the client that sent it."
            )
        *earlier, _ = (exchange.turn for exchange in exchanges)
        brought = [m for turn in earlier if turn.number == last.turn.number for m in turn.messages]
        again = [message.model_copy(update={"id": None}) for message in brought + last.questions]
        ends = [turn.checkpoint_id for turn in earlier if turn.number < last.turn.number]
        run = await run_for(principal, body, again, fork_from=ends[-1] if ends else FROM_THE_START)
        if last.run and last.run.status not in ("completed", "waiting"):
            # A new turn would forget which tools have run, and run them again.
            run.same_content_is_retry, run.retries = True, last.run.id
        return await stream_run(services, request, run, encoder_for)

    @router.get("/console/runs/{run_id}/stream")
    async def watch(request: Request, run_id: str) -> Response:
        """Stream a run that another protocol started."""
        run = await services.runs.get(principal_of(request), run_id)
        return await rejoin(services, request, encoder_for(with_view(run, view())))


def _title_for(message: BaseMessage) -> str:
    """A title that is longer than other protocols', since the page has room for it."""
    text = str(message.text).strip() or ", ".join(file.name for file in files_in(message))
    return " ".join(text[:TITLE_LENGTH].split()) + ("…" if text[TITLE_LENGTH:] else "")
