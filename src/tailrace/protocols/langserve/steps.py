"""What `/stream_log` and `/stream_events` share: following spans, and tokens as message chunks."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tailrace.events import (
    Detail,
    Event,
    MessageStarted,
    ReasoningDelta,
    TextDelta,
    ToolArgumentsDelta,
)
from tailrace.jsontext import Json, dumps
from tailrace.protocols.common.call_chunks import CallChunks
from tailrace.protocols.langserve.bodies import Filters
from tailrace.protocols.langserve.stream import RunnableEncoder
from tailrace.records import Run
from tailrace.runs.recording.results import CHUNKS, TOTALS
from tailrace.runs.recording.spans import SPANS

# Stands for a token's text in a template. With a new span's id, no client can have sent it.
_HOLE = "\0token:{}"


@dataclass
class Step:
    id: str
    name: str
    type: str
    tags: list[str] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    parent_ids: list[str] = field(default_factory=list)
    input: Any = None
    shown: bool = False
    message_id: str | None = None  # once a chat model has begun to stream
    call_chunks: CallChunks = field(default_factory=CallChunks)


class StepsEncoder(RunnableEncoder):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.filters = Filters.model_validate(self.view.get("filters", {}))
        self.steps: dict[str, Step] = {}  # those that are open, by span
        self._root: Step | None = None
        self._speakers: dict[str, Step] = {}  # by message
        self._templates: dict[str, list[bytes]] = {}  # by message: a frame, split at its text

    @abstractmethod
    def started(self, step: Step, record: Json) -> Iterable[bytes]: ...

    @abstractmethod
    def streamed(self, step: Step, chunk: Any) -> Iterable[bytes]: ...

    @abstractmethod
    def token(self, step: Step, text: str, chunk: Json) -> bytes: ...

    @abstractmethod
    def ended(self, step: Step, record: Json) -> Iterable[bytes]: ...

    def dispatched(self, record: Json) -> Iterable[bytes]:
        """The frames for a custom event."""
        return ()

    def summed(self, record: Json) -> Iterable[bytes]:
        """The frames for the total of the root's chunks."""
        return ()

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta:
            template = self._templates.get(event.message_id)
            return (dumps(event.text).join(template),) if template else ()
        match event:
            case Detail() if event.kind == SPANS:
                return self._follow(event.data)
            case Detail() if event.kind == CHUNKS:
                return self._root_chunk(self.shown(event.data["chunk"]))
            case Detail() if event.kind == TOTALS:
                return self.summed(event.data)
            case MessageStarted() if event.span_id:
                self._listen(event.span_id, event.message_id)
            case ReasoningDelta() if step := self._speakers.get(event.message_id):
                return (self._chunk(step, additional_kwargs={"reasoning_content": event.text}),)
            case ToolArgumentsDelta() if step := self._speakers.get(event.message_id):
                return (self._chunk(step, tool_call_chunks=[step.call_chunks.of(event)]),)
        return super().frames(event)

    def _follow(self, record: Json) -> Iterable[bytes]:
        event = record["event"]
        if event == "start":
            return self._start(record)
        if event == "custom":
            return self.dispatched(record)
        step = self.steps.get(record["id"])
        if step is None:
            return ()
        if event in ("end", "error"):
            return self._end(step, record)
        if not step.shown:
            return ()
        if event == "token":
            return (self.token(step, record["chunk"]["text"], record["chunk"]),)
        return self.streamed(step, self.permitted(record["chunk"]))

    def _start(self, record: Json) -> Iterable[bytes]:
        if record["id"] == self.run.id and self._root:
            return ()
        parent = self.steps.get(record.get("parent") or "")
        step = self.steps[record["id"]] = Step(
            record["id"],
            record["name"] if self._root else f"/{self.run.agent}",
            record["type"],
            record.get("tags", []),
            record.get("metadata", {}),
            [*parent.parent_ids, parent.id] if parent else [],
            record.get("input"),
        )
        self._root = self._root or step
        return self.started(step, record)

    def _root_chunk(self, chunk: Any) -> Iterable[bytes]:
        # A Runnable of the user's own class may report no span at all.
        opening = self._start({"id": self.run.id, "type": "chain"})
        assert self._root
        return (*opening, *self.streamed(self._root, chunk))

    def _end(self, step: Step, record: Json) -> Iterable[bytes]:
        del self.steps[step.id]
        show = self.shown if step is self._root else self.permitted
        record = record | {"output": show(record.get("output"))}
        if step.message_id is None:
            return self.ended(step, record) if step.shown else ()
        del self._speakers[step.message_id], self._templates[step.message_id]
        if record["event"] == "error":
            return self.ended(step, record)
        message = record["output"]["generations"][0][0]["message"]
        last = {key: message.get(key) for key in ("response_metadata", "usage_metadata")}
        return (self._chunk(step, chunk_position="last", **last), *self.ended(step, record))

    def _listen(self, span_id: str, message_id: str) -> None:
        """A model that does not stream speaks only after its span has ended, and has no chunks."""
        step = self.steps.get(span_id)
        if step and step.shown and message_id not in self._speakers:
            step.message_id, self._speakers[message_id] = message_id, step
            hole = _HOLE.format(span_id)
            self._templates[message_id] = self._chunk(step, hole).split(dumps(hole))

    def _chunk(self, step: Step, text: str = "", **fields: Any) -> bytes:
        chunk: Json = {
            "content": text,
            "additional_kwargs": {},
            "response_metadata": {},
            "type": "AIMessageChunk",
            "name": None,
            "id": step.message_id,
            "tool_calls": [],
            "invalid_tool_calls": [],
            "usage_metadata": None,
            "tool_call_chunks": [],
            "chunk_position": None,
        }
        return self.token(step, text, chunk | fields)
