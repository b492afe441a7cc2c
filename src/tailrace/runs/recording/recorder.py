"""Watches any graph through its callbacks and updates, and writes the run's log."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Sequence
from threading import get_ident
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.outputs import LLMResult
from langgraph.constants import START, TAG_NOSTREAM
from langgraph.types import Command, Interrupt
from msgspec.structs import replace

from tailrace.events import (
    Event,
    InterruptRaised,
    Namespace,
    Place,
    Source,
    StepFinished,
    ToolFinished,
    ToolStarted,
    Voice,
)
from tailrace.interrupts.reviews import call_ids_for
from tailrace.jsontext import Json, plain
from tailrace.models import lane
from tailrace.runs import garbage
from tailrace.runs.log import Log, cut_short
from tailrace.runs.recording.accountant import Accountant, model_of
from tailrace.runs.recording.answer import Answer, Keyed
from tailrace.runs.recording.delegation import Delegation, Delegations
from tailrace.runs.recording.model_call import ModelCall
from tailrace.threads.edits import Edit, is_block
from tailrace.threads.messages import Writes, calls_sent_in
from tailrace.threads.unwritten import Unwritten

_HIDING_TAGS = frozenset({TAG_NOSTREAM, "langsmith:nostream"})
_EMIT_KEYS = ("emit-messages", "copilotkit:emit-messages")  # of a call's metadata
_STRUCTURED = "structured_response"
_UNFINISHED = object()


class Recorder(lane.LaneHandler):
    """A tool's result is logged from its node's update: middleware may change it until then."""

    run_inline = True

    def __init__(self, log: Log) -> None:
        self.answer = Answer(self.emit)
        self.results: dict[str, ToolMessage] = {}  # of tools that have returned, by call id
        self.paused = False
        self._log: Log | None = log
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._seen: set[str | None] = set()
        self._model_calls: dict[UUID, ModelCall] = {}
        self._asked: dict[str, ToolCall] = {}
        self._started: dict[str, Place] = {}
        self._delegations = Delegations()
        self._writes = Writes()
        self._logged: set[str | None] = set()  # ids
        self._logged_as: dict[str | None, str | None] = {}  # those ids, by the ones in the state
        self._unwritten = Unwritten()
        self._of_sub_agents: set[str | None] = set()
        self._known_graphs: set[Namespace] = set()
        self._by_hand: dict[UUID, ToolCall] = {}  # calls that a node gave only their arguments
        self._abandoned = False
        self._shown_failures: set[UUID] = set()
        self._from_threads: deque[Event] = deque()
        self._is_woken = False
        self._tasks: dict[UUID, str] = {}  # of the model calls
        self._is_retry = False
        self._final_state: object = _UNFINISHED

    @property
    def edits(self) -> dict[str | None, Edit]:
        """The graph's edits of the user's messages, by id."""
        return self.answer.past.edits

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
        """Settle the answer, and take no more events.

        A sync node cannot be cancelled, and may report long after its run has ended.
        """
        self._log_from_threads()
        log, self._log = self._log, None
        if log and not log.ended:
            final = None
            if self._final_state is _UNFINISHED:
                garbage.note_left_behind([*self.answer.past.messages.values()])
            else:
                garbage.note_left_behind(self._final_state)
                final = map(self._keyed, self._writes.newest_first(self._final_state))
            if self._model_calls:
                log.close_open_messages()
            for call in [*self._model_calls.values()]:
                log.append(call.account(None))
            self.answer.settle(log.append, final, paused=self.paused)
        self._unwritten, self._final_state = Unwritten(), None

    def silence(self, now: float) -> float:
        """For how long the quietest model call has given no sign of life."""
        calls = [*self._model_calls.values()]
        for call in calls:
            if call.active:
                call.active, call.quiet_since = False, now
        return max((now - call.quiet_since for call in calls), default=0)

    def recall(self, messages: Sequence[BaseMessage]) -> None:
        """Take messages as history: a node that returns them again says nothing new."""
        self._see(messages)
        self.answer.recall(messages)

    def announce(self, turn: Sequence[BaseMessage], place: Place) -> None:
        """Log what a turn's earlier attempts have answered, for a reader that starts again."""
        asked = max((i + 1 for i, m in enumerate(turn) if m.type == "human"), default=0)
        self._is_retry = asked > 0
        self.recall(turn[:asked])
        for message in turn[asked:]:
            self._take_written([message], place)

    def take_update(self, namespace: Namespace, updates: Json) -> None:
        around = self._delegations.around_graph(namespace)
        for node, update in updates.items():
            if node == "__interrupt__":
                self._pause(update)
            elif node != "__metadata__" and not (around and around.hidden):
                place = Place(node, namespace, around and around.source)
                self._take_written([*self._writes.messages_in(update)], place)
                if not namespace and isinstance(update, dict) and _STRUCTURED in update:
                    self.answer.structured_response = update[_STRUCTURED]
                self.emit(StepFinished(time.time(), place))

    def accountant(self) -> Accountant:
        return Accountant(self.emit, self._delegations.place)

    def was_shown(self, call_id: UUID) -> bool:
        return call_id in self._shown_failures

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **span: Any
    ) -> None:
        self._halt_if_abandoned()
        tags, metadata = span.get("tags") or (), span.get("metadata") or {}
        place, site, is_hidden = self._delegations.place(span), None, self._hides(span)
        is_structured = "ls_structured_output_format" in (span.get("options") or ())
        if place.source is None:
            task = self._tasks[run_id] = metadata.get("langgraph_checkpoint_ns", "")
            site = self.answer.site_of(place, task, messages[0], is_structured=is_structured)
            is_hidden = is_hidden or self.answer.forecaster.is_redacted_later(site.path)
        elif is_structured:
            place = replace(place, voice="internal")
        call = self._model_calls[run_id] = ModelCall(
            None if is_hidden else self.emit,
            place,
            span_id=str(run_id),
            tags=tuple(tag for tag in tags if not tag.startswith("seq:step:")),
            model=model_of(span),
            site=site,
            admit=self.answer.admit if site else None,
        )
        call.mark = lane.claim(call)

    def on_llm_new_token(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._halt_if_abandoned()
        chunk = getattr(details.get("chunk"), "message", None)
        if isinstance(chunk, AIMessageChunk) and (call := self._model_calls.get(run_id)):
            call.take_chunk(chunk)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := self._model_calls.get(run_id):
            message = getattr(response.generations[0][0], "message", None)
            message = message and message_chunk_to_message(message)
            if not isinstance(message, AIMessage):
                self._end_model_call(run_id, None)
                return
            call.finish(message)
            if call.spoke:
                self._keep(message, call.place)
                self._unwritten.add(message, call.place.source)
            self._end_model_call(run_id, message)

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if call := self._model_calls.get(run_id):
            if call.was_shown:
                self._shown_failures.add(run_id)
            if call.spoke:
                self.emit(cut_short(call.text_deltas, call.message_id, call.place))
            self._end_model_call(run_id, None)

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

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **span: Any) -> None:
        self._delegations.leave(run_id)
        if span.get("parent_run_id") is None and self._log:
            self._final_state = outputs

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **span: Any) -> None:
        self._delegations.leave(run_id)
        if span.get("parent_run_id") is None:
            self._abandoned = True
            self._final_state = _UNFINISHED
            self.answer.block = error if is_block(error) else None
            for call in [*self._model_calls.values()]:
                call.abandoned = call.thread != self._loop_thread

    def on_retriever_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._delegations.leave(run_id)

    on_tool_error = on_retriever_error = on_retriever_end

    def _learn_from(self, state: object, place: Place) -> None:
        """A node's input shows what the transcript cannot.

        That is a sub-agent's past when it goes on after a pause, the ids that the root graph gave
        to messages that came as dicts, and whether a subgraph was given the conversation. A later
        node's state may be ahead of the updates.
        """
        if place.source:
            self._asked.update((call["id"] or "", call) for call in calls_sent_in(state))
        if place.namespace in self._known_graphs:
            return
        if place.namespace and not place.source:
            # After a pause, its first task may be given only a tool call.
            if next(self._writes.newest_first(state), None):
                self._known_graphs.add(place.namespace)
                self.answer.enter_subgraph(place, self._writes.newest_first(state))
            return
        self._known_graphs.add(place.namespace)
        if place.source or self._is_retry:
            self._see(self._writes.held_by(state))
        else:
            self.recall([m for m in self._writes.held_by(state) if m.id not in self._seen])

    def _halt_if_abandoned(self) -> None:
        """A thread cannot be cancelled, so it is stopped here. LangChain lets this error pass."""
        if self._abandoned and get_ident() != self._loop_thread:
            raise asyncio.CancelledError

    def _hides(self, span: Json) -> bool:
        around = self._delegations.around(span)
        if around and around.hidden:
            return True
        metadata = span.get("metadata") or {}
        if any(metadata.get(key) is False for key in _EMIT_KEYS):
            return True
        return not _HIDING_TAGS.isdisjoint(span.get("tags") or ())

    def _call_for(self, name: str, span: Json) -> ToolCall | None:
        """A node that runs tools by itself may give them only their arguments."""
        if call_id := span.get("tool_call_id"):
            return self._asked.get(call_id)
        waiting = (call for id, call in [*self._asked.items()] if id not in self._started)
        asked = name, span.get("inputs")
        return next((call for call in waiting if (call["name"], call["args"]) == asked), None)

    def _see(self, messages: Iterable[BaseMessage]) -> None:
        for message in messages:
            self._seen.add(message.id)
            if isinstance(message, ToolMessage):
                self._asked.pop(message.tool_call_id, None)
            elif isinstance(message, AIMessage):
                self._asked.update((call["id"] or "", call) for call in message.tool_calls)

    def _take_written(self, messages: Sequence[BaseMessage], place: Place) -> None:
        """Log the messages that have not been logged yet, and let the answer follow them all."""
        repeats_state = False
        for message in messages:
            id = message.id = message.id or str(uuid4())
            if isinstance(message, RemoveMessage):
                continue
            if place.source is None and id in self._of_sub_agents:
                self._pass_on(message, place)
            elif id in self._seen:
                repeats_state = True
                self._unwritten.remove(id)
            elif repeats_state and (earlier := self._writes.source_of(message, self._logged)):
                self._take_as_logged(message, self._keyed(earlier)[0])
            elif echoed := self._unwritten.echoed_by(message, place.source):
                self._take_as_logged(message, echoed)
            else:
                self._say(message, place)
        if place.source is None:
            self.answer.take_update([*map(self._keyed, messages)], place)

    def _keyed(self, message: BaseMessage) -> Keyed:
        return self._logged_as.get(message.id, message.id), message

    def _say(self, message: BaseMessage, place: Place) -> None:
        if isinstance(message, AIMessage):
            # Whether and when it is told as the answer is not yet known.
            voice: Voice = "answer" if place.source else "internal"
            ModelCall(self.emit, replace(place, voice=voice)).finish(message)
        elif isinstance(message, ToolMessage):
            self._finish_tool(message, place)
        self._keep(message, place)

    def _keep(self, message: BaseMessage, place: Place) -> None:
        self._logged.add(message.id)
        self._see([message])
        if place.source:
            self._of_sub_agents.add(message.id)

    def _pass_on(self, message: BaseMessage, place: Place) -> None:
        """A sub-agent's message has been put in the main conversation, which has not heard it."""
        self._of_sub_agents.remove(message.id)
        self._say(again := message.model_copy(update={"id": str(uuid4())}), place)
        self._take_as_logged(message, again.id)

    def _take_as_logged(self, message: BaseMessage, logged_as: str | None) -> None:
        self._logged_as[message.id] = logged_as
        self._logged.add(message.id)
        self._seen.add(message.id)
        self._unwritten.remove(logged_as)

    def _end_model_call(self, span_id: UUID, message: AIMessage | None) -> None:
        call = self._model_calls.pop(span_id)
        self.emit(call.account(message))
        if call.site:
            self.answer.end_call(call, self._tasks.pop(span_id), message)

    def _log_from_threads(self) -> None:
        self._is_woken = False
        while self._from_threads:
            event = self._from_threads.popleft()
            if self._log:
                self._log.append(event)

    def _start_tool(self, call: ToolCall, place: Place) -> None:
        call_id = call["id"] or ""
        if call_id not in self._started:
            if not (place.source or self.answer.shows_call(call_id)):
                place = replace(place, voice="activity")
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
            if place.is_answer:
                self.answer.add_result(result)

    def _pause(self, interrupts: Iterable[Interrupt]) -> None:
        self.paused = True
        for interrupt in interrupts:
            # A subgraph's interrupt is reported again by each graph around it.
            if interrupt.id not in self._seen:
                self._seen.add(interrupt.id)
                value = plain(interrupt.value)
                call_ids = call_ids_for(value, plain([*self._asked.values()]))
                self.emit(InterruptRaised(time.time(), interrupt.id, value, call_ids))
