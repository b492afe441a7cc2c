"""The console's decoder: what the chat page sends, and where it reads the answer."""

from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from langchain_core.messages import BaseMessage
from msgspec.structs import replace

from tailrace.agents.agent import AgentOptions
from tailrace.agents.builtin.attachments import REFERENCE
from tailrace.console import transcript
from tailrace.db.tables import threads
from tailrace.errors import Conflict
from tailrace.http.bodies import Body
from tailrace.http.caller import Caller
from tailrace.http.encoder import Encoder
from tailrace.http.protocol import Server
from tailrace.http.user_message import user_message
from tailrace.models.media import IMAGES
from tailrace.records import Run
from tailrace.runs.request import FROM_THE_START, RunOptions, RunRequest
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


class File(NamedTuple):
    id: str | None  # None for a file that is inside its message
    name: str
    is_image: bool


def files_in(message: BaseMessage) -> list[File]:
    blocks = message.content if isinstance(message.content, list) else ()
    return [
        File(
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


def sub_agents_of(server: Server) -> list[str]:
    agents = server.resources.config.agents.values()
    return sorted({name for agent in agents for name in agent.sub_agents})


def add_routes(router: APIRouter, server: Server) -> None:
    view = {"sub_agents": sub_agents_of(server)}

    def run_for(
        caller: Caller, body: Asking, messages: list[BaseMessage], **options: Any
    ) -> RunRequest:
        asked = AgentOptions(model=body.model or None, mode=body.mode)
        return RunRequest(
            owner=caller.owner,
            agent=caller.pick_chat_agent(server.agents, body.agent).name,
            protocol=NAME,
            thread_id=body.thread_id,
            input={"messages": messages},
            # Someone who opens another conversation expects to find this one answered.
            options=RunOptions(agent=asked, on_disconnect="continue", view=view, **options),
            same_content_is_retry=False,
        )

    @router.post("/console/messages")
    async def send(request: Request, body: Message) -> Response:
        caller = Caller.trusted(request)
        agent = caller.pick_chat_agent(server.agents, body.agent)
        message = await user_message(
            server, request, agent, body.content, thread_id=body.thread_id, model=body.model or None
        )
        thread = caller.thread(body.thread_id)
        is_first = await server.database.read(threads.find, thread) is None
        response = await server.stream(request, run_for(caller, body, [message]))
        if is_first:
            await server.engine.change_thread(thread, title=_title_for(message))
        return response

    @router.post("/console/retry")
    async def retry(request: Request, body: Asking) -> Response:
        """An unfinished turn goes on from its last good step. Any other is answered afresh."""
        caller = Caller.trusted(request)
        thread = await server.thread_for(caller, body.thread_id)
        exchanges = await server.database.read(transcript.load, thread.key)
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
        run = run_for(caller, body, again, fork_from=ends[-1] if ends else FROM_THE_START)
        if last.run and last.run.status not in ("completed", "waiting"):
            # A new turn would forget which tools have run, and run them again.
            run.same_content_is_retry, run.retries = True, last.run.id
        return await server.stream(request, run)

    @router.get("/console/runs/{run_id}/stream")
    async def watch(request: Request, run_id: str) -> Response:
        """For a run that another protocol started."""
        run = await server.run_for(Caller.trusted(request), run_id)
        viewed = replace(run, options=run.options | {"view": view})
        return server.rejoin(run, encoder=encoder_for(viewed))


def _title_for(message: BaseMessage) -> str:
    """Longer than other protocols' titles, since the page has room for it."""
    text = str(message.text).strip() or ", ".join(file.name for file in files_in(message))
    return " ".join(text[:TITLE_LENGTH].split()) + ("…" if text[TITLE_LENGTH:] else "")
