"""One assistant message in the two message modes: as chunks, and as it stands so far."""

from langchain_core.utils.json import parse_partial_json

from tailrace.events import ReasoningDelta, TextDelta, ToolArgumentsDelta
from tailrace.jsontext import Json, plain
from tailrace.protocols.common.call_chunks import CallChunks

Delta = TextDelta | ReasoningDelta | ToolArgumentsDelta


class StreamedMessage:
    def __init__(self, message_id: str) -> None:
        self._id = message_id
        self._text = ""
        self._reasoning = ""
        self._calls: dict[str, tuple[str, str]] = {}  # name and arguments, by the call's id
        self._call_chunks = CallChunks()

    def chunk(self, **fields: object) -> Json:
        return {
            "content": "",
            "type": "AIMessageChunk",
            "id": self._id,
            "additional_kwargs": {},
            "response_metadata": {},
            "tool_calls": [],
            "tool_call_chunks": [],
        } | fields

    def chunk_of(self, delta: Delta) -> Json:
        if isinstance(delta, TextDelta):
            return self.chunk(content=delta.text)
        if isinstance(delta, ReasoningDelta):
            return self.chunk(additional_kwargs={"reasoning_content": delta.text})
        piece = self._call_chunks.of(delta)
        opened = [] if piece["id"] is None else [_call(delta.call_id, delta.name, delta.text)]
        return self.chunk(tool_calls=opened, tool_call_chunks=[piece])

    def last_chunk(self, whole: Json) -> Json:
        return self.chunk(
            response_metadata=whole["response_metadata"],
            usage_metadata=whole.get("usage_metadata"),
            chunk_position="last",
        )

    def grown_by(self, delta: Delta) -> Json:
        if isinstance(delta, TextDelta):
            self._text += delta.text
        elif isinstance(delta, ReasoningDelta):
            self._reasoning += delta.text
        else:
            _, so_far = self._calls.get(delta.call_id, ("", ""))
            self._calls[delta.call_id] = delta.name, so_far + delta.text
        return {
            "content": self._text,
            "type": "ai",
            "id": self._id,
            "additional_kwargs": {"reasoning_content": self._reasoning} if self._reasoning else {},
            "response_metadata": {},
            "tool_calls": [_call(id, *call) for id, call in self._calls.items()],
        }


def _call(call_id: str, name: str, arguments: str) -> Json:
    try:
        parsed = plain(parse_partial_json(arguments or "{}"))
    except (ValueError, RecursionError):
        parsed = None
    known = parsed if isinstance(parsed, dict) else {}
    return {"name": name, "args": known, "id": call_id, "type": "tool_call"}
