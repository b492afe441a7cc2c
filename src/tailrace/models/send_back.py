"""What a Chat Completions server sends with an answer, and refuses the next request without.

DeepSeek needs its `reasoning_content`, OpenRouter its `reasoning_details`, and Gemini the
`extra_content` of each call. Other servers refuse these fields, so each goes back only if it came.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from tailrace.jsontext import Json

# Keys of `additional_kwargs`
_DETAILS = "reasoning_details"  # as ChatOpenRouter names them
_EXTRAS = "tool_call_extra_content"  # a list, since a call's id may have to change
_ECHO = "echo_reasoning_content"
_TEXTS_OF_DETAILS = "text", "summary"


def found_in(delta: Json) -> Json:
    """Pick from a delta what `Collector` is to find in its chunk's `additional_kwargs`."""
    found: Json = {}
    if delta.get("reasoning_content") is not None:
        found[_ECHO] = True
    if delta.get(_DETAILS):
        found[_DETAILS] = delta[_DETAILS]
    extras = [call.get("extra_content") for call in delta.get("tool_calls") or ()]
    if any(extras):
        found[_EXTRAS] = extras
    return found


class Collector:
    """Takes these fields out of a stream's chunks, since LangChain would merge them wrongly."""

    def __init__(self) -> None:
        self._echoes = False
        self._details: list[Json] = []
        self._extras: dict[int | None, Json] = {}

    def take(self, fields: Json, call_positions: Sequence[int | None]) -> None:
        if fields.pop(_ECHO, False):
            self._echoes = True
        for detail in fields.pop(_DETAILS, ()):
            self._add_detail(detail)
        for position, extra in zip(call_positions, fields.pop(_EXTRAS, ()), strict=False):
            if extra:
                self._extras[position] = extra

    def fields(self, calls: int) -> Json:
        """Return the `additional_kwargs` for the whole answer, which made this many calls."""
        fields: Json = {}
        if self._echoes:
            fields[_ECHO] = True
        if self._details:
            fields[_DETAILS] = self._details
        if self._extras:
            fields[_EXTRAS] = [self._extras.get(position) for position in range(calls)]
        return fields

    def _add_detail(self, piece: Json) -> None:
        """Text comes in pieces, and then its signature. An encrypted block comes whole."""
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if not (last and is_same) or "data" in piece or last.get("signature"):
            self._details.append(dict(piece))
            return
        for key, value in piece.items():
            if value and key in _TEXTS_OF_DETAILS:
                last[key] = (last.get(key) or "") + value
            elif value:
                last[key] = value


def is_owed(message: BaseMessage) -> bool:
    """Whether a message has something that goes back even after its turn has ended."""
    return _ECHO in message.additional_kwargs


def restore(message: BaseMessage, sent: Json) -> None:
    """Add to `sent`, which is a message as the request has it, what came with that message."""
    fields = message.additional_kwargs
    if _ECHO in fields:
        sent["reasoning_content"] = fields.get("reasoning_content") or " "  # not empty
    if _DETAILS in fields:
        sent[_DETAILS] = fields[_DETAILS]
    for call, extra in zip(sent.get("tool_calls", ()), fields.get(_EXTRAS, ()), strict=False):
        if extra:
            call["extra_content"] = extra
