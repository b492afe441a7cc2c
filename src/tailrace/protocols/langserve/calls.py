"""Turns a call of any LangServe route into a request for a run."""

from dataclasses import dataclass
from typing import Any

from tailrace.access.principal import Principal
from tailrace.agents.agent import Agent, AgentOptions
from tailrace.errors import Forbidden, Unprocessable
from tailrace.jsontext import Json
from tailrace.protocols.common.client_config import ModelChoice, without_internal_keys
from tailrace.protocols.common.validation import Where, validated
from tailrace.protocols.langserve.bodies import Config
from tailrace.protocols.langserve.signature import Signature
from tailrace.runs.recording.results import CHUNKS, OUTPUT, TOTALS
from tailrace.runs.recording.spans import SPAN_INPUTS, SPANS
from tailrace.runs.request import RunOptions, RunRequest


@dataclass(frozen=True)
class Method:
    protocol: str
    capture: tuple[str, ...]
    shows_history: bool = False


INVOKE = Method("invoke", (OUTPUT,), shows_history=True)
STREAM = Method("stream", (CHUNKS,))
STREAM_LOG = Method("stream_log", (SPANS, CHUNKS, TOTALS))
STREAM_EVENTS = Method("stream_events", (SPANS, SPAN_INPUTS, CHUNKS), shows_history=True)


@dataclass(frozen=True)
class Target:
    """What a request's path and token select."""

    principal: Principal
    agent: Agent
    signature: Signature
    config: Config  # from the hash

    def run_request(
        self,
        method: Method,
        input: Any,
        config: Config,
        *,
        filters: Json | None = None,
        where: Where = ("input",),
    ) -> RunRequest:
        config = config.over(self.config)
        thread_id = _thread_id(config)
        restricted = thread_id is not None and not self.principal.may("threads", "read")
        # A step of a user's graph, such as a prompt, may give the conversation in any form.
        shows_any_value = SPANS in method.capture and self.agent.has_public_state
        if restricted and (method.shows_history or shows_any_value):
            raise Forbidden(
                "This route shows a thread's earlier messages, which this token may not read. "
                "Use /stream, or a token made with --owner."
            )
        options = RunOptions(
            agent=self._agent_options(config),
            on_disconnect="cancel",
            capture=method.capture,
            view={
                "filters": filters or {},
                "text_only": self.agent.takes_model_choice,
                "last_turn_only": restricted,
            },
            stateless=thread_id is None,
        )
        run = RunRequest(
            principal=self.principal,
            agent=self.agent.name,
            protocol=method.protocol,
            thread_id=thread_id,
            input=self.signature.parse(input, where),
            options=options,
            # Twice the same free input, such as {"add": 1}, is likely meant twice.
            same_content_is_retry=self.agent.chats,
        )
        if restricted and (asked := [m for m in run.new_messages if m.type == "human"]):
            asked[-1].id = None  # with an earlier message's id, it would not be the thread's last
        return run

    def _agent_options(self, config: Config) -> AgentOptions:
        if self.agent.takes_model_choice:
            configurable = without_internal_keys(config.configurable)
            chosen = validated(ModelChoice, configurable, ("config", "configurable"))
            rest = config.for_model_chooser()
            return AgentOptions(model=chosen.model, mode=chosen.mode, config=rest)
        context = self.signature.context(config.configurable)
        return AgentOptions(config=config.for_graph(), context=context)


def _thread_id(config: Config) -> str | None:
    sent = config.configurable.get("thread_id")
    if sent is not None and type(sent) not in (str, int):
        raise Unprocessable("`config.configurable.thread_id` must be a string.")
    return None if sent in (None, "") else str(sent)
