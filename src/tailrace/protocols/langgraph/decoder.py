"""Turns the body of a request into what the engine should run."""

import dataclasses
from typing import Any, Literal

import msgspec
from fastapi import Request
from langchain_core.messages import BaseMessage
from langgraph.channels import LastValue
from langgraph.constants import END
from msgspec.structs import replace

from tailrace import interrupts
from tailrace.agents.agent import Agent, AgentOptions
from tailrace.errors import Conflict, InvalidRequest, NotFound
from tailrace.http.auth import principal_of
from tailrace.http.body_limits import has_large_body
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.user_message import user_message
from tailrace.pacing import MANY_MESSAGES, in_thread_if, paced
from tailrace.protocols.common.client_config import ModelChoice
from tailrace.protocols.common.client_messages import with_parsed_messages
from tailrace.protocols.common.instructions import instructions_from
from tailrace.protocols.common.validation import validated
from tailrace.protocols.langgraph.encoder import NAME
from tailrace.protocols.langgraph.history import NewMessages, may_repeat, new_messages_in
from tailrace.protocols.langgraph.run_body import RunBody
from tailrace.protocols.langgraph.view import (
    CAPTURED_MODES,
    INSPECTING_MODES,
    View,
    grant_for_steps,
)
from tailrace.protocols.resent.alignment import fork_point
from tailrace.runs.request import OnDisconnect, RunOptions, RunRequest, messages_in
from tailrace.services import Services

Delivery = Literal["stream", "wait", "background"]


