"""A run's log as bars on a time axis: its model calls, tools and sub-agents."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tailrace.console.cards import Card
from tailrace.events import (
    Event,
    Lane,
    MessageFinished,
    MessageStarted,
    ModelCalled,
    Place,
    ToolFinished,
    ToolStarted,
    Usage,
)
from tailrace.models.prices import cost_of
from tailrace.threads.messages import from_fields

_LANES: dict[Lane, str] = {
    "taken": "on the fast lane",
    "turned_off": "off the fast lane, which TAILRACE_FAST_LANE turns off",
    "read_by_node": "off the fast lane, because its caller reads each chunk",
    "unknown_model": "off the fast lane, which does not cover {cause}",
    "handler_wants_tokens": "off the fast lane, because {cause} wants each token",
    "own_callbacks": "off the fast lane, because its caller replaced the run's callbacks",
    "batch": "off the fast lane, because it is part of a batch",
    "not_streamed": "off the fast lane, because no stream came",
    "no_plain_deltas": "off the fast lane, because no frame was only text",
}


@dataclass
class Span:
    kind: Literal["model", "tool", "sub-agent"]
    name: str
    start: float
    end: float | None = None  # None while it runs
    failed: bool = False
    first_token: float | None = None
    usage: Usage | None = None
    cost: float | None = None
    lane: str = ""
    text: str = ""
    card: Card | None = None
    children: list["Span"] = field(default_factory=list)


def spans(events: Sequence[Event], sub_agents: Collection[str]) -> list[tuple[int, Span]]:
    """A run's spans as they began, each with its depth and before those that it started."""
    timeline = _Timeline(sub_agents)
    for event in events:
        timeline.take(event)
    return [*_flattened(timeline.top, 0)]


class _Timeline:
    def __init__(self, sub_agents: Collection[str]) -> None:
        self.top: list[Span] = []
        self._sub_agents = sub_agents
        self._calls: dict[str, Span] = {}
        self._speaking: dict[str, Span] = {}
        self._just_finished: Span | None = None

    def take(self, event: Event) -> None:
        # A model call that spoke is accounted for right after its message.
        spoke, self._just_finished = self._just_finished, None
        match event:
            case MessageStarted() if event.span_id:
                span = Span("model", "Model call", event.at, first_token=event.at)
                self._speaking[event.message_id] = self._add(span, event.place)
            case MessageFinished() if event.message_id in self._speaking:
                span = self._just_finished = self._speaking.pop(event.message_id)
                span.end, span.failed = event.at, event.cut_short
                span.text = str(from_fields(event.message).text)
            case ModelCalled():
                span = spoke or self._add(Span("model", "", event.at), event.place)
                span.name, span.start, span.end = event.model, event.started_at, event.at
                span.usage, span.cost = event.usage, cost_of([event])
                if event.lane:
                    span.lane = _LANES[event.lane].format(cause=event.lane_cause)
                span.failed = span.failed or not (spoke or event.usage.total_tokens)
            case ToolStarted() if not event.place.is_retold:
                self._start_call(event)
            case ToolFinished() if event.call_id in self._calls and not event.place.is_retold:
                self._finish_call(self._calls[event.call_id], event)

    def _start_call(self, event: ToolStarted) -> None:
        card = Card(event.call_id, event.name, event.arguments, event.name in self._sub_agents)
        span = Span("sub-agent" if card.sub_agent else "tool", event.name, event.at, card=card)
        self._calls[event.call_id] = self._add(span, event.place)

    def _finish_call(self, span: Span, event: ToolFinished) -> None:
        assert span.card
        span.card.finish(event.message)
        span.end, span.failed = event.at, event.failed and not event.paused

    def _add(self, span: Span, place: Place) -> Span:
        parent = self._calls.get(place.source.call_id) if place.source else None
        (parent.children if parent else self.top).append(span)
        return span


def _flattened(level: list[Span], depth: int) -> Iterator[tuple[int, Span]]:
    for span in sorted(level, key=lambda span: span.start):
        yield depth, span
        yield from _flattened(span.children, depth + 1)
