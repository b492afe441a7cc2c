"""A run's log as the events of `/v3/agent/stream`."""

from collections import defaultdict
from collections.abc import Iterable

from langchain_core.load import dumpd

from tailrace.events import (
    AnswerRevised,
    Event,
    InterruptRaised,
    MessageFinished,
    MessageStarted,
    ModelCalled,
    Place,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    ToolArgumentsDelta,
    ToolFinished,
)
from tailrace.http.encoder import Encoder, sse
from tailrace.interrupts import Interrupt
from tailrace.jsontext import Json, dumps
from tailrace.protocols.common.call_chunks import CallChunks
from tailrace.protocols.v3.failures import SUB_AGENT_ERROR, error_data
from tailrace.records import Run
from tailrace.runs.request import RunOptions
from tailrace.threads.messages import from_fields, gap_after
from tailrace.threads.repair import STAND_IN

NAME = "v3"


class V3Encoder(Encoder):
    """Rebuilds each message from its text alone, unless `debug`, so nothing has to be stripped."""

    heartbeat = b": keep-alive\n\ndata: \n\n"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._debug = bool(RunOptions.of(run).view.get("debug"))
        self._count = 0
        self._model = run.model
        self._places: dict[str, Place] = {}  # of the open messages
        self._templates: dict[str, bytes] = {}  # of their text chunks
        self._call_chunks: dict[str, CallChunks] = defaultdict(CallChunks)
        self._answer_ids: list[str] = []  # of the answer's messages that have text
        self._withdrawn: list[str] = []
        self._answered = ""  # the main agent's last text
        self._sub_agents: dict[str, Place] = {}  # by the call that started each
        self._after_failed_sub_agent = False
        self._interrupts: list[Interrupt] = []

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta:
            if template := self._templates.get(event.message_id):
                return (self._token(template, event.text),)
            return self._first_token(event) if event.message_id in self._places else ()
        match event:
            case MessageStarted() if event.place.voice != "internal":
                self._places[event.message_id] = event.place
            case ReasoningDelta() if event.message_id in self._places:
                return self._reasoning(event)
            case ToolArgumentsDelta() if self._debug and event.message_id in self._places:
                return (self._arguments(event),)
            case MessageFinished() if event.message_id in self._places:
                return self._message_finished(event)
            case AnswerRevised():
                self._withdrawn = [id for id in self._answer_ids if id not in event.message_ids]
            case ToolFinished() if not (event.paused or event.place.is_retold):
                return self._tool_finished(event)
            case ModelCalled(place=Place(source=None)):
                self._model = self.run.model or event.model
            case ModelCalled() if event.place.source:
                self._sub_agents[event.place.source.call_id] = event.place
            case InterruptRaised():
                self._interrupts.append(event.interrupt)
            case RunFinished():
                return self._ending(event)
        return ()

    def _token(self, template: bytes, text: str) -> bytes:
        self._count += 1
        quoted = dumps(text)
        # `data` is JSON inside a JSON string, so its copy of the text is escaped once more.
        return template % (
            quoted,
            quoted.replace(b"\\", b"\\\\").replace(b'"', b'\\"'),
            self._count,
        )

    def _first_token(self, event: TextDelta) -> Iterable[bytes]:
        place, frames = self._places[event.message_id], []
        if place.is_answer and (gap := gap_after(self._answered)):
            # Clients join all of a turn's chunks. This one is part of no message.
            frames.append(self._chunk(place, gap, {"content": gap}))
        self._templates[event.message_id] = template = self._template(place, event.message_id)
        return [*frames, self._token(template, event.text)]

    def _template(self, place: Place, message_id: str) -> bytes:
        """A text chunk with gaps for its text, that text again inside `data`, and its number."""
        event = _chunk_event(place, "", {"content": "", "id": message_id})
        event["metadata"] = self._metadata(place, "messages") | {"event_number": 0}
        return (
            sse(event)
            .replace(b"%", b"%%")
            .replace(b'"content_text":""', b'"content_text":%b', 1)
            .replace(rb"\"content\":\"\"", rb"\"content\":%b", 1)
            .replace(b'"event_number":0', b'"event_number":%d', 1)
        )

    def _reasoning(self, event: ReasoningDelta) -> Iterable[bytes]:
        place = self._places[event.message_id]
        fields = {"content": [{"type": "reasoning", "reasoning": event.text}]}
        chunk = _chunk_event(place, "", fields | {"id": event.message_id})
        if not place.is_answer:
            chunk |= {"type": "thought", "content_text": event.text}
        elif not self._debug:
            return ()  # it often spells out the tool calls to come
        return (self._numbered(chunk, place, "messages"),)

    def _arguments(self, event: ToolArgumentsDelta) -> bytes:
        piece = self._call_chunks[event.message_id].of(event)
        pieces = [{key: value for key, value in piece.items() if value is not None}]
        fields = {"content": "", "id": event.message_id, "tool_call_chunks": pieces}
        return self._chunk(self._places[event.message_id], "", fields)

    def _message_finished(self, event: MessageFinished) -> Iterable[bytes]:
        for by_message in self._places, self._templates, self._call_chunks:
            by_message.pop(event.message_id, None)
        message = from_fields(event.message | {"id": event.message_id})
        text = str(message.text)
        if event.place.voice == "activity" and not self._debug:
            return ()  # a client that reads only finished messages would take it for the answer
        if event.place.is_answer:
            if text:
                self._answered = text
                self._answer_ids.append(event.message_id)
            if not event.cut_short:
                self._after_failed_sub_agent = False
        if self._debug:
            serialized = dumpd(message)
        elif text:
            usage = (
                {"usage_metadata": used} if (used := event.message.get("usage_metadata")) else {}
            )
            serialized = _serialized("AIMessage", {"content": text, "id": event.message_id} | usage)
        else:
            return ()
        return (self._message(text, serialized, event.place, cut_short=event.cut_short),)

    def _tool_finished(self, event: ToolFinished) -> Iterable[bytes]:
        frames = []
        if (sub_agent := self._sub_agents.pop(event.call_id, None)) and event.failed:
            self._after_failed_sub_agent = True
            # Its caller goes on, so this is no `error`, which would end the stream.
            if not event.message["response_metadata"].get(STAND_IN):
                frames.append(
                    self._chunk(sub_agent, "", {"content": ""}, error_code=SUB_AGENT_ERROR)
                )
        if self._debug:
            result = from_fields(event.message)
            frames.append(self._message(str(result.text), dumpd(result), event.place))
        return frames

    def _ending(self, event: RunFinished) -> Iterable[bytes]:
        frames, usage = [], event.usage
        if event.error:
            after = self._after_failed_sub_agent
            data = error_data(event.error, self.run.id, after_sub_agent=after, debug=self._debug)
            if self._debug and event.status == "waiting":
                data["interrupts"] = self._interrupts
            frames.append(sse({"type": "error", "data": data}))
        summary = {
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
            },
            "duration_ms": max(round((event.at - self.run.created_at) * 1000), 0),
            "model_name": self._model,
            "total_events": self._count + len(frames) + 1,
            "run_id": self.run.id,
            "status": event.status,
        }
        if self._withdrawn:
            summary["withdrawn_message_ids"] = self._withdrawn
        return [*frames, sse({"type": "stream_complete", "metadata": summary})]

    def _chunk(self, place: Place, text: str, fields: Json, **more: object) -> bytes:
        return self._numbered(_chunk_event(place, text, fields), place, "messages", **more)

    def _message(self, text: str, serialized: Json, place: Place, **more: object) -> bytes:
        event = _event("langchain_message", text, serialized)
        more |= {"node_name": place.node, "is_sub_agent_response": not place.is_answer}
        return self._numbered(event, place, "updates", **more)

    def _numbered(self, event: Json, place: Place, mode: str, **more: object) -> bytes:
        self._count += 1
        return sse(event | {"metadata": self._metadata(place, mode) | more})

    def _metadata(self, place: Place, mode: str) -> Json:
        metadata = {"event_number": self._count, "stream_mode": mode, "debug": self._debug}
        if source := place.source:
            return metadata | {"sub_agent_name": source.name, "tool_call_id": source.call_id}
        if not place.is_answer:
            return metadata | {"sub_agent_name": place.node}
        return metadata


def _chunk_event(place: Place, text: str, fields: Json) -> Json:
    kind = "langchain_message_chunk" if place.is_answer else "sub_agent_chunk"
    return _event(kind, text, _serialized("AIMessageChunk", fields))


def _serialized(message_class: str, fields: Json) -> Json:
    """What `dumpd` makes, without its cost or its empty lists of tool calls."""
    path = ["langchain", "schema", "messages", message_class]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": fields}


def _event(kind: str, text: str, serialized: Json) -> Json:
    return {
        "type": kind,
        "message_class": serialized["id"][-1],
        "content_text": text,
        "data": dumps(serialized).decode(),
    }
