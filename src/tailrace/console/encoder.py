"""A run's log as changes to the page, one JSON array a line.

| Frame | The browser |
|---|---|
| `["put", key, parent, html]` | adds that part to the answer or to a card, or replaces it |
| `["text", key, text]` | appends plain text to a part |
| `["draw", key, settled, open]` | shows a `Drawing` of a part's Markdown |
| `["close", key]` | marks a part as finished |
| `["drop", key]` | removes a part that turned out not to be the answer |
| `["end", status]` | fetches the turn as it is stored |
"""

from collections.abc import Iterable, Iterator

from tailrace.console.cards import Card
from tailrace.console.live_markdown import LiveMarkdown
from tailrace.console.templating import part
from tailrace.events import (
    AnswerRevised,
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
        self._places: dict[str, Place] = {}  # of the open messages that are shown, by id
        self._answer_parts: list[tuple[str, int]] = []  # message ids and keys
        self._writing: dict[str, tuple[type, int, LiveMarkdown]] = {}  # kind and key, by id
        self._cards: dict[str, Card] = {}
        self._last_key = 0

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta or type(event) is ReasoningDelta:
            writing = self._writing.get(event.message_id)
            if writing is None or writing[0] is not type(event):
                if event.message_id not in self._places:
                    return ()
                return [*self._begin_part(event), *self.frames(event)]
            _, key, markdown = writing
            new = markdown.add(event.text)
            return (ndjson(("text", key, new) if type(new) is str else ("draw", key, *new)),)
        match event:
            case MessageStarted() if event.place.voice != "internal":
                self._places[event.message_id] = event.place
            case MessageFinished():
                self._places.pop(event.message_id, None)
                return [*self._close_part(event.message_id)]
            case AnswerRevised():
                keys = (key for id, key in self._answer_parts if id not in event.message_ids)
                return [ndjson(("drop", key)) for key in keys]
            case ToolStarted() | ToolFinished() if not event.place.is_retold:
                html = part("card", self._card(event))
                return (ndjson(("put", event.call_id, _parent(event.place), html)),)
            case RunFinished():
                return (ndjson(("end", event.status)),)
        return ()

    def _begin_part(self, delta: TextDelta | ReasoningDelta) -> Iterator[bytes]:
        yield from self._close_part(delta.message_id)
        key = self._last_key = self._last_key + 1
        self._writing[delta.message_id] = type(delta), key, LiveMarkdown()
        place = self._places[delta.message_id]
        if place.is_answer:
            self._answer_parts.append((delta.message_id, key))
        if place.voice == "activity":
            html = part("reasoning", "", live=True, title=place.node)
        else:
            html = part("prose" if type(delta) is TextDelta else "reasoning", "", live=True)
        yield ndjson(("put", key, _parent(place), html))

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
