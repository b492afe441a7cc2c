"""Turns a resent conversation into what the engine should do: go on, fork, retry or resume."""

from typing import Any

from fastapi import Request
from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command
from msgspec import structs

from tailrace import interrupts
from tailrace.agents.agent import Agent
from tailrace.errors import Conflict
from tailrace.http.auth import principal_of
from tailrace.http.body_limits import has_large_body
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.protocol import MakeEncoder
from tailrace.http.runs import start_run
from tailrace.http.stream import RunStream
from tailrace.jsontext import Json
from tailrace.pacing import MANY_MESSAGES, in_thread_if, paced
from tailrace.protocols.common.instructions import instructions_from
from tailrace.protocols.resent.alignment import Alignment, align, fork_point
from tailrace.protocols.resent.chat import Chat, ClientTool
from tailrace.protocols.resent.questions import Questions
from tailrace.records import Run, Turn
from tailrace.runs.reader import Reader
from tailrace.runs.request import RunOptions, RunRequest, with_view
from tailrace.services import Services


async def start(
    services: Services, request: Request, agent: Agent, chat: Chat, options: RunOptions
) -> tuple[Reader, Run]:
    """The reader of the run that answers `chat`, and that run with this request's view."""
    await in_thread_if_large(request, chat.check)
    chat.tools = _usable(chat.tools, agent)
    decision = await _Reconciler(services, request, agent, chat, options).decide()
    if isinstance(decision, Run):
        reader = await services.runs.join(principal_of(request), decision)
    else:
        reader = await start_run(services, request, decision)
    return reader, with_view(reader.run, options.view)


async def stream(
    services: Services,
    request: Request,
    agent: Agent,
    chat: Chat,
    options: RunOptions,
    make_encoder: MakeEncoder,
) -> RunStream:
    reader, run = await start(services, request, agent, chat, options)
    return RunStream(reader, make_encoder(run), services.settings.heartbeat_seconds)


class _Reconciler:
    def __init__(
        self, services: Services, request: Request, agent: Agent, chat: Chat, options: RunOptions
    ) -> None:
        self._services = services
        self._http = request
        self._principal = principal_of(request)
        self._agent = agent
        self._chat = chat
        self._options = options
        self._turns: list[Turn] = []

    async def decide(self) -> RunRequest | Run:
        """A run to start, or one that has taken this request already."""
        chat, last = self._chat, None
        if chat.thread_id is not None:
            history = await self._services.threads.history_for_run(self._principal, chat.thread_id)
            self._turns, last = history.turns, history.last_run
        if last and last.agent != self._agent.name:
            raise Conflict(
                f"This conversation belongs to the agent {last.agent!r}. Use a new id for it."
            )
        transcript = [message for turn in self._turns for message in turn.messages]
        found = Alignment(len(transcript), 0)
        if chat.exchanges:
            is_long = len(transcript) > MANY_MESSAGES or has_large_body(self._http)
            found = await in_thread_if(is_long, align, chat, transcript)
        if last and self._is_about_last_turn(found, transcript):
            if last.status == "waiting" and (answers := self._answers_to(last)):
                return self._resume(last, answers)
            # Answers that are sent twice must not run their tools twice.
            if last.status not in ("failed", "stopped") and await self._repeats_answers_to(last):
                return last
        # A decision with no new message, which comes too late, must not undo the later turns.
        if not chat.exchanges or (chat.decisions and _questions_in(transcript[found.kept :]) > 1):
            raise Conflict("That is not waiting for an answer any more. Send a new message.")
        return await self._turn(found, transcript)

    def _is_about_last_turn(self, found: Alignment, transcript: list[BaseMessage]) -> bool:
        if not self._chat.exchanges:
            return True
        dropped = _questions_in(transcript[found.kept :])
        return dropped == 1 and not found.revised and found.known == len(self._chat.exchanges) - 1

    async def _repeats_answers_to(self, last: Run) -> bool:
        """Whether the request answers what this run's turn has waited for already.

        With no question to place them, only their ids say which turn the answers are for. A caller
        that may not read the thread must know the ids, or a made-up answer would replay the turn.
        """
        answered = {*self._chat.decisions, *self._chat.new_results()}
        if not answered:
            return False
        if self._chat.exchanges and self._principal.may("threads", "read"):
            return True
        earlier = await self._services.runs.predecessors(self._principal, last)
        return any(each.names & answered for run in earlier for each in run.interrupts)

    def _answers_to(self, waiting: Run) -> Json:
        results = {call_id: _result_text(m) for call_id, m in self._chat.new_results().items()}
        return interrupts.answers_from_history(waiting.interrupts, self._chat.decisions, results)

    def _resume(self, waiting: Run, answers: dict[str, Any]) -> RunRequest:
        options = structs.replace(self._options, agent=RunOptions.of(waiting).agent)
        request = self._request(Command(resume=answers), options)
        request.resumes = waiting
        return request

    async def _turn(self, found: Alignment, transcript: list[BaseMessage]) -> RunRequest:
        chat = self._chat
        fork_from, base = fork_point(self._turns, found.kept)
        messages = [*transcript[base : found.kept], *found.revised]
        if found.kept == 0:
            messages += chat.believable(chat.greeting)
        questions = Questions(
            self._services, self._http, self._agent, chat, transcript[: found.kept]
        )
        async for exchange in paced(chat.exchanges[found.known :]):
            if not exchange.is_empty:
                messages.append(await questions.make(exchange))
            # After the last question, anything but a tool's result is an answer to be replaced.
            if exchange is not chat.exchanges[-1] or chat.new_results():
                messages += chat.believable(exchange.replies)
        asked = structs.replace(
            self._options.agent,
            instructions=self._instructions(),
            client_tools=[tool.model_dump() for tool in chat.tools],
        )
        options = structs.replace(
            self._options, agent=asked, fork_from=fork_from, stateless=chat.thread_id is None
        )
        return self._request(chat.state | {"messages": messages}, options)

    def _instructions(self) -> str | None:
        """A graph gets them as a system message, which "" removes and None leaves alone."""
        text = instructions_from(self._principal, self._chat.instructions)
        if self._agent.takes_instructions:
            return text
        if self._principal.may("runs", "instruct"):
            return text or ""
        return None

    def _request(self, input: Any, options: RunOptions) -> RunRequest:
        chat = self._chat
        questions = [(each.id, each.text, each.files) for each in chat.exchanges]
        replies = [[m.content for m in each.replies] for each in chat.exchanges[:-1]]
        return RunRequest(
            principal=self._principal,
            agent=self._agent.name,
            protocol=chat.protocol,
            thread_id=chat.thread_id,
            input=input,
            options=options,
            resent=[questions, replies],
        )


def _questions_in(messages: list[BaseMessage]) -> int:
    return sum(message.type == "human" for message in messages)


def _result_text(result: ToolMessage) -> str:
    if result.status == "error":
        return f"The tool failed: {result.text}"
    return str(result.text)


def _usable(tools: list[ClientTool], agent: Agent) -> list[ClientTool]:
    """Drop the tools named like the agent's own, whose results a client could then make up."""
    if not (tools and agent.takes_client_tools):
        return []
    taken = agent.tool_names()
    return [tool for tool in tools if tool.name not in taken]
