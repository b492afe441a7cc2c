"""Watches any graph through its callbacks and updates, and writes the run's log."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from threading import get_ident
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolCall,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.outputs import LLMResult
from langgraph.constants import START, TAG_NOSTREAM
from langgraph.types import Command, Interrupt

from tailrace.agents.forecast import Forecaster
from tailrace.events import (
    Event,
    InterruptRaised,
    ModelCalled,
    Namespace,
    Place,
    Source,
    StepFinished,
    ToolFinished,
    ToolStarted,
)
from tailrace.jsontext import Json, plain
from tailrace.models import lane
from tailrace.runs.log import Log, cut_short
from tailrace.runs.recording.delegation import Delegation, Delegations
from tailrace.runs.recording.model_call import ModelCall
from tailrace.threads.edits import Edit
from tailrace.threads.messages import Writes, calls_sent_in, usage_of
from tailrace.threads.unwritten import Unwritten


class Recorder(lane.LaneHandler):
    """A tool's result is logged from its node's update: middleware may change it until then."""

    run_inline = True

    def __init__(self, log: Log) -> None:
        self.messages: dict[str | None, BaseMessage] = {}  # this run's, by their ids in the log
        self.results: dict[str, ToolMessage] = {}  # of tools that have returned, by call id
        self.paused = False
        self.forecaster = Forecaster()
        self.edits: dict[str | None, Edit] = {}  # of the user's messages, by id
        self._log: Log | None = log
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._seen: set[str | None] = set()
        self._model_calls: dict[UUID, ModelCall] = {}
        self._asked: dict[str, ToolCall] = {}
        self._started: dict[str, Place] = {}
        self._delegations = Delegations()
        self._writes = Writes()
        self._logged_as: dict[str, str | None] = {}  # ids in the log, by those in the state
        self._unwritten = Unwritten()
        self._of_sub_agents: set[str | None] = set()
        self._known_graphs: set[Namespace] = set()
        self._by_hand: dict[UUID, ToolCall] = {}  # calls that a node gave only their arguments
        self._abandoned = False
        self._shown_failures: set[UUID] = set()
        self._from_threads: deque[Event] = deque()
        self._is_woken = False

    def emit(self, event: Event) -> None:
        """Log an event, from any thread. Events keep the order in which they were emitted."""
        if get_ident() != self._loop_thread:
            self._from_threads.append(event)
            if not self._is_woken:
                self._is_woken = True
                self._loop.call_soon_threadsafe(self._log_from_threads)
            return
        if self._from_threads:
            self._log_from_threads()
        if self._log:
            self._log.append(event)

    def close(self) -> None:
        """A sync node cannot be cancelled, and may report long after its run has ended."""
        self._log_from_threads()
        self._log = None
        self._unwritten = Unwritten()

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
        repeats_state = False
        for message in messages:
            id = message.id = message.id or str(uuid4())
            if place.source is None and id in self._of_sub_agents:
                self._pass_on(message, place)
            elif id in self._seen:
                repeats_state = True
                if id in self._logged_as or id in self.messages:
                    self._take_as_written(message, self._logged_as.get(id, id))
            elif repeats_state and (earlier := self._writes.source_of(message, self.messages)):
                self._take_as_written(message, earlier.id)
            elif echoed := self._unwritten.echoed_by(message, place.source):
                self._take_as_written(message, echoed.id)
            else:
                self._say(message, place)

    def take_update(self, namespace: Namespace, updates: Json) -> None:
        around = self._delegations.around_graph(namespace)
        for node, update in updates.items():
            if node == "__interrupt__":
                self._pause(update)
            elif node != "__metadata__" and not (around and around.hidden):
                place = Place(node, namespace, around and around.source)
                self.announce(self._writes.messages_in(update), place)
                self.messages.update((aside.id, aside) for aside in self._unwritten.asides(place))
                self.emit(StepFinished(time.time(), place))

    def was_shown(self, call_id: UUID) -> bool:
        return call_id in self._shown_failures

    def on_chat_model_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        self._halt_if_abandoned()
        tags, metadata = span.get("tags") or (), span.get("metadata") or {}
        call = self._model_calls[run_id] = ModelCall(
            None if self._hides(span) else self.emit,
            self._delegations.place(span),
            span_id=str(run_id),
            tags=tuple(tag for tag in tags if not tag.startswith("seq:step:")),
            model=f"{metadata.get('ls_provider')}:{metadata.get('ls_model_name')}",
        )
        call.mark = lane.claim(call)

    def on_llm_new_token(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._halt_if_abandoned()
        chunk = getattr(details.get("chunk"), "message", None)
        if isinstance(chunk, AIMessageChunk) and (call := self._model_calls.get(run_id)):
            call.take_chunk(chunk)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := self._model_calls.pop(run_id, None):
            message = getattr(response.generations[0][0], "message", None)
            message = message and message_chunk_to_message(message)
            if isinstance(message, AIMessage):
                call.finish(message)
                if call.spoke:
                    self._keep(message, call.place)
                    self._unwritten.add(message, call.place)
            self._account(call, message)

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if call := self._model_calls.pop(run_id, None):
            if call.spoke:
                self._shown_failures.add(run_id)
                self.emit(cut_short(call.text_deltas, call.message_id, call.place))
            self._account(call, None)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **span: Any) -> None:
        self._halt_if_abandoned()
        name, around = (serialized or {}).get("name") or "", self._delegations.around(span)
        place, call = self._delegations.place(span), self._call_for(name, span)
        if call and not (around and around.hidden):
            self._start_tool(call, place)
            source = Source(call["name"], call["id"] or "")
            if not span.get("tool_call_id"):
                self._by_hand[run_id] = call
        else:
            source = place.source or Source(name, span.get("tool_call_id") or str(run_id))
        self._delegations.enter_tool(run_id, Delegation(source, place.namespace, self._hides(span)))

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        tool = self._delegations.leave(run_id)
        if (call := self._by_hand.pop(run_id, None)) and isinstance(output, str):
            output = ToolMessage(output, tool_call_id=call["id"], name=call["name"])
        update = output.update if isinstance(output, Command) else {"messages": output}
        if tool and not tool.hidden and isinstance(output, Command | ToolMessage):
            results = (m for m in Writes().messages_in(update) if isinstance(m, ToolMessage))
            self.results.update((result.tool_call_id, result) for result in results)

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **span: Any) -> None:
        self._halt_if_abandoned()
        self._delegations.enter(run_id, span)
        if (span.get("metadata") or {}).get("langgraph_node", START) != START:
            self._learn_from(inputs, self._delegations.place(span))

    def on_retriever_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        self._delegations.enter(run_id, span)

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._delegations.leave(run_id)

    def on_chain_error(self, *_: Any, run_id: UUID, **span: Any) -> None:
        self._delegations.leave(run_id)
        if span.get("parent_run_id") is None:
            self._abandoned = True
            for call in [*self._model_calls.values()]:
                call.abandoned = call.thread != self._loop_thread

    on_tool_error = on_retriever_end = on_retriever_error = on_chain_end

    def _learn_from(self, state: object, place: Place) -> None:
        """A node's input shows what the transcript cannot.

        That is a sub-agent's past when it goes on after a pause, and the ids that the root graph
        gave to messages that came as dicts. A later node's state may be ahead of the updates.
        """
        if place.source:
            self._asked.update((call["id"] or "", call) for call in calls_sent_in(state))
        if place.namespace not in self._known_graphs and (place.source or not place.namespace):
            self._known_graphs.add(place.namespace)
            self.recall(self._writes.held_by(state))

    def _halt_if_abandoned(self) -> None:
        """A thread cannot be cancelled, so it is stopped here. LangChain lets this error pass."""
        if self._abandoned and get_ident() != self._loop_thread:
            raise asyncio.CancelledError

    def _hides(self, span: Json) -> bool:
        around = self._delegations.around(span)
        return TAG_NOSTREAM in (span.get("tags") or ()) or bool(around and around.hidden)

    def _call_for(self, name: str, span: Json) -> ToolCall | None:
        """A node that runs tools by itself may give them only their arguments."""
        if call_id := span.get("tool_call_id"):
            return self._asked.get(call_id)
        waiting = (call for id, call in [*self._asked.items()] if id not in self._started)
        asked = name, span.get("inputs")
        return next((call for call in waiting if (call["name"], call["args"]) == asked), None)

    def _say(self, message: BaseMessage, place: Place) -> None:
        if isinstance(message, AIMessage):
            ModelCall(self.emit, place).finish(message)
        elif isinstance(message, ToolMessage):
            self._finish_tool(message, place)
        self._keep(message, place)

    def _keep(self, message: BaseMessage, place: Place) -> None:
        self.messages[message.id] = message
        self.recall([message])
        if place.source:
            self._of_sub_agents.add(message.id)

    def _pass_on(self, message: BaseMessage, place: Place) -> None:
        """A sub-agent's message has been put in the main conversation, which has not heard it."""
        self._of_sub_agents.remove(message.id)
        self._say(again := message.model_copy(update={"id": str(uuid4())}), place)
        self._take_as_written(message, again.id)

    def _take_as_written(self, message: BaseMessage, logged_as: str | None) -> None:
        """The transcript gets a message as the state has it, with any later edit."""
        self.messages[logged_as] = message
        self._logged_as[message.id or ""] = logged_as
        self._seen.add(message.id)
        self._unwritten.remove(logged_as)

    def _account(self, call: ModelCall, message: BaseMessage | None) -> None:
        self.emit(
            ModelCalled(
                time.time(),
                call.started_at,
                call.place,
                call.model,
                usage_of(message),
                call.lane,
                call.mark.cause if call.mark else "",
            )
        )

    def _log_from_threads(self) -> None:
        self._is_woken = False
        while self._from_threads:
            event = self._from_threads.popleft()
            if self._log:
                self._log.append(event)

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
                self.emit(InterruptRaised(time.time(), interrupt.id, plain(interrupt.value)))
