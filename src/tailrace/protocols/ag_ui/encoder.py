"""A run's log as AG-UI events. An optional field is left out, never null: the client checks."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tailrace.events import (
    AnswerRevised,
    Custom,
    Detail,
    Event,
    InterruptRaised,
    MessageFinished,
    MessageStarted,
    Place,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    ToolArgumentsDelta,
    ToolFinished,
    ToolStarted,
)
from tailrace.http.encoder import sse
from tailrace.interrupts import Interrupt, InterruptKind
from tailrace.jsontext import Json
from tailrace.protocols.resent.chat import as_text
from tailrace.protocols.resent.parts import Part, PartEncoder, Words, activity_in, token_counts
from tailrace.records import Run

NAME = "ag-ui"
VERSION = "1.0"
APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}
EDITABLE_SCHEMA = APPROVAL_SCHEMA | {
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}}
}


class AgUiEncoder(PartEncoder):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._ids = {"threadId": run.thread_id, "runId": self.view.get("run_id") or run.id}
        # A client from before 1.0 knows no sub-agents, and reads `cancelled` as success.
        self._legacy: bool = self.view.get("legacy", False)
        self._client_has: dict[str, int] = dict(self.view.get("has", {}))  # characters, by part
        self._started = False
        self._speakers: dict[str, Json] = {}  # for each message shown, what names its sub-agent
        self._open_calls: dict[str, list[str]] = {}  # by message
        self._callers: dict[str, Json] = {}  # for each tool that runs, what names its sub-agent
        self._sub_agents: set[str] = set()
        self._plain_answers: list[str] = []  # the ids of those that have text, and no calls
        self._state: Json | None = None
        self._interrupts: list[Interrupt] = []

    def frames(self, event: Event) -> Iterable[bytes]:
        if not self._started:
            self._started = True
            started = {"type": "RUN_STARTED", **self._ids, "protocolVersion": VERSION}
            return [sse(started), *self.frames(event)]
        if self._client_has and isinstance(event, TextDelta | ReasoningDelta):
            if event.message_id not in self._speakers:
                return ()
            event = self._less_what_client_has(event)
            return super().frames(event) if event.text else ()
        return super().frames(event)

    def part(self, first: Words) -> Part | None:
        if (speaker := self._speakers.get(first.message_id)) is None:
            return None

        def event(kind: str, **fields: str) -> Json:
            return {"type": kind, "messageId": _part_id(first), **fields, **speaker}

        if type(first) is TextDelta:
            start = event("TEXT_MESSAGE_START", role="assistant")
            return Part([start], event("TEXT_MESSAGE_CONTENT"), [event("TEXT_MESSAGE_END")])
        return Part(
            [event("REASONING_START"), event("REASONING_MESSAGE_START", role="reasoning")],
            event("REASONING_MESSAGE_CONTENT"),
            [event("REASONING_MESSAGE_END"), event("REASONING_END")],
        )

    def chunks(self, event: Event) -> Iterator[Json]:
        match event:
            case MessageStarted() if self._shows(event.place):
                self._speakers[event.message_id] = _speaker(event.place)
                yield from self._enter(event.place)
            case ToolArgumentsDelta() if event.message_id in self._speakers:
                yield from self._arguments(event)
            case MessageFinished():
                yield from self._end_message(event)
            case AnswerRevised() if not self._legacy:
                # A snapshot takes the place of the client's message that has its id.
                for id in self._plain_answers:
                    if id not in event.message_ids:
                        yield _activity(id, "withdrawn", {})
            case ToolStarted() if self._shows(event.place):
                self._callers[event.call_id] = _speaker(event.place)
                yield from self._enter(event.place)
            case ToolFinished() if self._shows(event.place):
                yield from self._result(event)
            case Detail(kind="values", namespace=(), data=dict() as values):
                yield from self._new_state(values)
            case Custom():
                yield _custom(event.data)
            case InterruptRaised():
                self._interrupts.append(event.interrupt)
            case RunFinished():
                # One that a node started by itself has no tool result to end it.
                for call_id in sorted(self._sub_agents):
                    yield {"type": "SUBAGENT_FINISHED", "subagentRunId": call_id}
                yield self._last(event)

    def _less_what_client_has(self, words: Words) -> Words:
        has = self._client_has.pop(part := _part_id(words), 0)
        if has > len(words.text):
            self._client_has[part] = has - len(words.text)
        return replace(words, text=words.text[has:])

    def _shows(self, place: Place) -> bool:
        if place.source:
            return place.voice == "answer" and not self._legacy
        return place.is_answer

    def _end_message(self, event: MessageFinished) -> Iterator[Json]:
        self._speakers.pop(event.message_id, None)
        calls = self._open_calls.pop(event.message_id, ())
        for call_id in calls:
            yield {"type": "TOOL_CALL_END", "toolCallId": call_id} | _speaker(event.place)
        if event.place.is_answer and event.message["content"] and not calls:
            self._plain_answers.append(event.message_id)
        elif not self._legacy and (activity := activity_in(event)):
            yield _activity(f"{event.message_id}-activity", "step", activity)

    def _enter(self, place: Place) -> Iterator[Json]:
        if (source := place.source) and source.call_id not in self._sub_agents:
            self._sub_agents.add(source.call_id)
            started = {"name": source.name}
            if source.call_id in self._callers:
                started["parentToolCallId"] = source.call_id
            if outer := self._callers.get(source.call_id):
                started["parentSubagentRunId"] = outer["subagentRunId"]
            yield {"type": "SUBAGENT_STARTED"} | _speaker(place) | started

    def _arguments(self, event: ToolArgumentsDelta) -> Iterator[Json]:
        calls = self._open_calls.setdefault(event.message_id, [])
        call = {"toolCallId": event.call_id} | self._speakers[event.message_id]
        if event.call_id not in calls:
            calls.append(event.call_id)
            names = {"toolCallName": event.name, "parentMessageId": event.message_id}
            yield {"type": "TOOL_CALL_START"} | call | names
        if event.text:
            yield {"type": "TOOL_CALL_ARGS", **call, "delta": event.text}

    def _result(self, event: ToolFinished) -> Iterator[Json]:
        content = as_text(event.message["content"])
        if event.call_id in self._sub_agents:
            self._sub_agents.remove(event.call_id)
            inner = {"subagentRunId": event.call_id}
            if event.failed and not event.paused:
                yield {"type": "SUBAGENT_ERROR", **inner, "message": content}
            else:
                outcome = {"type": "suspended" if event.paused else "success"}
                yield {"type": "SUBAGENT_FINISHED", **inner, "outcome": outcome}
        # The browser has the results of its own tools, under ids of its own.
        if not event.paused and event.name not in self.client_tools:
            ids = {"messageId": event.message["id"], "toolCallId": event.call_id}
            result = {"type": "TOOL_CALL_RESULT", **ids, "content": content, "role": "tool"}
            yield result | _speaker(event.place)

    def _new_state(self, values: Json) -> Iterator[Json]:
        state = {key: values[key] for key in self.view.get("state_keys", ()) if key in values}
        if state != self._state:
            self._state = state
            yield {"type": "STATE_SNAPSHOT", "snapshot": state}

    def _last(self, event: RunFinished) -> Json:
        usage = token_counts(event.usage)
        outcome: Json = {"type": "success"}
        if event.status == "waiting" and self._interrupts:
            outcome = self._waiting_outcome()
        elif event.status == "stopped" and not self._legacy:
            outcome = {"type": "cancelled"}
        elif error := event.error:
            failure = {"message": error.message, "code": error.code}
            return {"type": "RUN_ERROR", **failure, "usage": [usage]}
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "usage": [usage]}

    def _waiting_outcome(self) -> Json:
        """A call of the browser's own tool is no interrupt: it is answered with a tool message."""
        shown = [each for each in self._interrupts if each.kind is not InterruptKind.CLIENT_TOOL]
        if shown:
            return {"type": "interrupt", "interrupts": [q for each in shown for q in _asked(each)]}
        if self._legacy:
            return {"type": "success"}
        pending = [call.call_id for each in self._interrupts for call in each.calls.values()]
        return {"type": "success", "pendingToolCallIds": pending}


