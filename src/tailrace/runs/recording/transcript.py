"""Works out the messages that a run leaves in its turn."""

from collections.abc import Iterator, Mapping, Sequence

from langchain_core.messages import BaseMessage

from tailrace.events import Event, MessageFinished, ToolFinished
from tailrace.runs.prepare import without_repeats
from tailrace.runs.recording.recorder import Recorder
from tailrace.threads.messages import from_fields
from tailrace.threads.unwritten import is_aside


def transcript_of(
    earlier: Sequence[BaseMessage],
    events: Sequence[Event],
    recorder: Recorder,
    *,
    is_cut_short: bool,
) -> list[BaseMessage]:
    """The turn's messages: those that it had before this run, and what the run has said."""
    said = _said_in(events, recorder.messages, with_cut_short=is_cut_short)
    return without_repeats([*earlier, *said])


def _said_in(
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
