"""A live run's events, in memory."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from uuid import uuid4

from langchain_core.messages import AIMessage, ToolMessage

from tailrace.events import (
    AnswerRevised,
    Event,
    MessageFinished,
    MessageStarted,
    Place,
    RunFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.jsontext import plain
from tailrace.models.history import CUT_SHORT
from tailrace.threads.messages import gap_after
from tailrace.threads.repair import UNFINISHED, stand_in

PAUSED = "This call is waiting for an approval."


class Log:
    def __init__(self, events: list[Event] | None = None) -> None:
        self.events = events or []
        self.waiters: list[asyncio.Future[None]] = []

    @property
    def ended(self) -> bool:
        return bool(self.events) and type(self.events[-1]) is RunFinished

    def append(self, event: Event) -> None:
        self.events.append(event)
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)

    def end(self, finished: RunFinished) -> None:
        """Add the last event, unless the log has one."""
        if not self.ended:
            self.append(finished)

    def close_open_parts(self, results: Mapping[str, ToolMessage], *, paused: bool) -> None:
        """End each message and tool call that is open. This needs only the log, as after a crash.

        `results` are those that tools had returned, though the graph never reported them.
        """
        messages, calls = self._open_parts()
        self._close_messages(messages)
        # A sub-agent's calls end before the call that started the sub-agent.
        for call in sorted(calls, key=lambda call: -len(call.place.namespace)):
            if paused:
                result = stand_in(call.call_id, call.name, PAUSED)
            else:
                result = results.get(call.call_id) or stand_in(call.call_id, call.name, UNFINISHED)
            fields = plain(result) | {"id": result.id or str(uuid4())}
            self.append(
                ToolFinished(time.time(), call.call_id, call.place, call.name, fields, paused)
            )

    def close_open_messages(self) -> None:
        self._close_messages(self._open_parts()[0])

    def _open_parts(self) -> tuple[list[MessageStarted], list[ToolStarted]]:
        messages: dict[str, MessageStarted] = {}
        calls: dict[tuple[str, bool], ToolStarted] = {}
        for event in self.events:
            if type(event) is MessageStarted:
                messages[event.message_id] = event
            elif type(event) is MessageFinished:
                messages.pop(event.message_id, None)
            elif type(event) is ToolStarted:
                calls[event.call_id, event.place.is_retold] = event
            elif type(event) is ToolFinished:
                calls.pop((event.call_id, event.place.is_retold), None)
        return [*messages.values()], [*calls.values()]

    def _close_messages(self, messages: Sequence[MessageStarted]) -> None:
        for message in messages:
            self.append(cut_short(self.events, message.message_id, message.place))


def whole_answer(events: Sequence[Event]) -> str:
    """The text of an ended run's answer, as it turned out."""
    pieces: dict[str, list[str]] = {}
    speaking: dict[str, list[str]] = {}
    for event in events:
        if type(event) is TextDelta and event.message_id in speaking:
            speaking[event.message_id].append(event.text)
        elif type(event) is MessageStarted and event.place.is_answer:
            speaking[event.message_id] = pieces.setdefault(event.message_id, [])
        elif type(event) is MessageFinished:
            speaking.pop(event.message_id, None)
        elif type(event) is AnswerRevised:
            pieces = {id: pieces.get(id, []) for id in event.message_ids}
    answer = ""
    for text in filter(None, map("".join, pieces.values())):
        answer += gap_after(answer) + text
    return answer


def cut_short(events: Sequence[Event], message_id: str, place: Place) -> MessageFinished:
    text = "".join(e.text for e in events if type(e) is TextDelta and e.message_id == message_id)
    message = AIMessage(text, id=message_id, response_metadata={CUT_SHORT: True})
    return MessageFinished(time.time(), message_id, place, plain(message), cut_short=True)
