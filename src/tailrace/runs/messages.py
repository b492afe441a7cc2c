"""LangChain's messages, as the log and the transcript need them."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Overwrite

from tailrace.events import Usage
from tailrace.jsontext import Json


def reasoning_of(message: BaseMessage) -> str:
    """The readable reasoning in a message or chunk, whichever provider it is from."""
    parts = [message.additional_kwargs.get("reasoning_content") or ""]
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict) and block.get("type") in ("thinking", "reasoning"):
            parts.append(block.get("thinking") or block.get("reasoning") or "")
            parts += (part.get("text", "") for part in block.get("summary") or ())
    return "".join(part for part in parts if isinstance(part, str))


def usage_of(message: BaseMessage | None) -> Usage:
    if not (isinstance(message, AIMessage) and (used := message.usage_metadata)):
        return Usage()
    details = used.get("input_token_details") or {}
    return Usage(
        used["input_tokens"],
        used["output_tokens"],
        details.get("cache_read") or 0,
        details.get("cache_creation") or 0,
    )


def from_fields(fields: Json) -> BaseMessage:
    """The message of a `MessageFinished` or a `ToolFinished`."""
    if fields["type"] == "tool":
        return ToolMessage(**fields)
    return AIMessage(
        **{k: v for k, v in fields.items() if k in AIMessage.model_fields and k != "type"}
    )


def written_by(update: Any) -> Iterator[BaseMessage]:
    """The messages in a node's update, in any form that `add_messages` takes."""
    for part in update if isinstance(update, list) else [update]:
        value = part.get("messages") if isinstance(part, dict) else None
        value = value.value if isinstance(value, Overwrite) else value
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, BaseMessage):
                yield item
            elif isinstance(item, dict | tuple):
                try:
                    yield from convert_to_messages([item])
                except (ValueError, KeyError, NotImplementedError):
                    continue
