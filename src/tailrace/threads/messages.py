"""LangChain's messages, as the log and the transcript need them."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langgraph.types import Overwrite

from tailrace.events import Usage
from tailrace.jsontext import Json

_REASONING_BLOCKS = ("thinking", "reasoning", "reasoning_content")
# A key of the `response_metadata` of the last message of an answer that was streamed otherwise.
CORRECTED = "corrected"


def reasoning_of(message: BaseMessage) -> str:
    """The readable reasoning in a message or chunk, whichever provider it is from."""
    blocks = [*message.content] if isinstance(message.content, list) else []
    if isinstance(aside := message.additional_kwargs.get("reasoning"), dict):  # in the format "v0"
        blocks.append(aside | {"type": "reasoning"})
    parts: list[Any] = []
    for block in blocks:
        if isinstance(block, dict) and block.get("type") in _REASONING_BLOCKS:
            parts += _texts_in(block.get(block["type"]) or block.get("reasoning") or "")
            parts += _texts_in(block.get("summary") or [])
    # The format "v1" copies this field into a block.
    parts = parts or [message.additional_kwargs.get("reasoning_content")]
    return "".join(part for part in parts if isinstance(part, str))


def gap_after(text: str) -> str:
    """What to put between this text and a turn's next message, since clients join them all."""
    return "\n\n" if text and not text.endswith("\n") else ""


def usage_of(message: BaseMessage | None) -> Usage:
    if not (isinstance(message, AIMessage) and (used := message.usage_metadata)):
        return Usage()
    if dict(used).get("total_cost") == 0:  # LangChain's mark on an answer from its cache
        return Usage()
    details = used.get("input_token_details") or {}
    return Usage(
        used["input_tokens"],
        used["output_tokens"],
        details.get("cache_read") or 0,
        details.get("cache_creation") or _by_lifetime(details),
    )


def from_fields(fields: Json) -> BaseMessage:
    """The message of a `MessageFinished` or a `ToolFinished`."""
    if fields["type"] == "tool":
        return ToolMessage(**fields)
    return AIMessage(
        **{k: v for k, v in fields.items() if k in AIMessage.model_fields and k != "type"}
    )


def calls_sent_in(input: Any) -> list[ToolCall]:
    """LangChain's agents start one task for each tool call, with the call as its input."""
    items: Any = [input.get("tool_call")] if isinstance(input, dict) else input
    if not isinstance(items, list):
        return []
    calls = [item for item in items if isinstance(item, dict) and item.get("type") == "tool_call"]
    return cast(list[ToolCall], calls)


class Writes:
    """Finds the messages in a graph's updates, in any form that `add_messages` takes."""

    def __init__(self) -> None:
        self._converted: dict[int, tuple[object, BaseMessage]] = {}  # by the item's identity
        self._without_ids: list[BaseMessage] = []

    def messages_in(self, update: Any) -> Iterator[BaseMessage]:
        for part in update if isinstance(update, list) else [update]:
            items = _items(part.get("messages") if isinstance(part, dict) else None)
            yield from self._among(items, may_be_old=len(items) > 1)

    def held_by(self, state: object) -> Iterator[BaseMessage]:
        return self._among(_items_held_by(state), may_be_old=True)

    def newest_first(self, state: object) -> Iterator[BaseMessage]:
        return self._among(reversed(_items_held_by(state)), may_be_old=True)

    def source_of(self, message: BaseMessage, logged: Container[str | None]) -> BaseMessage | None:
        """The logged message whose dict or tuple became this message of the state.

        Early versions of LangGraph give it an id only in the reducer, after its update.
        """
        for earlier in self._without_ids:
            is_alike = (earlier.type, earlier.content) == (message.type, message.content)
            if is_alike and earlier.id in logged:
                self._without_ids.remove(earlier)
                return earlier
        return None

    def _among(self, items: Iterable[Any], *, may_be_old: bool) -> Iterator[BaseMessage]:
        for item in items:
            if isinstance(item, BaseMessage):
                # On the graph's own object, so that it is known when it is written again.
                if not item.id:
                    item.id = str(uuid4())
                yield message_chunk_to_message(item)
            elif isinstance(item, dict | tuple | list):  # a stored tuple is a list
                yield from self._convert(item, may_be_old=may_be_old)

    def _convert(self, item: Any, *, may_be_old: bool) -> Iterator[BaseMessage]:
        """Another reducer leaves a dict or tuple as it is, and a node may return it again."""
        if not (may_be_old and id(item) in self._converted):
            try:
                [message] = convert_to_messages([item])
            except (ValueError, KeyError, TypeError, NotImplementedError):
                return
            if not message.id:
                message.id = str(uuid4())
                self._without_ids.append(message)
            self._converted[id(item)] = item, message
        yield self._converted[id(item)][1]


def _items(value: Any) -> list[Any]:
    value = value.value if isinstance(value, Overwrite) else value
    return value if isinstance(value, list) else [value]


def _items_held_by(state: object) -> list[Any]:
    if isinstance(state, dict):
        return _items(state.get("messages"))
    return _items(getattr(state, "messages", None))


def _texts_in(reasoning: Any) -> list[Any]:
    """Providers give a string, an object with a `text`, or a list of such objects."""
    parts = reasoning if isinstance(reasoning, list) else [reasoning]
    return [part.get("text", "") if isinstance(part, dict) else part for part in parts]


def _by_lifetime(details: Mapping[str, Any]) -> int:
    """Anthropic's cache writes, where LangChain has split them by how long they last."""
    return sum(count or 0 for name, count in details.items() if name.startswith("ephemeral_"))
