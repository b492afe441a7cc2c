"""Watches any graph through its callbacks and updates, and writes the run's log."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from threading import get_ident
from typing import Any, TypeVar
from uuid import UUID, uuid4

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Interrupt

from tailrace.events import (
    ApprovalRequested,
    Event,
    ModelCalled,
    Namespace,
    Place,
    Source,
    StepFinished,
    ToolFinished,
    ToolStarted,
)
from tailrace.jsontext import Json, plain
from tailrace.models.lane import LaneHandler
from tailrace.runs.closing import cut_short
from tailrace.runs.log import Log
from tailrace.runs.messages import usage_of, written_by
from tailrace.runs.model_call import ModelCall

T = TypeVar("T")


class Recorder(LaneHandler):
    """A tool's result is logged from its node's update: middleware may change it until then."""

    run_inline = True

    def __init__(self, log: Log) -> None:
        self.messages: dict[str | None, BaseMessage] = {}  # this run's, by id
        self.results: dict[str, ToolMessage] = {}  # of tools that have returned, by call id
        self.paused = False
        self._log: Log | None = log
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._seen: set[str | None] = set()
        self._model_calls: dict[UUID, ModelCall] = {}
        self._asked: dict[str, ToolCall] = {}
        self._started: dict[str, Place] = {}
        self._sources: dict[UUID | None, tuple[Source, Namespace]] = {}  # of spans inside a tool
        self._sub_agents: dict[Namespace, Source] = {}

    def emit(self, event: Event) -> None:
        if get_ident() != self._loop_thread:
            self._loop.call_soon_threadsafe(self.emit, event)
        elif self._log:
            self._log.append(event)

    def close(self) -> None:
        """A sync node cannot be cancelled, and may report long after its run has ended."""
        self._log = None

    def silence(self, now: float) -> float:
        """For how long the quietest model call has given no sign of life."""
        calls = [*self._model_calls.values()]
        for call in calls:
            if call.active:
                call.active, call.quiet_since = False, now
        return max((now - call.quiet_since for call in calls), default=0)

    def recall(self, messages: Iterable[BaseMessage]) -> None:
        """Take messages as history: a node that returns them again says nothing new."""
        for message in messages:
            self._seen.add(message.id)
            if isinstance(message, ToolMessage):
                self._asked.pop(message.tool_call_id, None)
            elif isinstance(message, AIMessage):
                self._asked.update((call["id"] or "", call) for call in message.tool_calls)

    def announce(self, messages: Iterable[BaseMessage], place: Place) -> None:
        """Log the messages that have not been logged yet."""
        for message in messages:
            message.id = message.id or str(uuid4())
            if message.id in self._seen:
                if message.id in self.messages:
                    self.messages[message.id] = message
                continue
            if isinstance(message, AIMessage):
                ModelCall(self.emit, place).finish(message)
            elif isinstance(message, ToolMessage):
                self._finish_tool(message, place)
            self._keep(message)

    def take_update(self, namespace: Namespace, updates: Json) -> None:
        for node, update in updates.items():
            if node == "__interrupt__":
                self._pause(update)
            elif node != "__metadata__":
                place = Place(node, namespace, self._sub_agents.get(namespace))
                self.announce(written_by(update), place)
                self.emit(StepFinished(time.time(), place))

    def listener(self, run_id: UUID) -> ModelCall | None:
        return self._model_calls.get(run_id)

    def on_chat_model_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        tags, metadata = span.get("tags") or (), span.get("metadata") or {}
        self._model_calls[run_id] = ModelCall(
            None if TAG_NOSTREAM in tags else self.emit,
            self._place(span),
            span_id=str(run_id),
            tags=tuple(tag for tag in tags if not tag.startswith("seq:step:")),
            model=f"{metadata.get('ls_provider')}:{metadata.get('ls_model_name')}",
        )

    def on_llm_new_token(self, *_: Any, run_id: UUID, **details: Any) -> None:
        chunk = getattr(details.get("chunk"), "message", None)
        if isinstance(chunk, AIMessageChunk) and (call := self._model_calls.get(run_id)):
            call.take_chunk(chunk)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := self._model_calls.pop(run_id, None):
            message = getattr(response.generations[0][0], "message", None)
            if isinstance(message, AIMessage):
                call.finish(message)
                if call.spoke:
                    self._keep(message)
            self._account(call, message)

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if call := self._model_calls.pop(run_id, None):
            if call.spoke:
                self._cut_short(call)
            self._account(call, None)

    def on_tool_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        call = self._asked.get(span.get("tool_call_id") or "")
        if call is None:
            self.on_chain_start(run_id=run_id, **span)
            return
        place = self._place(span)
        self._start_tool(call, place)
        self._sources[run_id] = Source(call["name"], call["id"] or ""), place.namespace

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._sources.pop(run_id, None)
        if isinstance(output, ToolMessage):
            self.results[output.tool_call_id] = output

    def on_chain_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        if inherited := self._sources.get(span.get("parent_run_id")):
            self._sources[run_id] = inherited
            source, callers_namespace = inherited
            if (namespace := self._place(span).namespace) != callers_namespace:
                self._sub_agents[namespace] = source

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._sources.pop(run_id, None)

    on_chain_error = on_tool_error = on_chain_end

    # A handler that has these two makes a model stream even when it is only invoked.

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def _place(self, span: Json) -> Place:
        metadata = span.get("metadata") or {}
        *namespace, _ = metadata.get("langgraph_checkpoint_ns", "").split("|")
        source, _ = self._sources.get(span.get("parent_run_id"), (None, ()))
        return Place(metadata.get("langgraph_node", ""), tuple(namespace), source)

    def _keep(self, message: BaseMessage) -> None:
        self.messages[message.id] = message
        self.recall([message])

    def _account(self, call: ModelCall, message: BaseMessage | None) -> None:
        usage = usage_of(message)
        self.emit(ModelCalled(time.time(), call.started_at, call.place, call.model, usage))

    def _cut_short(self, call: ModelCall) -> None:
        if get_ident() != self._loop_thread:
            self._loop.call_soon_threadsafe(self._cut_short, call)
        elif self._log:
            self.emit(cut_short(self._log.events, call.message_id, call.place))

    def _start_tool(self, call: ToolCall, place: Place) -> None:
        call_id = call["id"] or ""
        if call_id not in self._started:
            self._started[call_id] = place
            self.emit(ToolStarted(time.time(), call_id, place, call["name"], plain(call["args"])))

    def _finish_tool(self, result: ToolMessage, place: Place) -> None:
        if call := self._asked.get(result.tool_call_id):
            self._start_tool(call, place)
            place = self._started.pop(result.tool_call_id)
            self.results.pop(result.tool_call_id, None)
            self.emit(
                ToolFinished(time.time(), result.tool_call_id, place, call["name"], plain(result))
            )

    def _pause(self, interrupts: Iterable[Interrupt]) -> None:
        self.paused = True
        for interrupt in interrupts:
            # A subgraph's interrupt is reported again by each graph around it.
            if interrupt.id not in self._seen:
                self._seen.add(interrupt.id)
                self.emit(ApprovalRequested(time.time(), interrupt.id, plain(interrupt.value)))
