"""The half of a protocol that turns a run's log into bytes, and the two ways to frame them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from fastapi import Response

from tailrace.events import Event, RunFinished
from tailrace.jsontext import dumps
from tailrace.records import Run
from tailrace.runs.reader import EVENTS_PER_READ


class Encoder(ABC):
    """Turns events into frames. They depend on nothing else, so every reader gets the same.

    A frame is one event on the wire, and is what `?after=N` counts.
    """

    media_type = "text/event-stream"
    heartbeat = b": keep-alive\n\n"
    events_per_write = EVENTS_PER_READ  # no more than it can encode in a few milliseconds
    holds_status = False  # until the first frame or heartbeat, so that `refusal` has its chance

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def frames(self, event: Event) -> Iterable[bytes]: ...

    def headers(self) -> dict[str, str]:
        return {}

    def refusal(self, finished: RunFinished) -> Response | None:
        """The reply to give instead of a stream, if the run ended while the status was held."""
        return None


def ndjson(value: object) -> bytes:
    return dumps(value) + b"\n"


def sse(value: object, event: str | None = None) -> bytes:
    """One server-sent event, with LF line ends: several clients split on nothing else."""
    data = b"data: %s\n\n" % dumps(value)
    return b"event: %s\n%s" % (event.encode(), data) if event else data
