"""Says, for each API, whether a frame of its stream is nothing but a delta, and where its text is.

The structs forbid unknown fields where one could carry meaning, so a frame with anything
new in it goes to the SDK.
"""

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder, decode, encode

from tailrace.models.think_tags import ThinkTags

Kind = Literal["text", "reasoning", "arguments"]
Path = tuple[str | int, ...]
# Consecutive deltas with equal slots can be merged. The path leads to the text in the JSON.
Slot = tuple[Kind, Path, object]
# It gives a delta's slot and text, or a shorter frame's data, or None to pass the frame on.
Dialect = Callable[[bytes], tuple[Slot, str] | bytes | None]

# For a frame that says nothing new, and that LangChain would parse only to ignore.
REDUNDANT: tuple[Slot, str] = ("text", (), None), ""


class _Closed(Struct, forbid_unknown_fields=True, gc=False):
    pass


class _BlockDelta(_Closed):
    type: Literal["text_delta", "thinking_delta", "input_json_delta"]
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _AnthropicFrame(_Closed):
    type: Literal["content_block_delta"]
    index: int
    delta: _BlockDelta


_decode_anthropic = Decoder(_AnthropicFrame).decode


def anthropic(data: bytes) -> tuple[Slot, str] | None:
    frame = _decode_anthropic(data)
    delta = frame.delta
    if delta.text:
        return ("text", ("delta", "text"), frame.index), delta.text
    if delta.thinking:
        return ("reasoning", ("delta", "thinking"), frame.index), delta.thinking
    if delta.partial_json:
        return ("arguments", ("delta", "partial_json"), frame.index), delta.partial_json
    return None


class _Item(Struct, gc=False):
    type: str


class _ResponsesFrame(Struct, gc=False):
    type: str
    item: _Item | None = None
    delta: str = ""
    item_id: str = ""
    content_index: int = 0
    summary_index: int = 0
    logprobs: tuple[()] | None = None


_decode_responses = Decoder(_ResponsesFrame).decode
_RESPONSES_KINDS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
}
_REDUNDANT_RESPONSES = {
    "response.in_progress",
    "response.content_part.added",
    "response.content_part.done",
    "response.function_call_arguments.done",
    "response.reasoning_summary_part.done",
    "response.reasoning_summary_text.done",
}


def responses(data: bytes) -> tuple[Slot, str] | None:
    return _delta_in(_decode_responses(data))


def trimmed_responses(data: bytes) -> tuple[Slot, str] | bytes | None:
    """Also drop what LangChain would skip, since OpenAI's SDK is slow to parse it."""
    frame = _decode_responses(data)
    if frame.type in _REDUNDANT_RESPONSES:
        return REDUNDANT
    if frame.type == "response.output_item.done" and frame.item and frame.item.type == "message":
        return REDUNDANT
    if frame.type in ("response.created", "response.completed"):
        return _without_echoes(data)
    return _delta_in(frame)


def _delta_in(frame: _ResponsesFrame) -> tuple[Slot, str] | None:
    kind = _RESPONSES_KINDS.get(frame.type)
    if not (kind and frame.delta):
        return None
    part = frame.item_id, frame.content_index, frame.summary_index
    return (kind, ("delta",), part), frame.delta


def _without_echoes(data: bytes) -> bytes | None:
    """The frame without its copies of the request's tools and of the answer."""
    match frame := decode(data):
        case {"response": {"output": list(output), "text": {"format": {"type": "text"}}} as whole}:
            rest = [item for item in output if not _is_plain_answer(item)]
            whole.update(tools=[], instructions=None, output=rest)
            return encode(frame)
    return None


def _is_plain_answer(item: Any) -> bool:
    match item:
        case {"type": "message", "content": [{"type": "output_text"}]}:
            return True
    return False


class _Function(_Closed):
    arguments: str


class _CallDelta(_Closed):
    index: int
    function: _Function


class _ChoiceDelta(_Closed):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[_CallDelta] | None = None
    refusal: None = None
    reasoning_details: tuple[()] | None = None
    channel: str | None = None  # Groq's label on reasoning


class _Choice(Struct, gc=False):
    delta: _ChoiceDelta
    index: Literal[0] = 0
    finish_reason: None = None
    logprobs: None = None


class _ChatFrame(Struct, gc=False):
    choices: tuple[_Choice]
    usage: None = None
    x_groq: None = None
    error: None = None


_decode_chat = Decoder(_ChatFrame).decode
_DELTA: Path = ("choices", 0, "delta")
_CONTENT: Slot = ("text", (*_DELTA, "content"), 0)
_REASONING: Slot = ("reasoning", (*_DELTA, "reasoning"), 0)
_REASONING_CONTENT: Slot = ("reasoning", (*_DELTA, "reasoning_content"), 0)
_REASONING_SLOTS = ("reasoning", _REASONING), ("reasoning_content", _REASONING_CONTENT)
_REASONING_IN_TAGS: Slot = ("reasoning", (*_DELTA, "content"), 0)
_ARGUMENTS: Path = (*_DELTA, "tool_calls", 0, "function", "arguments")


def chat_completions(data: bytes) -> tuple[Slot, str] | None:
    delta = _decode_chat(data).choices[0].delta
    if delta.content and not (delta.reasoning or delta.reasoning_content or delta.tool_calls):
        return _CONTENT, delta.content
    found: list[tuple[Slot, str]] = []
    if delta.content:
        found.append((_CONTENT, delta.content))
    if delta.reasoning:
        found.append((_REASONING, delta.reasoning))
    if delta.reasoning_content:
        found.append((_REASONING_CONTENT, delta.reasoning_content))
    if delta.tool_calls:
        call = delta.tool_calls[0]
        found.append((("arguments", _ARGUMENTS, call.index), call.function.arguments))
    return found[0] if len(found) == 1 else None


class ChatReading(NamedTuple):
    """What a model class makes of Chat Completions. Readers must hear just that."""

    reasoning_fields: tuple[str, ...] = ()
    thinks_in_text: bool = False

    def dialect(self) -> Dialect:
        """Make the dialect for one stream."""
        unread = [slot for name, slot in _REASONING_SLOTS if name not in self.reasoning_fields]
        tags = ThinkTags() if self.thinks_in_text else None

        def read(data: bytes) -> tuple[Slot, str] | None:
            nonlocal tags
            try:
                delta = chat_completions(data)
            except ValueError:
                delta = None
            if tags and (delta is None or delta[0] is _CONTENT):
                text = delta[1] if delta else _content_of(data)
                parts = tags.split(text)
                if tags.in_answer:
                    tags = None
                if delta and parts == (text, ""):
                    return _REASONING_IN_TAGS, text
                if parts != ("", text):
                    return None  # it has a part of a tag, which the model's class takes out
            return None if delta and delta[0] in unread else delta

        return read


def _content_of(data: bytes) -> str:
    # A frame that is not a plain delta may have text too, and a lone surrogate in it.
    match json.loads(data):
        case {"choices": [{"delta": {"content": str(text)}}, *_]}:
            return text
    return ""


def of_path(path: str) -> Dialect | None:
    """The dialect of the API at this path. Azure's and Groq's end as OpenAI's do."""
    if path.endswith("/messages"):
        return anthropic
    if path.endswith("/responses"):
        return responses
    if path.endswith("/chat/completions"):
        return chat_completions
    return None


def replace_at(document: Any, path: Path, text: str) -> None:
    for step in path[:-1]:
        document = document[step]
    document[path[-1]] = text
