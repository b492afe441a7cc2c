"""A run's log as the four events of `/stream_agent`."""

from collections.abc import Iterable

from fastapi import Response

from tailrace.events import Event, MessageStarted, RunFinished, TextDelta, ToolFinished, ToolStarted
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
            case MessageStarted() if event.place.source is None:
                self._answers.add(event.message_id)
            case ToolStarted() if event.place.source is None:
                self._indexes[event.call_id] = index = self._calls
                self._calls += 1
                return (ndjson(tool_event("tool_start", event.name, index, event.arguments)),)
            case ToolFinished() if event.place.source is None:
                index, content = self._indexes.pop(event.call_id), event.message["content"]
                return (ndjson(tool_event("tool_end", event.name, index, content)),)
            case RunFinished() if event.error:
                return (ndjson({"type": "error", "content": event.error.message}),)
        return ()

    def refusal(self, finished: RunFinished) -> Response | None:
        if finished.status != "failed" or finished.error is None:
            return None
        return json_response({"detail": finished.error.message, "code": finished.error.code}, 500)
