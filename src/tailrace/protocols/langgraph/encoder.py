"""A run's log as LangGraph's stream of named events, or as its final values alone."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tailrace.events import (
    Custom,
    Detail,
    Event,
    Failure,
    InterruptRaised,
    MessageFinished,
    MessageStarted,
    Namespace,
    Place,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    ToolArgumentsDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.http.encoder import Encoder
from tailrace.interrupts import Interrupt
from tailrace.jsontext import Json, dumps
from tailrace.protocols.langgraph.messages import Delta, StreamedMessage
from tailrace.protocols.langgraph.shapes import path_of
from tailrace.protocols.langgraph.view import View
from tailrace.records import Run
from tailrace.runs.request import RunOptions

NAME = "langgraph"
INTERRUPT = "__interrupt__"
Part = tuple[str, Any]  # an event's name and data


class Cursor(NamedTuple):
    """A frame's id. It counts the log's events, so it holds whichever modes are being read."""

    events: int = 0
    frames: int = 0  # of the next event, where one gives several


START = Cursor()


class _Speech(NamedTuple):
    message: StreamedMessage
    namespace: Namespace
    metadata: Json


class StreamEncoder(Encoder):
    def __init__(self, run: Run, view: View | None = None, after: Cursor = START) -> None:
        super().__init__(run)
        self._view = view or View.of(run)
        self._shared = RunOptions.of(run).shown_state or ()
        self._modes = frozenset(self._view.stream_mode)
        self._after = after
        self._begun = after.events + bool(after.frames)  # the client has these events' first frames
        self._count = 0
        self._speeches: dict[str, _Speech] = {}
        self._templates: dict[str, bytes] = {}  # for a text delta, by its message's id
        self._withheld: set[str] = set()  # ids of messages in subgraphs that are not streamed
        self._interrupts: list[Interrupt] = []
        self._told_of_interrupt = False

    def headers(self) -> dict[str, str]:
        modes = "&".join(f"stream_mode={mode}" for mode in self._view.stream_mode)
        path = path_of(self.run)
        return {"Content-Location": path, "Location": f"{path}/stream?{modes}"}

    def frames(self, event: Event) -> Iterable[bytes]:
        self._count = count = self._count + 1
        if type(event) is TextDelta and (template := self._templates.get(event.message_id)):
            return (template % (dumps(event.text), count),) if count > self._begun else ()
        parts = [*self._parts(event)]
        if count == 1:
            parts.insert(0, ("metadata", {"run_id": self.run.id, "attempt": 1}))
        # A client may have had more events than a crashed server stored. It must still hear why.
        crashed = type(event) is RunFinished and event.error and event.error.code == "interrupted"
        within, past = b"%d.%%d" % (count - 1), b"%d" % count
        return [
            _frame(name, dumps(data), within % n if n < len(parts) else past)
            for n, (name, data) in enumerate(parts, 1)
            if crashed or (count - 1, n) > self._after
        ]

    def _parts(self, event: Event) -> Iterator[Part]:
        match event:
            case TextDelta() | ReasoningDelta() | ToolArgumentsDelta():
                yield from self._delta(event)
            case MessageFinished() | ToolStarted() | ToolFinished() if event.place.is_retold:
                pass
            case MessageStarted() if event.span_id and self._shows(event.place.namespace):
                yield from self._open(event)
            case MessageFinished():
                yield from self._close(event)
            case ToolStarted():
                yield from self._tool(event, "on_tool_start", input=event.arguments)
            case ToolFinished() if not event.paused:
                if event.failed:
                    yield from self._tool(event, "on_tool_error", error=event.message["content"])
                else:
                    yield from self._tool(event, "on_tool_end", output=event.message)
                yield from self._whole(event.message, event.place)
            case Custom():
                yield from self._in_mode("custom", event.namespace, event.data)
            case Detail():
                yield from self._detail(event)
            case InterruptRaised():
                self._interrupts.append(event.interrupt)
            case RunFinished():
                yield from self._finish(event)

    def _open(self, event: MessageStarted) -> Iterator[Part]:
        namespace, metadata = event.place.namespace, self._metadata(event.place, event.tags)
        message = StreamedMessage(event.message_id)
        self._speeches[event.message_id] = _Speech(message, namespace, metadata)
        if "messages" in self._modes:
            yield _named("messages/metadata", namespace), {event.message_id: {"metadata": metadata}}
        elif "messages-tuple" in self._modes:
            # The chunk's first key is its content, so the first empty string is the gap.
            data = dumps([message.chunk(), metadata]).replace(b"%", b"%%").replace(b'""', b"%b", 1)
            name = _named("messages", namespace).replace("%", "%%")
            self._templates[event.message_id] = _frame(name, data, b"%d")

    def _delta(self, delta: Delta) -> Iterator[Part]:
        if speech := self._speeches.get(delta.message_id):
            message, namespace, metadata = speech
            if "messages-tuple" in self._modes:
                yield _named("messages", namespace), [message.chunk_of(delta), metadata]
            if "messages" in self._modes:
                yield _named("messages/partial", namespace), [message.grown_by(delta)]

    def _close(self, event: MessageFinished) -> Iterator[Part]:
        self._templates.pop(event.message_id, None)
        if (speech := self._speeches.pop(event.message_id, None)) is None:
            yield from self._whole(event.message, event.place)
            return
        message, namespace, metadata = speech
        if "messages-tuple" in self._modes:
            yield _named("messages", namespace), [message.last_chunk(event.message), metadata]
        if "messages" in self._modes:
            yield _named("messages/complete", namespace), [event.message]

    def _whole(self, message: Json, place: Place) -> Iterator[Part]:
        namespace, metadata = place.namespace, self._metadata(place)
        if not self._shows(namespace):
            self._withheld.add(message["id"])
            return
        if "messages-tuple" in self._modes:
            yield _named("messages", namespace), [message, metadata]
        if "messages" in self._modes:
            yield _named("messages/metadata", namespace), {message["id"]: {"metadata": metadata}}
            yield _named("messages/complete", namespace), [message]

    def _tool(self, call: ToolStarted | ToolFinished, what: str, **fields: Any) -> Iterator[Part]:
        data = {"event": what, "toolCallId": call.call_id, "name": call.name} | fields
        return self._in_mode("tools", call.place.namespace, data)

    def _detail(self, detail: Detail) -> Iterator[Part]:
        kind, namespace, data = detail.kind, detail.namespace, detail.data
        if kind == "updates" and not namespace and self._withheld:
            yield from self._returned_by_subgraphs(data)
        if kind in self._modes and self._shows(namespace):
            if isinstance(data, dict) and INTERRUPT in data:
                self._told_of_interrupt = True
            yield _named(kind, namespace), self._view.shown(kind, data, self._shared)

    def _returned_by_subgraphs(self, updates: Json) -> Iterator[Part]:
        """Show a subgraph's messages once its parent's state has them, as LangGraph does."""
        for node, update in updates.items():
            written = update.get("messages") if isinstance(update, dict) else None
            for message in written if isinstance(written, list) else [written]:
                if isinstance(message, dict) and message.get("id") in self._withheld:
                    self._withheld.remove(message["id"])
                    yield from self._whole(message, Place(node))

    def _finish(self, finished: RunFinished) -> Iterator[Part]:
        if finished.status == "waiting":
            if not self._told_of_interrupt:  # or the wait would look like success
                yield "updates", {INTERRUPT: _interrupt_shapes(self._interrupts)}
        elif finished.error:
            yield "error", error_shape(finished.error)
            return
        yield "end", None

    def _in_mode(self, mode: str, namespace: Namespace, data: Any) -> Iterator[Part]:
        if mode in self._modes and self._shows(namespace):
            yield _named(mode, namespace), data

    def _shows(self, namespace: Namespace) -> bool:
        return self._view.stream_subgraphs or not namespace

    def _metadata(self, place: Place, tags: tuple[str, ...] = ()) -> Json:
        return {
            "run_id": self.run.id,
            "langgraph_node": place.node,
            "langgraph_checkpoint_ns": "|".join([*place.namespace, place.node]),
            "tags": tags,
        }


class ResultEncoder(Encoder):
    """Encodes a run's final values as JSON. Blank lines before it keep the connection open."""

    media_type = "application/json"
    heartbeat = b"\n"

    def __init__(self, run: Run, view: View) -> None:
        super().__init__(run)
        self._view = view
        self._values: Any = {}
        self._interrupts: list[Interrupt] = []

    def headers(self) -> dict[str, str]:
        path = path_of(self.run)
        return {"Content-Location": path, "Location": f"{path}/join"}

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is Detail and event.kind == "values" and not event.namespace:
            self._values = event.data
        elif type(event) is InterruptRaised:
            self._interrupts.append(event.interrupt)
        elif type(event) is RunFinished:
            shared = RunOptions.of(self.run).shown_state or ()
            values = self._view.shown("values", self._values, shared)
            return (dumps(result_shape(values, event.status, event.error, self._interrupts)),)
        return ()


def result_shape(
    values: Any, status: str, error: Failure | None, interrupts: list[Interrupt]
) -> Any:
    if status == "waiting":
        return (values if isinstance(values, dict) else {}) | {
            INTERRUPT: _interrupt_shapes(interrupts)
        }
    return {"__error__": error_shape(error)} if error else values


def error_shape(error: Failure) -> Json:
    return {"error": error.code, "message": error.message}


def _interrupt_shapes(interrupts: list[Interrupt]) -> list[Json]:
    return [{"id": interrupt.id, "value": interrupt.value} for interrupt in interrupts]


def _named(mode: str, namespace: Namespace) -> str:
    return "|".join([mode, *namespace])


def _frame(name: str, data: bytes, cursor: bytes) -> bytes:
    return b"event: %b\ndata: %b\nid: %b\n\n" % (name.encode(), data, cursor)
