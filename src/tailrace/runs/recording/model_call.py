"""Turns one assistant message, however it arrives, into events."""

import time
from collections.abc import Callable
from threading import get_ident

from langchain_core.messages import AIMessage, AIMessageChunk

from tailrace.agents.forecast import CallSite
from tailrace.events import (
    Event,
    MessageFinished,
    MessageStarted,
    ModelCalled,
    Place,
    ReasoningDelta,
    TextDelta,
    ToolArgumentsDelta,
)
from tailrace.jsontext import dumps, plain, well_formed
from tailrace.models.lane import MarkedCall
from tailrace.models.lane.dialects import Kind
from tailrace.threads.messages import reasoning_of, usage_of


class ModelCall:
    """Hears deltas from the fast lane and chunks from callbacks, and logs each piece once.

    Without `emit`, the call's text is not shown, and only its signs of life are followed.
    `admit` is asked for the call's place, and with that its voice, when it first speaks.
    """

    def __init__(
        self,
        emit: Callable[[Event], None] | None,
        place: Place,
        *,
        span_id: str | None = None,
        tags: tuple[str, ...] = (),
        model: str = "",
        site: CallSite | None = None,
        admit: "Callable[[ModelCall], Place] | None" = None,
    ) -> None:
        self.place = place
        self.model = model
        self.site = site  # None unless it may be the answer
        self.started_at = time.time()
        self.message_id = f"lc_run--{span_id}"
        self.spoke = False
        self.text_deltas: list[TextDelta] = []
        self.thread = get_ident()
        self.abandoned = False
        self.mark: MarkedCall | None = None
        self._took_lane = False
        self.active = True  # set by every sign of life, and cleared by whoever times silence
        self.quiet_since = 0.0
        self._emit = emit
        self._admit = admit
        self._span_id = span_id
        self._tags = tags
        self._heard = {"text": 0, "reasoning": 0, "arguments": 0}  # and not yet seen in a chunk
        self._said: set[str] = set()
        self._calls: dict[object, tuple[str, str]] = {}  # id and name, by the provider's index
        self._call = "", ""
        self._calls_with_arguments: set[str] = set()

    def account(self, message: AIMessage | None) -> ModelCalled:
        """The record of this call, which ended with `message` or without one."""
        mark = self.mark or MarkedCall("not_streamed")
        return ModelCalled(
            time.time(),
            self.started_at,
            self.place,
            self.model,
            usage_of(message),
            "taken" if self._took_lane else mark.lane,
            mark.cause,
        )

    @property
    def was_shown(self) -> bool:
        """Whether readers may have a part of the answer from it, so that it cannot be retried."""
        return bool(self._said - {"reasoning"})

    def hear(self, kind: Kind, text: str) -> None:
        self.active = self._took_lane = True
        if kind == "arguments" and not self._call[0]:
            return  # of a tool that the provider runs itself
        self._heard[kind] += len(text)
        if kind == "text" and self.text_deltas and self._emit:  # nearly every token
            delta = TextDelta(self.message_id, text)
            self.text_deltas.append(delta)
            self._emit(delta)
        else:
            self._say(kind, text)

    def take_chunk(self, chunk: AIMessageChunk) -> None:
        self.active = True
        if chunk.id and not self.spoke:
            self.message_id = chunk.id
        self._say_unheard("reasoning", reasoning_of(chunk))
        self._say_unheard("text", str(chunk.text))
        if not chunk.tool_call_chunks and chunk.content:
            self._call = "", ""
        for piece in chunk.tool_call_chunks:
            index = piece["index"] if piece["index"] is not None else piece["id"]
            opens = piece["id"] and self._calls.get(index, ("",))[0] != piece["id"]
            if opens:
                self._calls[index] = piece["id"] or "", well_formed(piece["name"] or "")
            self._call = self._calls.get(index, self._call)
            if opens and not piece["args"]:
                self._say("arguments", "")
            self._say_unheard("arguments", piece["args"] or "")

    def finish(self, message: AIMessage) -> None:
        """Whatever did not stream is said now, whole."""
        if self._emit is None:
            return
        if not self.spoke:
            self.message_id = message.id or self.message_id
        if "reasoning" not in self._said:
            self._say_unheard("reasoning", reasoning_of(message))
        if "text" not in self._said:
            self._say_unheard("text", str(message.text))
        for call in message.tool_calls:
            if call["id"] not in self._calls_with_arguments:
                self._call = call["id"] or "", call["name"]
                self._say("arguments", dumps(plain(call["args"])).decode())
        self._open(self._emit)
        self._emit(MessageFinished(time.time(), self.message_id, self.place, plain(message)))

    def _say_unheard(self, kind: Kind, text: str) -> None:
        repeated = min(self._heard[kind], len(text))
        self._heard[kind] -= repeated
        if repeated < len(text):
            self._say(kind, well_formed(text[repeated:]))

    def _say(self, kind: Kind, text: str) -> None:
        if (emit := self._emit) is None:
            return
        if kind not in self._said:
            self._said.add(kind)
            self._open(emit)
        if kind == "text":
            delta = TextDelta(self.message_id, text)
            self.text_deltas.append(delta)
            emit(delta)
        elif kind == "reasoning":
            emit(ReasoningDelta(self.message_id, text))
        elif self._call[0]:
            emit(ToolArgumentsDelta(self.message_id, *self._call, text))
            if text:
                self._calls_with_arguments.add(self._call[0])

    def _open(self, emit: Callable[[Event], None]) -> None:
        # Not before there is something to say, so that a call can be retried unseen.
        if not self.spoke:
            self.spoke = True
            if self._admit:
                self.place = self._admit(self)
            emit(
                MessageStarted(time.time(), self.message_id, self.place, self._span_id, self._tags)
            )
