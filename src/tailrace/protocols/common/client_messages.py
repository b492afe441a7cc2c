"""Messages as clients send them. Only the classes in this module's table are ever built."""

from typing import Any

import msgspec
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
)
from pydantic import ValidationError

from tailrace.errors import Unprocessable, describe_mistakes
from tailrace.http.bodies import is_too_deep
from tailrace.jsontext import Json, plain

_NAMES: dict[type[BaseMessage], tuple[str, ...]] = {
    HumanMessage: ("human", "user", "HumanMessage", "HumanMessageChunk"),
    AIMessage: ("ai", "assistant", "AIMessage"),
    AIMessageChunk: ("AIMessageChunk",),
    SystemMessage: ("system", "developer", "SystemMessage", "SystemMessageChunk"),
    ToolMessage: ("tool", "ToolMessage", "ToolMessageChunk"),
    FunctionMessage: ("function", "FunctionMessage", "FunctionMessageChunk"),
    ChatMessage: ("chat", "generic", "ChatMessage", "ChatMessageChunk"),
    RemoveMessage: ("remove", "RemoveMessage"),
}
_CLASSES = {name: cls for cls, names in _NAMES.items() for name in names}


def with_parsed_messages(state: Any, where: str = "input") -> Any:
    """A graph's input or update, with whatever is under `messages` as message objects."""
    if not isinstance(state, dict) or state.get("messages") is None:
        return state
    return state | {"messages": parse_messages(state["messages"], f"{where}.messages")}


def parse_messages(sent: Any, where: str = "messages") -> list[BaseMessage]:
    """A list of messages, or one alone."""
    items = sent if isinstance(sent, list) else [sent]
    return [parse_message(item, f"{where}.{index}") for index, item in enumerate(items)]


def parse_message(sent: Any, where: str = "message") -> BaseMessage:
    """Build a message from a text, a `[role, content]` pair, or an object with `type` or `role`.

    A chunk becomes a whole message.
    """
    fields = _fields_of(sent, where)
    kind = fields.get("type") if _is_known(fields.get("type")) else fields.get("role")
    if not _is_known(kind):
        kinds = ", ".join(names[0] for cls, names in _NAMES.items() if cls is not AIMessageChunk)
        raise Unprocessable(f"`{where}` needs a `type` or `role` that is one of: {kinds}.")
    cls = _CLASSES[str(kind)]
    try:
        return message_chunk_to_message(cls(**_arguments(cls, fields)))
    except ValidationError as error:
        mistakes = ({**m, "loc": (where, *m["loc"][:1])} for m in error.errors())
        raise Unprocessable(describe_mistakes(mistakes)) from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise Unprocessable(
            f"`{where}` lacks a field that a {kind!r} message needs, or has a malformed one."
        ) from None


def _is_known(kind: object) -> bool:
    return isinstance(kind, str) and kind in _CLASSES


def _fields_of(sent: Any, where: str) -> Json:
    match sent:
        case str():
            return {"type": "human", "content": sent}
        case [str(role), content]:
            return {"role": role, "content": content}
        case {"type": "constructor", "id": [*_, name], "kwargs": dict(fields)}:
            return fields | {"type": name}  # what `JSON.stringify` makes of a message
        case dict():
            return sent
    raise Unprocessable(
        f'`{where}` must be a message, such as {{"type": "human", "content": "Hi"}}.'
    )


def _arguments(cls: type[BaseMessage], fields: Json) -> Json:
    known = cls.model_fields.keys() - {"type"}
    arguments = {name: fields[name] for name in known if fields.get(name) is not None}
    if cls is RemoveMessage:
        return {"id": str(arguments["id"])}
    if calls := arguments.get("tool_calls"):
        arguments["tool_calls"] = [_tool_call(call) for call in calls]
    if calls := arguments.get("invalid_tool_calls"):  # LangChain's schema has keys that it refuses
        kept = "name", "args", "id", "error"
        arguments["invalid_tool_calls"] = [{key: call.get(key) for key in kept} for call in calls]
    if issubclass(cls, AIMessage):
        arguments.setdefault("content", "")
    return {"content": None, "id": None} | arguments


def _tool_call(call: Json) -> Json:
    """A tool call in LangChain's form, from that form or from OpenAI's."""
    if function := call.get("function"):
        sent = function.get("arguments") or {}
        arguments = msgspec.json.decode(sent) if isinstance(sent, str) else sent
        if is_too_deep(arguments):
            raise RecursionError
        arguments = plain(arguments)
        call = {"name": function["name"], "args": arguments, "id": call.get("id")}
    return {"name": call["name"], "args": call["args"], "id": call.get("id")}
