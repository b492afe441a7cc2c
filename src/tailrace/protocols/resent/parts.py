"""The encoder's half that AG-UI and the AI SDK share: text comes in parts that open and close."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tailrace.events import (
    Event,
    MessageFinished,
    ReasoningDelta,
    TextDelta,
    ToolArgumentsDelta,
    Usage,
)
from tailrace.http.encoder import Encoder, sse
from tailrace.jsontext import Json, dumps
from tailrace.models.history import stop_reason
from tailrace.records import Run
from tailrace.runs.request import RunOptions
from tailrace.threads.messages import from_fields

Words = TextDelta | ReasoningDelta
DONE = b"data: [DONE]\n\n"


class Part(NamedTuple):
    opening: list[Json]
    delta: Json  # the text goes in its key `delta`
    closing: list[Json]


class _Open(NamedTuple):
    kind: type
    prefix: bytes
    closing: list[Json]


class PartEncoder(Encoder):
    """A message has at most one part open: its text, or its reasoning."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        options = RunOptions.of(run)
        self.view = options.view
        self.client_tools = {tool["name"] for tool in options.agent.client_tools}
        self._open: dict[str, _Open] = {}

    @abstractmethod
    def part(self, first: Words) -> Part | None:
        """The part that these words begin, or None if they are not shown."""

    @abstractmethod
    def chunks(self, event: Event) -> Iterable[Json]:
        """What to send for any event but text and reasoning."""

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta or type(event) is ReasoningDelta:
            part = self._open.get(event.message_id)
            if part and part.kind is type(event):
                return (part.prefix + dumps(event.text) + b"}\n\n",)
            return self._begin(event)
        closing = []
        if type(event) is ToolArgumentsDelta or type(event) is MessageFinished:
            closing = self._close(event.message_id)
        return [sse(chunk) for chunk in (*closing, *self.chunks(event))]

    def _begin(self, first: Words) -> Iterator[bytes]:
        yield from map(sse, self._close(first.message_id))
        if part := self.part(first):
            prefix = b'data: %s,"delta":' % dumps(part.delta)[:-1]
            self._open[first.message_id] = _Open(type(first), prefix, part.closing)
            yield from map(sse, part.opening)
            yield sse(part.delta | {"delta": first.text})

    def _close(self, message_id: str) -> list[Json]:
        part = self._open.pop(message_id, None)
        return part.closing if part else []


def ran_out_of_tokens(event: MessageFinished) -> bool:
    metadata = event.message["response_metadata"]
    return stop_reason(metadata) == "length"


def activity_in(event: MessageFinished) -> Json | None:
    """What a step's model wrote for the graph's own use, if that was text."""
    if event.place.voice != "activity" or event.cut_short:
        return None
    text = str(from_fields(event.message).text)
    return {"node": event.place.node, "text": text} if text else None


def token_counts(usage: Usage) -> Json:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
    }
