"""A run's log as the four events of `/stream_agent`."""

from collections.abc import Iterable

from fastapi import Response

from tailrace.events import (
    Event,
    MessageStarted,
    Place,
    RunFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.http.bodies import json_response
from tailrace.http.encoder import Encoder, ndjson
from tailrace.records import Run
from tailrace.services.session_format import tool_event
from tailrace.threads.messages import gap_after


class StreamAgentEncoder(Encoder):
    media_type = "application/json"
    heartbeat = b"\n"
    holds_status = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._answers: set[str] = set()
        self._last = TextDelta("", "")
        self._indexes: dict[str, int] = {}
        self._calls = 0

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta:
            if event.message_id not in self._answers:
                return ()
            last, self._last = self._last, event
            gap = "" if last.message_id == event.message_id else gap_after(last.text)
            return (ndjson({"type": "chatbot", "content": gap + event.text}),)
        match event:
            case MessageStarted() if event.place.is_answer:
                self._answers.add(event.message_id)
            case ToolStarted() if _is_own_work(event.place):
                self._indexes[event.call_id] = index = self._calls
                self._calls += 1
                return (ndjson(tool_event("tool_start", event.name, index, event.arguments)),)
            case ToolFinished() if _is_own_work(event.place):
                index, content = self._indexes.pop(event.call_id), event.message["content"]
                return (ndjson(tool_event("tool_end", event.name, index, content)),)
            case RunFinished() if event.error:
                return (ndjson({"type": "error", "content": event.error.message}),)
        return ()

    def refusal(self, finished: RunFinished) -> Response | None:
        if finished.status != "failed" or finished.error is None:
            return None
        return json_response({"detail": finished.error.message, "code": finished.error.code}, 500)


def _is_own_work(place: Place) -> bool:
    """Whether a tool call is the main agent's, in any of its steps, and is news."""
    return place.source is None and not place.is_retold