class Decoder:
    def __init__(
        self,
        services: Services,
        request: Request,
        agent: Agent,
        thread_id: str | None,
        body: RunBody,
    ) -> None:
        self._services = services
        self._request = request
        self._body = body
        self._principal = principal_of(request)
        self._agent = agent
        self._stateless = thread_id is None and body.on_completion == "delete"
        self._thread_id = thread_id
        self._may_read = self._principal.may("threads", "read")
        self._continues = body.input is None or body.command is not None

    async def decode(self, delivery: Delivery) -> RunRequest:
        body = self._body
        self._check()
        await self._authorize_options()
        if self._thread_id is not None and body.if_not_exists == "reject":
            await self._services.threads.get(self._principal, self._thread_id, "create_run")
        run = RunRequest(
            principal=self._principal,
            agent=self._agent.name,
            protocol=NAME,
            thread_id=self._thread_id,
            input=await in_thread_if_large(self._request, self._input),
            options=self._options(delivery),
            metadata=body.metadata,
            strategy=body.multitask_strategy or "wait",
            checkpoint=body.at,
            # Whoever names a strategy, or leaves a run to itself, means a new one.
            same_content_is_retry=not (body.multitask_strategy or delivery == "background"),
        )
        base = await self._messages_at(body.at) if body.at else None
        if self._continues:
            await self._go_on(run)
        elif self._adds_messages:
            await self._take_messages(run, base)
        return run

    def _input(self) -> Any:
        body = self._body
        return body.command.for_graph() if body.command else with_parsed_messages(body.input)

    @property
    def _adds_messages(self) -> bool:
        """Whether an input's messages are added. Without a reducer, they replace the state's."""
        channel = self._agent.graph.channels.get("messages")
        return self._agent.chats and not isinstance(channel, LastValue)

    def _check(self) -> None:
        body = self._body
        body.refuse_unsupported()
        if body.command and body.input:
            raise InvalidRequest("Send `input` or `command`, not both.")
        has_keys = not isinstance(self._agent.graph.stream_channels_asis, str)
        if has_keys and not isinstance(body.input, dict | None):
            raise InvalidRequest("`input` must be an object, with keys of the graph's state.")
        if unknown := sorted(body.nodes - {*self._agent.graph.nodes, END}):
            raise InvalidRequest(f"The agent {self._agent.name!r} has no node {unknown[0]!r}.")

    async def _authorize_options(self) -> None:
        """Refuse what needs a grant before anything is read, so that no error tells of it."""
        body, runs = self._body, self._services.runs
        if self._continues:
            await runs.require(self._principal, "resume")
        if body.at:
            await runs.require(self._principal, "inspect")
        if INSPECTING_MODES.intersection(body.stream_mode):
            await runs.require(self._principal, grant_for_steps(stateless=self._stateless))
        if body.multitask_strategy == "rollback":
            await runs.require(self._principal, "roll_back")

    async def _messages_at(self, checkpoint_id: str) -> list[BaseMessage]:
        if self._thread_id is None:
            raise NotFound(f"A run without a thread has no checkpoint {checkpoint_id!r}.")
        thread = await self._services.threads.get(self._principal, self._thread_id)
        state = await self._services.threads.state(self._principal, thread)
        return messages_in((await state.at(checkpoint_id)).values)

    def _options(self, delivery: Delivery) -> RunOptions:
        body = self._body
        view = View(
            stream_mode=tuple(dict.fromkeys(body.stream_mode or ["values"])),
            stream_subgraphs=body.stream_subgraphs,
            multitask_strategy=body.multitask_strategy or "enqueue",
            last_turn_only=not (self._may_read or self._stateless),
        )
        capture = {*CAPTURED_MODES.intersection(view.stream_mode)}
        if delivery != "stream":
            capture.add("values")
        if self._agent.subgraphs_write_messages and not body.stream_subgraphs:
            capture.add("updates")  # they tell which of a subgraph's messages reach its parent
        return RunOptions(
            agent=self._agent_options(),
            on_disconnect=self._on_disconnect(delivery),
            background=delivery == "background",
            capture=tuple(sorted(capture)),
            view=msgspec.to_builtins(view),
            stateless=self._stateless,
            fork_from=body.at,
            interrupt_before=body.interrupt_before,
            interrupt_after=body.interrupt_after,
        )

    def _on_disconnect(self, delivery: Delivery) -> OnDisconnect:
        body = self._body
        if delivery == "background":
            return "continue"
        if body.on_disconnect == "cancel":
            return "cancel"
        if body.on_disconnect == "continue" or body.stream_resumable:
            return "resumable"
        return "grace"

    def _agent_options(self) -> AgentOptions:
        body = self._body
        config = body.config
        # Any caller may label a run, but a graph may trust what is in its config.
        if self._principal.may("runs", "configure"):
            config = config.model_copy(update={"metadata": body.metadata | config.metadata})
        if not self._agent.takes_model_choice:
            return AgentOptions(config=config.for_graph(), context=body.context)
        where = ("context",) if body.context else ("config", "configurable")
        chosen = validated(ModelChoice, config.configurable | (body.context or {}), where)
        return AgentOptions(config=config.for_model_chooser(), model=chosen.model, mode=chosen.mode)

    async def _go_on(self, run: RunRequest) -> None:
        """A turn goes on with the options that it began with, unless these say otherwise."""
        command, asked = self._body.command, run.options.agent
        last = None
        if self._thread_id is not None:
            last = await self._services.runs.last(self._principal, self._thread_id)
        if command and command.resume is not None and not self._body.at:
            if last is None or last.status != "waiting":
                raise Conflict("This conversation is not waiting for an answer.")
            resume = interrupts.answers_from_resume(last.interrupts, command.resume)
            run.input = dataclasses.replace(run.input, resume=resume)
            run.resumes = last
        elif last is None and command is None:
            raise InvalidRequest("This conversation has no run to go on with. Send an `input`.")
        if last:
            merged = RunOptions.of(last).agent.with_config(asked.config, asked.context)
            run.options = replace(run.options, agent=merged)

    async def _take_messages(self, run: RunRequest, base: list[BaseMessage] | None) -> None:
        """`base` is the conversation at the checkpoint, if the request names one."""
        messages = messages_in(run.input)
        if self._agent.takes_instructions:
            messages = self._without_instructions(run, messages)
        if not self._may_read and [m.type for m in messages[-1:]] != ["human"]:
            raise InvalidRequest("With this token, the last message must be the user's.")
        if base is not None:
            messages = (await self._new_messages_in(messages, base, set())).messages
        elif may_repeat(messages) and self._thread_id is not None:
            messages = await self._without_repeats(run, self._thread_id, messages)
        if not self._agent.has_public_state:
            run.input = {"messages": await self._fit_for_model(messages, run.options.agent.model)}
        elif messages_in(run.input):
            run.input = run.input | {"messages": messages}

    def _without_instructions(
        self, run: RunRequest, messages: list[BaseMessage]
    ) -> list[BaseMessage]:
        """Move system messages to the instructions: providers take one only at the start."""
        texts = [str(message.text) for message in messages if message.type == "system"]
        if instructions := instructions_from(self._principal, texts):
            asked = replace(run.options.agent, instructions=instructions)
            run.options = replace(run.options, agent=asked)
        return [message for message in messages if message.type != "system"]

    async def _without_repeats(
        self, run: RunRequest, thread_id: str, sent: list[BaseMessage]
    ) -> list[BaseMessage]:
        transcript, _, own = await self._services.threads.history_for_run(
            self._principal, thread_id, NAME
        )
        stored = [message for turn in transcript for message in turn.messages]
        seen = {m.id for turn in transcript if turn.number in own for m in turn.messages}
        kept, new = await self._new_messages_in(sent, stored, seen)
        fork_from, held = fork_point(transcript, kept)
        run.options = replace(run.options, fork_from=fork_from)
        return [*stored[held:kept], *new]

    async def _new_messages_in(
        self, sent: list[BaseMessage], stored: list[BaseMessage], seen: set[str | None]
    ) -> NewMessages:
        is_long = len(stored) > MANY_MESSAGES or has_large_body(self._request)
        return await in_thread_if(is_long, new_messages_in, sent, stored, seen)

    async def _fit_for_model(
        self, messages: list[BaseMessage], model: str | None
    ) -> list[BaseMessage]:
        if not messages:
            raise InvalidRequest(
                'There is no new message. Send an `input` such as {"messages": '
                '[{"type": "human", "content": "Hi"}]}.'
            )
        async for message in paced(messages):
            if message.type == "human":
                made = await user_message(
                    self._services,
                    self._request,
                    self._agent,
                    message.content,
                    thread_id=self._thread_id,
                    model=model,
                    where="input.messages.content",
                )
                message.content = made.content
        return messages
