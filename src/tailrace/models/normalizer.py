"""Puts right what providers really send. Each chunk of Tailrace's own models passes through here.

LangChain adds chunks up on trust. It joins a reason that comes twice, sums a usage that is already
a sum, merges calls that share an index, and completes arguments that were cut off.
"""

import json
import secrets
from dataclasses import dataclass, field

from langchain_core.messages import AIMessageChunk, ToolCallChunk
from langchain_core.messages.ai import UsageMetadata, add_usage, subtract_usage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.utils.json import parse_partial_json

from tailrace.errors import ModelError
from tailrace.jsontext import Json
from tailrace.models import send_back
from tailrace.models.endings import ending_for, stop_reason
from tailrace.models.failures import StreamCutOff
from tailrace.models.think_tags import ThinkTags

# The provider, and not the model, ended the answer. Another attempt may well succeed.
_FAILURES = {"abort", "error", "insufficient_system_resource", "network_error"}


class Normalizer:
    """Normalizes one stream: `take` each chunk, then `finish`."""

    def __init__(self, *, thinks_in_text: bool, usage_is_cumulative: bool) -> None:
        self.usage: UsageMetadata | None = None
        self._usage_is_cumulative = usage_is_cumulative
        self._tags = ThinkTags() if thinks_in_text else None
        self._calls = _Calls()
        self._to_send_back = send_back.Collector()
        self._reason: str | None = None
        self._ending_keys: set[str] = set()
        self._has_text = False

    def take(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        message = chunk.message
        assert isinstance(message, AIMessageChunk)
        if self._tags and not self._tags.in_answer and isinstance(message.content, str):
            _write(chunk, *self._tags.split(message.content))
        self._has_text = self._has_text or bool(chunk.text)
        positions = self._calls.take(message) if message.tool_call_chunks else []
        if message.additional_kwargs:
            self._to_send_back.take(message.additional_kwargs, positions)
        if message.usage_metadata:
            if self._usage_is_cumulative and self.usage:
                message.usage_metadata = subtract_usage(message.usage_metadata, self.usage)
            self.usage = add_usage(self.usage, message.usage_metadata)
        self._take_ending(message.response_metadata, chunk.generation_info or {})
        return chunk

    def finish(self) -> ChatGenerationChunk | None:
        """Raise if the answer must not be used. Otherwise return what was held back, if any."""
        reason, calls = self._reason, self._calls.all
        if reason is None or (reason in _FAILURES and not self._has_text):
            raise StreamCutOff
        if calls and reason in ("length", "context_exceeded"):
            raise ModelError(
                "The model ran out of output tokens in a tool call.", code="output_limit"
            )
        if calls and ending_for(reason) != "complete":
            raise ModelError(f"The provider broke off a tool call (it stopped with: {reason}).")
        if any(call.is_unfinished() for call in calls):
            raise StreamCutOff
        held = self._tags.rest() if self._tags else ("", "")
        fields = self._to_send_back.fields(len(calls))
        if not (fields or any(held)):
            return None
        last = ChatGenerationChunk(message=AIMessageChunk(content="", additional_kwargs=fields))
        _write(last, *held)
        return last

    def _take_ending(self, metadata: Json, info: Json) -> None:
        """Let only the first reason through, with the fields that come beside it."""
        reason = stop_reason(metadata | info)
        if reason is None:
            return
        if self._reason is None:
            self._reason, self._ending_keys = reason, {*metadata, *info}
            return
        if ending_for(self._reason) == "complete" and ending_for(reason) != "complete":
            raise StreamCutOff
        for key in self._ending_keys:
            metadata.pop(key, None)
            info.pop(key, None)


def _write(chunk: ChatGenerationChunk, reasoning: str, text: str) -> None:
    chunk.text = chunk.message.content = text
    if reasoning:
        fields = chunk.message.additional_kwargs
        fields["reasoning_content"] = fields.get("reasoning_content", "") + reasoning


@dataclass(eq=False)
class _Call:
    id: str
    index: int
    given_id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_whole(self) -> bool:
        try:
            json.loads("".join(self.arguments), strict=False)  # as LangChain, which allows "\n"
        except ValueError:
            return False
        return True

    def is_unfinished(self) -> bool:
        """Whether LangChain would guess the rest. What it cannot read, it lists as invalid."""
        if not self.arguments or self.is_whole():
            return False
        try:
            return isinstance(parse_partial_json("".join(self.arguments)), dict)
        except ValueError:
            return False

    def is_continued_by(self, piece: ToolCallChunk) -> bool:
        """Servers may repeat a call's id and name in every piece, or give all calls one index."""
        if not (piece["name"] and self.name):
            return True
        if piece["id"] and piece["id"] != self.given_id:
            return False
        if piece["name"] != self.name:
            return not self.arguments  # the name itself comes in pieces
        if piece["id"] and not piece["args"]:
            return True
        return not self.is_whole()


class _Calls:
    """Gives each tool call one index, one id and one name."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._by_given_index: dict[int, _Call] = {}

    def take(self, message: AIMessageChunk) -> list[int | None]:
        """Rewrite a chunk's pieces, and return the position of each one's call."""
        pieces: list[ToolCallChunk] = []
        positions: list[int | None] = []
        for piece in message.tool_call_chunks:
            if self._repeats_a_call(piece):
                positions.append(None)
                continue
            call = self._call_of(piece)
            call_id = None
            if call is None:
                call = self._open(piece)
                call_id = call.id
            name = piece["name"]
            if name and name == call.name:
                name = None
            call.name += name or ""
            if piece["args"]:
                call.arguments.append(piece["args"])
            pieces.append({**piece, "id": call_id, "name": name, "index": call.index})
            positions.append(self.all.index(call))
        if pieces != message.tool_call_chunks:
            message.additional_kwargs.pop("tool_calls", None)  # the provider's own form of them
            message.tool_call_chunks = pieces
            rebuilt = AIMessageChunk(content="", tool_call_chunks=pieces)
            message.tool_calls = rebuilt.tool_calls
            message.invalid_tool_calls = rebuilt.invalid_tool_calls
        return positions

    def _repeats_a_call(self, piece: ToolCallChunk) -> bool:
        """Some servers send a whole call once more, which must not run twice."""
        if not (piece["id"] and piece["name"]):
            return False
        sent = piece["id"], piece["name"], piece["args"]
        same = (c for c in self.all if (c.given_id, c.name, "".join(c.arguments)) == sent)
        return any(call.is_whole() for call in same)

    def _call_of(self, piece: ToolCallChunk) -> _Call | None:
        if piece["index"] is not None:
            call = self._by_given_index.get(piece["index"])
        else:
            named = [call for call in self.all if piece["id"] and call.given_id == piece["id"]]
            call = next(reversed(named or self.all), None)
        return call if call and call.is_continued_by(piece) else None

    def _open(self, piece: ToolCallChunk) -> _Call:
        call_id, index = piece["id"], piece["index"]
        if not call_id or any(call.id == call_id for call in self.all):
            call_id = f"call_{secrets.token_hex(12)}"
        taken = [call.index for call in self.all]
        if index is None or index in taken:
            index = max(taken, default=-1) + 1
        call = _Call(call_id, index, piece["id"])
        self.all.append(call)
        if piece["index"] is not None:
            self._by_given_index[piece["index"]] = call
        return call