def _part_id(words: Words) -> str:
    return words.message_id if type(words) is TextDelta else f"{words.message_id}-reasoning"


def _speaker(place: Place) -> Json:
    return {"subagentRunId": place.source.call_id} if place.source else {}


def _custom(data: object) -> Json:
    if isinstance(data, dict) and data.keys() == {"name", "value"}:
        return {"type": "CUSTOM", "name": str(data["name"]), "value": data["value"]}
    return {"type": "CUSTOM", "name": "custom", "value": data}


def _activity(message_id: str, kind: str, content: Json) -> Json:
    about = {"messageId": message_id, "activityType": kind}
    return {"type": "ACTIVITY_SNAPSHOT", **about, "content": content}


def _asked(interrupt: Interrupt) -> Iterator[Json]:
    """One of AG-UI's interrupts for a question, and one for each call that needs approval."""
    metadata = {"value": interrupt.value}
    if not interrupt.calls:
        message = {"message": interrupt.value} if isinstance(interrupt.value, str) else {}
        yield {"id": interrupt.id, "metadata": metadata, "reason": "input_required"} | message
    editable = {review.call_id for review in interrupt.reviews if "edit" in review.allowed}
    for id, call in interrupt.calls.items():
        yield {
            "id": id,
            "metadata": metadata,
            "reason": "tool_call",
            "message": f"Allow the agent to call {call.tool}?",
            "toolCallId": call.call_id,
            "responseSchema": EDITABLE_SCHEMA if call.call_id in editable else APPROVAL_SCHEMA,
        }
