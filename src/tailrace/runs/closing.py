"""Closes whatever a run left open. It needs only the log, so it works after a crash too."""

import time
from collections.abc import Iterator, Mapping, Sequence
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tailrace.events import (
    Event,
    MessageFinished,
    MessageStarted,
    Place,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.jsontext import plain
from tailrace.models.history import CUT_SHORT
from tailrace.threads.messages import from_fields
from tailrace.threads.unwritten import is_aside

STAND_IN = "stand_in"  # a key of a made-up result's `response_metadata`
UNFINISHED = "The run ended before this call did. It may or may not have taken effect."
PAUSED = "This call is waiting for an approval."


def closing_events(
    events: Sequence[Event], results: Mapping[str, ToolMessage], *, paused: bool
) -> Iterator[Event]:
    """`results` are those that tools had returned, though the graph never reported them."""
    messages: dict[str, MessageStarted] = {}
    calls: dict[str, ToolStarted] = {}
    for event in events:
        if type(event) is MessageStarted:
            messages[event.message_id] = event
        elif type(event) is MessageFinished:
            messages.pop(event.message_id, None)
        elif type(event) is ToolStarted:
            calls[event.call_id] = event
        elif type(event) is ToolFinished:
            calls.pop(event.call_id, None)
    for message in messages.values():
        yield cut_short(events, message.message_id, message.place)
    # A sub-agent's calls end before the call that started the sub-agent.
    for call in sorted(calls.values(), key=lambda call: -len(call.place.namespace)):
        result = None if paused else results.get(call.call_id)
        result = result or stand_in(call.call_id, call.name, PAUSED if paused else UNFINISHED)
        fields = plain(result) | {"id": result.id or str(uuid4())}
        yield ToolFinished(time.time(), call.call_id, call.place, call.name, fields, paused)


def cut_short(events: Sequence[Event], message_id: str, place: Place) -> MessageFinished:
    text = "".join(e.text for e in events if type(e) is TextDelta and e.message_id == message_id)
    message = AIMessage(text, id=message_id, response_metadata={CUT_SHORT: True})
    return MessageFinished(time.time(), message_id, place, plain(message), cut_short=True)


def stand_in(call_id: str, name: str, text: str) -> ToolMessage:
    return ToolMessage(
        text,
        id=str(uuid4()),
        tool_call_id=call_id,
        name=name,
        status="error",
        response_metadata={STAND_IN: True},
    )


def said_in(
    events: Sequence[Event], originals: Mapping[str | None, BaseMessage], *, with_cut_short: bool
) -> Iterator[BaseMessage]:
    """The main agent's messages. `originals` has them as the graph does, where it is known."""
    for event in events:
        if type(event) is MessageFinished:
            has_text = bool(event.message["content"])
            belongs = not event.cut_short or (with_cut_short and has_text)
        elif type(event) is ToolFinished:
            belongs = not event.paused
        else:
            continue
        if belongs and event.place.source is None:
            message = originals.get(event.message["id"]) or from_fields(event.message)
            if message.content or not is_aside(message):
                yield message


def with_every_call_answered(messages: Sequence[BaseMessage], text: str) -> list[BaseMessage]:
    """`text` stands in for each result that is missing."""
    answered: list[BaseMessage] = []
    waiting: dict[str, str] = {}
    for message in [*messages, None]:
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
        else:
            answered += (stand_in(call_id, name, text) for call_id, name in waiting.items())
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            waiting = {call["id"] or "": call["name"] for call in calls}
        if message:
            answered.append(message)
    return answered
