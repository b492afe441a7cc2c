"""Fits a long thread into the model's context window. The stored messages stay whole."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.graph import MessagesState

from tailrace.agents.builtin import prompts
from tailrace.agents.builtin.condense import Condenser
from tailrace.jsontext import dumps, plain

FULL_AT = 0.8  # of the context window
KEPT_SHARE = 0.25  # of the messages, by size, when the rest are summarised
BYTES_PER_TOKEN = 3
TOKENS_PER_MESSAGE = 2


class Summary(TypedDict):
    text: str
    through: str | None  # the id of the last message that it covers


class State(MessagesState):
    summary: NotRequired[Summary]


class ContextWindow:
    """A thread as the model is shown it: a summary, and the messages that came after."""

    def __init__(self, messages: Sequence[AnyMessage], summary: Summary | None) -> None:
        ids = [message.id for message in messages] if summary else []
        self.summary = summary if summary and summary["through"] in ids else None
        self._messages = messages
        self._start = ids.index(self.summary["through"]) + 1 if self.summary else 0

    def shown(self) -> list[AnyMessage]:
        recent = list(self._messages[self._start :])
        if self.summary is None:
            return recent
        opening = HumanMessage(prompts.SUMMARY_SO_FAR.format(summary=self.summary["text"]))
        if any(message.type == "human" for message in recent):
            return [opening, *recent]
        # The summary reaches into the current turn, whose question must still be read in full.
        asked = [message for message in self._messages if message.type == "human"]
        return [opening, *asked[-1:], *recent]

    def overflows(self, context_window: int) -> bool:
        return sum(map(_tokens, self._messages[self._start :])) > context_window * FULL_AT

    async def shrink(self, condenser: Condenser) -> bool:
        """Summarise the older messages. False if there are none left to summarise."""
        recent = self._messages[self._start :]
        if not (older := recent[: _cut(recent)]):
            return False
        parts = [self.summary["text"]] if self.summary else []
        text = await condenser.condense(
            prompts.SUMMARISE_CONVERSATION, "\n\n".join([*parts, *map(_line, older)])
        )
        self.summary = {"text": text, "through": older[-1].id}
        self._start += len(older)
        return True


def _cut(messages: Sequence[AnyMessage]) -> int:
    """Where the kept messages begin: never between a call and its result."""
    room = sum(map(_tokens, messages)) * KEPT_SHARE
    cut = len(messages)
    for position in range(len(messages) - 1, 0, -1):
        if (room := room - _tokens(messages[position])) < 0:
            break
        if messages[position].type != "tool":
            cut = position
    if messages and messages[-1].type == "human":
        return min(cut, len(messages) - 1)
    return cut


def _line(message: AnyMessage) -> str:
    line = f"{message.type}: {message.text}"
    if message.type == "ai" and message.tool_calls:
        line += f"\ncalls: {dumps(plain(message.tool_calls)).decode()}"
    return line


def _tokens(message: AnyMessage) -> int:
    """A cautious guess. If it is too low, the provider's refusal starts a summary instead."""
    is_plain = type(message.content) is str and not (message.type == "ai" and message.tool_calls)
    text = str(message.content) if is_plain else _line(message)
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return size // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE
