"""A run's log as changes to the page, one JSON array a line.

| Frame | The browser |
|---|---|
| `["put", key, parent, html]` | adds that part to the answer or to a card, or replaces it |
| `["text", key, text]` | appends plain text to a part |
| `["draw", key, settled, open]` | shows a `Drawing` of a part's Markdown |
| `["close", key]` | marks a part as finished |
| `["end", status]` | fetches the turn as it is stored |
"""

from collections.abc import Iterable, Iterator

from tailrace.console.cards import Card
from tailrace.console.live_markdown import LiveMarkdown
from tailrace.console.templating import part
from tailrace.events import (
    Event,
    MessageFinished,
    MessageStarted,
    Place,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.http.encoder import Encoder, ndjson
from tailrace.records import Run
from tailrace.runs.request import RunOptions


class ConsoleEncoder(Encoder):
    media_type = "application/x-ndjson"
    heartbeat = b"\n"
    events_per_write = 32

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._sub_agents = RunOptions.of(run).view.get("sub_agents", ())
        self._parents: dict[str, str | None] = {}  # by message id
        self._writing: dict[str, tuple[type, int, LiveMarkdown]] = {}  # kind and key, likewise
        self._cards: dict[str, Card] = {}
        self._last_key = 0

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta or type(event) is ReasoningDelta:
            writing = self._writing.get(event.message_id)
            if writing is None or writing[0] is not type(event):
                return [*self._begin_part(event), *self.frames(event)]
            _, key, markdown = writing
            new = markdown.add(event.text)
            return (ndjson(("text", key, new) if type(new) is str else ("draw", key, *new)),)
        match event:
            case MessageStarted():
                self._parents[event.message_id] = _parent(event.place)
            case MessageFinished():
                return [*self._close_part(event.message_id)]
            case ToolStarted() | ToolFinished():
                html = part("card", self._card(event))
                return (ndjson(("put", event.call_id, _parent(event.place), html)),)
            case RunFinished():
                return (ndjson(("end", event.status)),)
        return ()

    def _begin_part(self, delta: TextDelta | ReasoningDelta) -> Iterator[bytes]:
        yield from self._close_part(delta.message_id)
        key = self._last_key = self._last_key + 1
        self._writing[delta.message_id] = type(delta), key, LiveMarkdown()
        html = part("prose" if type(delta) is TextDelta else "reasoning", "", live=True)
        yield ndjson(("put", key, self._parents.get(delta.message_id), html))

    def _close_part(self, message_id: str) -> Iterator[bytes]:
        if writing := self._writing.pop(message_id, None):
            _, key, markdown = writing
            if drawing := markdown.finish():
                yield ndjson(("draw", key, *drawing))
            yield ndjson(("close", key))

    def _card(self, event: ToolStarted | ToolFinished) -> Card:
        if isinstance(event, ToolStarted):
            card = Card(event.call_id, event.name, event.arguments, event.name in self._sub_agents)
            self._cards[event.call_id] = card
            return card
        card = self._cards.pop(event.call_id, Card(event.call_id, event.name, {}))
        if event.paused:
            card.state = "waiting"
        else:
            card.finish(event.message)
        return card


def _parent(place: Place) -> str | None:
    return place.source.call_id if place.source else None
