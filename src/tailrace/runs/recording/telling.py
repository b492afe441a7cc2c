"""Tells chat readers the answer, one message at a time, and remembers what they were told."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from msgspec.structs import replace

from tailrace.events import Event, Place, ToolFinished, ToolStarted
from tailrace.jsontext import plain, well_formed
from tailrace.runs.recording.model_call import ModelCall
from tailrace.runs.recording.past import Past

Key = str | None  # names a message through a run, though its id in the state may change


@dataclass(eq=False)
class Told:
    """An assistant message that readers have been given as a part of the answer."""

    log_id: str
    key: Key
    place: Place
    text: str  # as it was told: a node may edit the message in place
    message: AIMessage | None  # as the graph last had it. None if it was cut short
    is_written: bool = False  # it is in a graph's state
    is_in_root: bool = False
    is_dropped: bool = False  # the graph has replaced it or removed it, or its node did not keep it

    def says(self, message: AIMessage) -> bool:
        if self.message is None or self.text != text_of(message):
            return False
        return call_ids(self.message) == call_ids(message)


class Telling:
    """Most wires have one voice, so a model call that streams has the floor until it ends.

    Whole messages wait in a queue, until `flush` is called and the floor is free.
    """

    def __init__(self, emit: Callable[[Event], None], past: Past) -> None:
        self.emit = emit
        self.told: list[Told] = []
        self.by_key: dict[Key, Told] = {}
        self.results: dict[Key, ToolMessage] = {}  # those that have been told
        self.open_calls: dict[str | None, ToolCall] = {}  # told, and as yet without a result
        self.queue: dict[Key, tuple[BaseMessage, Place]] = {}
        self.speaker: ModelCall | None = None
        self._past = past
        self._is_due = False

    def give_floor(self, call: ModelCall) -> bool:
        if self.speaker:
            return False
        self.flush()
        self.speaker = call
        return True

    def take_floor_back(self, message: AIMessage | None) -> None:
        assert self.speaker
        call, self.speaker = self.speaker, None
        self._add(call.message_id, message.id if message else call.message_id, call.place, message)
        if self._is_due:
            self.flush()

    def flush(self) -> None:
        self._is_due = self.speaker is not None
        while self.queue and not self._is_due:
            key = next(iter(self.queue))
            message, place = self.queue.pop(key)
            if isinstance(message, ToolMessage):
                self.tell_result(key, message, place)
            elif isinstance(message, AIMessage):
                told = self.tell(key, message, place)
                told.is_written, told.is_in_root = True, not place.namespace

    def tell(self, key: Key, message: AIMessage, place: Place) -> Told:
        """Tell a message whole. It may replace one, whose id and calls the readers have."""
        shown, replaced = message, self.by_key.get(key)
        if replaced or key in self._past.messages or not message.id:
            known = [*self.open_calls, *(call_ids(replaced.message) if replaced else ())]
            calls = [call for call in message.tool_calls if call["id"] not in known]
            shown = message.model_copy(update={"id": str(uuid4()), "tool_calls": calls})
        place = replace(place, voice="retold")
        ModelCall(self.emit, place).finish(shown)
        return self._add(shown.id or "", key, place, message, shown.tool_calls)

    def tell_result(self, key: Key, result: ToolMessage, place: Place) -> None:
        if call := self.open_calls.get(result.tool_call_id):
            about = time.time(), result.tool_call_id, replace(place, voice="retold"), call["name"]
            self.emit(ToolStarted(*about, plain(call["args"])))
            self.emit(ToolFinished(*about, plain(result)))
            self.add_result(key, result)

    def add_result(self, key: Key, result: ToolMessage) -> None:
        self.results[key] = result
        self.open_calls.pop(result.tool_call_id, None)

    def _add(
        self,
        log_id: str,
        key: Key,
        place: Place,
        message: AIMessage | None,
        calls: list[ToolCall] | None = None,
    ) -> Told:
        told = self.by_key[key] = Told(log_id, key, place, text_of(message), message)
        self.told.append(told)
        if message:
            new_calls = message.tool_calls if calls is None else calls
            self.open_calls.update((call["id"], call) for call in new_calls)
        return told


def text_of(message: BaseMessage | None) -> str:
    return well_formed(message.text.strip()) if message else ""


def call_ids(message: AIMessage | None) -> list[str | None]:
    return [call["id"] for call in message.tool_calls] if message else []
