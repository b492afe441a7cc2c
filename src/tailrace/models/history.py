"""Makes a thread's messages acceptable to whichever model is about to be called."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    ToolMessage,
)

from tailrace.jsontext import Json
from tailrace.models import send_back
from tailrace.models.catalog import ModelId
from tailrace.models.endings import CUT_SHORT as CUT_SHORT
from tailrace.models.endings import stop_reason as stop_reason

WRITTEN_BY = "written_by"  # a key of `response_metadata`: the model, as `provider:name`
CUT_SHORT_NOTE = "\n\n[This answer was cut short.]"
NO_RESULT = "This call has no result."
# Without an id: with a new one at every call, a span's input would store each answer again.
_BLANK_ANSWER = AIMessage("", id=None)
_ACCEPTED_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")


def is_cut_short(message: BaseMessage) -> bool:
    return bool(message.response_metadata.get(CUT_SHORT))


def portable(messages: Sequence[AnyMessage], model: ModelId) -> list[AnyMessage]:
    """Earlier answers as plain text and tool calls, each call followed by exactly one result.

    Reasoning and other provider-specific content is kept only where it is needed and valid:
    in this model's own steps of the turn that is under way, and in its earlier calls if
    its server asks for that.
    """
    asked = max((i for i, m in enumerate(messages) if m.type == "human"), default=-1)
    # Most of Anthropic's models take system messages only at the start.
    opening = next((i for i, m in enumerate(messages) if m.type != "system"), len(messages))
    result: list[AnyMessage] = []
    used_ids: set[str] = set()
    for position, message in enumerate(messages):
        if type(message) is HumanMessage:  # first, since `isinstance` is slow to say no to a model
            result.append(message)
        elif isinstance(message, AIMessage):
            is_needed = position > asked or (message.tool_calls and send_back.is_owed(message))
            own = bool(is_needed) and message.response_metadata.get(WRITTEN_BY) == str(model)
            own = own and not _has_lost_reasoning(message)
            result += _step(message, _results(messages, position + 1), used_ids, own)
        elif isinstance(message, ChatMessage | FunctionMessage):
            result.append(_in_a_known_role(message))
        elif message.type == "system" and model.provider == "anthropic" and position > opening:
            result.append(HumanMessage(f"system: {message.text}", id=message.id))
        elif not isinstance(message, ToolMessage):
            result.append(message)
    return result


def _has_lost_reasoning(message: AIMessage) -> bool:
    """Early versions of ChatOpenAI keep only an item's id, which OpenAI has not stored."""
    if isinstance(message.content, str):
        return False
    blocks = [block for block in message.content if isinstance(block, dict)]
    items = [block for block in blocks if block.get("type") == "reasoning" and "summary" in block]
    return not all(item.get("encrypted_content") for item in items)


def _in_a_known_role(message: ChatMessage | FunctionMessage) -> AnyMessage:
    """Providers take neither a role of the client's choosing nor the old function results."""
    role = message.role if isinstance(message, ChatMessage) else f"The function {message.name}"
    if role in ("user", "human"):
        return HumanMessage(message.content, id=message.id)
    if role in ("assistant", "ai"):
        return AIMessage(str(message.text), id=None)
    return HumanMessage(f"{role}: {message.text}", id=message.id)


def _results(messages: Sequence[AnyMessage], position: int) -> dict[str, ToolMessage]:
    results = {}
    while position < len(messages) and (message := messages[position]).type == "tool":
        results[message.tool_call_id] = message
        position += 1
    return results


def _step(
    message: AIMessage, results: dict[str, ToolMessage], used_ids: set[str], own: bool
) -> Iterator[AnyMessage]:
    calls = message.tool_calls
    ids = [_usable_id(call["id"] or "", used_ids) for call in calls]
    if own and not message.invalid_tool_calls and ids == [call["id"] for call in calls]:
        yield message
    elif (text := _text_of(message)) or calls:
        renamed = [{**call, "id": id} for call, id in zip(calls, ids, strict=True)]
        fields: Json = {"content": text, "tool_calls": renamed}
        if own and isinstance(message.content, str):
            fields["additional_kwargs"] = message.additional_kwargs
        yield _BLANK_ANSWER.model_copy(update=fields)
    for call, call_id in zip(calls, ids, strict=True):
        found = results.get(call["id"] or "")
        if found is None:
            yield ToolMessage(NO_RESULT, tool_call_id=call_id, status="error")
        elif found.tool_call_id == call_id:
            yield found
        else:
            yield found.model_copy(update={"tool_call_id": call_id})
    for broken in message.invalid_tool_calls:
        call_id = _usable_id(broken["id"] or "", used_ids)
        yield AIMessage(
            "", tool_calls=[{"name": broken["name"] or "tool", "args": {}, "id": call_id}]
        )
        yield ToolMessage(
            "The arguments were not valid JSON.", tool_call_id=call_id, status="error"
        )


def _text_of(message: AIMessage) -> str:
    text = message.text
    return f"{text}{CUT_SHORT_NOTE * is_cut_short(message)}" if text.strip() else ""


def _usable_id(call_id: str, used: set[str]) -> str:
    """Providers differ in the ids that they take, and local servers repeat theirs."""
    while call_id in used or not _ACCEPTED_CALL_ID.fullmatch(call_id):
        call_id = "call_" + sha256(f"{call_id} {len(used)}".encode()).hexdigest()[:24]
    used.add(call_id)
    return call_id
