"""Decides what a run's answer is, and keeps its chat readers up to date with it.

The answer is what the graph leaves at the turn's end: its new assistant messages, else its
`structured_response`, else the result of a `return_direct` tool, else its last plain model text.
Until then, what readers are told is a forecast. `settle` tells them the rest, and takes back what
was wrong.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import takewhile
from threading import RLock
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from msgspec.structs import replace

from tailrace.agents.forecast import CallKind, CallSite, Forecaster, Path, path_to
from tailrace.events import AnswerRevised, Event, Namespace, Place
from tailrace.jsontext import dumps, plain
from tailrace.runs.recording.model_call import ModelCall
from tailrace.runs.recording.past import Past
from tailrace.runs.recording.telling import Key, Telling, Told, call_ids, text_of
from tailrace.threads.edits import caused, withheld
from tailrace.threads.messages import CORRECTED
from tailrace.threads.unwritten import ASIDE, is_aside

Keyed = tuple[Key, BaseMessage]
MAX_VERDICT_LENGTH = 12  # in characters, as of a grader's "yes" or "not relevant"


class Answer:
    """Its methods may be called from a sync node's thread."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.forecaster = Forecaster()
        self.past = Past()
        self.structured_response: object = None  # if this run has written one
        self.block: BaseException | None = None  # what `PIIMiddleware` raised
        self.messages: dict[Key, BaseMessage] = {}  # once settled, by their ids in the log
        self._telling = Telling(emit, self.past)
        self._lock = RLock()
        self._shared_graphs: set[Namespace] = {()}  # their `messages` are the conversation
        self._calls_made: Counter[tuple[str, CallKind]] = Counter()  # by task
        self._said: list[tuple[CallSite, str, bool]] = []  # the text, and whether it calls tools
        self._drafting: set[Path] = set()  # nodes whose model's text readers have not been told
        self._history: set[Key] = set()  # written ahead of a question
        self._written_texts: set[str] = set()
        self._rewritten: dict[Key, AIMessage] = {}  # written under the id of an earlier message
        self._replies: dict[Key, AIMessage] = {}  # written, and not taken back. They may be trimmed
        self._cleared: set[Told] = set()  # removed with the question, perhaps to return as copies
        self._opening: Key = None  # the message that last stood for the question

    def recall(self, messages: Sequence[BaseMessage]) -> None:
        with self._lock:
            self.past.add(messages)
            calls = self._telling.open_calls
            replies = takewhile(lambda message: message.type != "human", reversed(messages))
            for message in reversed([*replies]):
                if isinstance(message, ToolMessage):
                    calls.pop(message.tool_call_id, None)
                elif isinstance(message, AIMessage):
                    calls.update((call["id"], call) for call in message.tool_calls)

    def enter_subgraph(self, place: Place, newest_first: Iterable[BaseMessage]) -> None:
        if self.forecaster.is_private(path_to(place)[:-1]):
            return
        if any(self._knows(message) for message in newest_first):
            self._shared_graphs.add(place.namespace)

    def site_of(
        self, place: Place, task: str, prompt: Sequence[BaseMessage], *, is_structured: bool
    ) -> CallSite:
        kind: CallKind = "template"
        if is_structured:
            kind = "structured"
        elif self._continues_conversation(prompt):
            kind = "conversation"
        return CallSite(path_to(place), kind, self._calls_made[task, kind])

    def admit(self, call: ModelCall) -> Place:
        """Decide in which voice a model call speaks, now that it has something to say."""
        assert call.site
        with self._lock:
            if self.forecaster.expects_answer(call.site):
                if self._telling.give_floor(call):
                    return call.place
                return replace(call.place, voice="internal")
        is_structured = call.site.kind == "structured"
        return replace(call.place, voice="internal" if is_structured else "activity")

    def end_call(self, call: ModelCall, task: str, message: AIMessage | None) -> None:
        """`message` is None if the call failed."""
        assert call.site
        with self._lock:
            if self._telling.speaker is call:
                self._telling.take_floor_back(message)
            elif call.site.kind != "structured":
                self._drafting.add(call.site.path)
            if message and call.spoke:
                self._calls_made[task, call.site.kind] += 1
                self._said.append((call.site, _gist(message), bool(message.tool_calls)))

    def shows_call(self, call_id: str) -> bool:
        """Whether readers know this tool call, which is about to run, as the answer's."""
        with self._lock:
            queued = (message for message, _ in self._telling.queue.values())
            if any(isinstance(m, AIMessage) and call_id in call_ids(m) for m in queued):
                self._telling.flush()
            return call_id in self._telling.open_calls

    def add_result(self, result: ToolMessage) -> None:
        """Note that the result of a call that it shows has been logged."""
        with self._lock:
            self._telling.add_result(result.id, result)

    def take_update(self, written: Sequence[Keyed], place: Place) -> None:
        """Follow what a node has written to `messages`."""
        if place.namespace not in self._shared_graphs:
            return
        with self._lock:
            removes_question = self._removes_question(written)
            last_question = self._find_question(written, is_removed=removes_question)
            if removes_question:
                self._cleared.update(self._telling.told)
            if not place.namespace:
                self._forget_retracted(written, removes_question=removes_question)
            for position, (key, message) in enumerate(written):
                if isinstance(message, RemoveMessage):
                    self._remove(key)
                elif self.past.is_question(message):
                    self.past.take_question(message)
                elif position < last_question:  # history, or a summary of it
                    self._take_history(key, place)
                elif isinstance(message, ToolMessage):
                    self._take_result(key, message, place)
                elif isinstance(message, AIMessage):
                    self._take_reply(key, message, place)
            if not place.namespace:
                self._drop_unkept(place.node)
            if self._telling.queue and self._is_urgent(written, place):
                self._telling.flush()

    def settle(
        self, emit: Callable[[Event], None], newest_first: Iterator[Keyed] | None, *, paused: bool
    ) -> None:
        """End the answer. `newest_first` are the final state's messages, if the graph finished."""
        with self._lock:
            telling = self._telling
            telling.emit = emit
            if self.block:
                self._withhold(self.block)
                self.block = None  # its traceback holds the graph's state
            if telling.speaker:
                telling.take_floor_back(None)
            if newest_first is None or paused:
                standing = self._standing_so_far(paused=paused)
            else:
                standing = self._standing_at_end(newest_first)
            self._learn(standing, is_final=newest_first is not None and not paused)
            self.messages = {told.log_id: told.message for told in standing if told.message}
            self.messages.update(telling.results)
            if standing != telling.told:
                emit(AnswerRevised(time.time(), tuple(told.log_id for told in standing)))
                self._mark_if_corrected(standing)
            telling.queue.clear()
            telling.emit = lambda _: None

    def _knows(self, message: BaseMessage) -> bool:
        if message.type == "system":
            return False
        return message.id in self.past.messages or message.id in self._telling.by_key

    def _continues_conversation(self, prompt: Sequence[BaseMessage]) -> bool:
        last = next(filter(self._knows, reversed(prompt)), None)
        if last is None:
            return self._is_bare_question(prompt)
        # Words of the node's own after an answer ask for something else, such as a summary.
        is_answer = isinstance(last, AIMessage) and not last.tool_calls
        return not is_answer or last is prompt[-1]

    def _is_bare_question(self, prompt: Sequence[BaseMessage]) -> bool:
        """Whether a graph's only node has passed the user's text on, and added nothing."""
        question = self.past.last_question
        if not (self.forecaster.has_one_node and question and prompt):
            return False
        return prompt[0].type != "system" and prompt[-1].text == question.text

    def _removes_question(self, written: Sequence[Keyed]) -> bool:
        removed = {key for key, message in written if isinstance(message, RemoveMessage)}
        question = self.past.last_question
        return not removed.isdisjoint(
            {REMOVE_ALL_MESSAGES, self._opening, question and question.id}
        )

    def _find_question(self, written: Sequence[Keyed], *, is_removed: bool) -> int:
        """Where the turn begins in an update, or -1. A rebuilt history may have new ids."""
        asked = [(i, message) for i, (_, message) in enumerate(written) if message.type == "human"]
        if not asked:
            return -1
        found = [i for i, message in asked if self.past.is_question(message)]
        copies = [i for i, message in asked if self.past.is_last_question(message)]
        if copies and {*copies}.isdisjoint(found):
            found += copies
        elif is_removed and not copies:  # the copy has been reworded
            found.append(asked[-1][0])
        if not found:
            return -1
        self._opening, _ = written[max(found)]
        return max(found)

    def _forget_retracted(self, written: Sequence[Keyed], *, removes_question: bool) -> None:
        """A reply that goes with its question is only trimmed, unless another takes its place."""
        if not removes_question:
            for key, _ in written:
                self._replies.pop(key, None)
        elif any(m.type == "ai" or self.past.is_last_question(m) for _, m in written):
            self._replies.clear()

    def _take_history(self, key: Key, place: Place) -> None:
        self._history.add(key)
        told = self._telling.by_key.get(key)  # a reused id keeps its old place in the state
        if told and not place.namespace:
            told.is_in_root = True

    def _take_reply(self, key: Key, message: AIMessage, place: Place) -> None:
        telling = self._telling
        if not place.namespace:
            self._written_texts.add(text_of(message))
        if told := self._told_as(key, message):
            told.key, told.message = key, message
            told.is_written, told.is_dropped = True, False
            told.is_in_root = told.is_in_root or not place.namespace
            telling.by_key[key] = told
            telling.queue.pop(key, None)
            self._cleared.discard(told)
        elif key in telling.by_key:
            telling.by_key[key].is_dropped = True
            telling.queue[key] = message, place
        elif key not in self.past.messages or self.past.is_constant(message):
            telling.queue[key] = message, place
        elif key not in self.past.replies:
            self._rewritten[key] = message
        is_new = key in telling.queue or key in telling.by_key
        if is_new and not (place.namespace or message.tool_calls or is_aside(message)):
            self._replies[key] = message
            self.forecaster.writes_replies = True

    def _told_as(self, key: Key, message: AIMessage) -> Told | None:
        """What readers have of this message. A node may make its own from its model's text."""
        told = self._telling.by_key.get(key)
        if told and told.message and told.text == text_of(message):
            return told
        if key in self.past.replies:
            return None
        unplaced = (t for t in self._telling.told if not t.is_in_root or t in self._cleared)
        return next((t for t in unplaced if t.says(message)), None)

    def _take_result(self, key: Key, result: ToolMessage, place: Place) -> None:
        if key in self._telling.results:
            self._telling.results[key] = result
        elif key not in self.past.messages:
            self._telling.queue[key] = result, place

    def _remove(self, key: Key) -> None:
        self._telling.queue.pop(key, None)
        told = self._telling.by_key.get(key)
        if told and not call_ids(told.message):  # the transcript keeps the steps that are trimmed
            told.is_dropped = True

    def _drop_unkept(self, node: str) -> None:
        for told in reversed(self._telling.told):
            if not told.is_in_root and path_to(told.place)[0] == node:
                told.is_dropped = True

    def _is_urgent(self, written: Sequence[Keyed], place: Place) -> bool:
        """A draft or an edit waits for whatever follows it, since a later node may replace it."""
        queue = self._telling.queue
        new = [key for key, _ in written if key in queue and queue[key][1] is place]
        if any(queue[key][0].type == "tool" for key in new):
            return True
        path = path_to(place)
        if any(drafting[: len(path)] == path for drafting in self._drafting):
            return False
        return any(key not in self._telling.by_key for key in new)

    def _withhold(self, block: BaseException) -> None:
        self.past.withhold(block)
        queue, results = self._telling.queue, self._telling.results
        for key, (message, place) in queue.items():
            if caused(block, message):
                queue[key] = withheld(message, block), place
        results.update({key: withheld(m, block) for key, m in results.items() if caused(block, m)})

    def _standing_so_far(self, *, paused: bool) -> list[Told]:
        """A stop keeps what a node was saying. After a pause, that node says it again."""
        self._telling.flush()
        told = self._telling.told
        return [each for each in told if not each.is_dropped and (each.is_written or not paused)]

    def _standing_at_end(self, newest_first: Iterator[Keyed]) -> list[Told]:
        turn: list[Keyed] = []
        has_question = False
        for key, message in newest_first:
            if has_question := self.past.is_question(message):
                self.past.take_question(message)
                break
            turn.append((key, message))
        turn.reverse()
        if not has_question:  # it was trimmed, so nothing marks where the turn begins
            turn = [(key, message) for key, message in turn if key not in self._history]
        messages = [message for _, message in turn]
        if has_question:
            self.past.take_replies(messages)
        standing = self._in_state(turn, has_question=has_question)
        is_trimmed = not (has_question or any(map(self.past.is_last_question, messages)))
        if is_trimmed and not any(told.text for told in standing):
            for key, reply in self._replies.items():
                if (told := self._stand(key, reply, standing)) not in standing:
                    standing.append(told)
        kept = {*standing, *filter(self._stands_apart_from_state, self._telling.told)}
        if len(kept) > len(standing):
            standing = [told for told in self._telling.told if told in kept]
        earlier = (m for m in messages if m.type == "ai" and m.id in self.past.replies)
        has_text = any(told.text for told in standing) or any(map(text_of, earlier))
        instead = self._result_of(messages, has_text=has_text)
        if not (instead or has_text):
            instead = [*self._rewritten.values()] or self._last_text()
        return standing + [self._stand(m.id, m, standing) for m in instead]

    def _stands_apart_from_state(self, told: Told) -> bool:
        """A step may have been trimmed, and a reused id keeps its old place in the state."""
        if not told.is_written or told.is_dropped:
            return False
        return told.key in self.past.messages or bool(call_ids(told.message))

    def _in_state(self, turn: list[Keyed], *, has_question: bool) -> list[Told]:
        """Tell what the turn's part of the final state has that readers lack."""
        telling = self._telling
        standing: dict[Told, None] = {}  # an ordered set
        for key, message in turn:
            before = self.past.messages.get(key)
            if isinstance(message, AIMessage):
                is_edited = before and has_question and text_of(before) != text_of(message)
                if before is None or is_edited or key in telling.queue or key in telling.by_key:
                    standing[self._stand(key, message, standing)] = None
            elif isinstance(message, ToolMessage) and before is None:
                if key in telling.results:
                    telling.results[key] = message
                else:
                    telling.tell_result(key, message, Place())
            telling.queue.pop(key, None)
        for key, (message, place) in telling.queue.items():
            if key in self.past.messages and isinstance(message, AIMessage):
                standing[telling.tell(key, message, place)] = None
        return [*standing]

    def _stand(self, key: Key, message: AIMessage, taken: Container[Told]) -> Told:
        """Make a message a part of the final answer, and tell it unless readers have it."""
        telling = self._telling
        told = telling.by_key.get(key)
        if not (told and told.message and told.text == text_of(message)):
            if told:
                told.is_dropped = True
            told = next((t for t in telling.told if t.says(message) and t not in taken), None)
        if told is None:
            _, place = telling.queue.get(key, (message, Place()))
            told = telling.tell(key, message, place)
        told.message = message
        return told

    def _result_of(self, turn: list[BaseMessage], *, has_text: bool) -> list[AIMessage]:
        """The answer of a turn that has no last word from the assistant."""
        results: list[BaseMessage] = []
        for message in reversed(turn):
            if message.type != "tool":
                break
            results.insert(0, message)
        if has_text and not results:
            return []
        if self.structured_response is not None:
            return [_aside(dumps(plain(self.structured_response)).decode())]
        direct = (m for m in results if m.name in self.forecaster.direct_tools)
        return [_aside(str(m.text)) for m in direct if m.text and m.id not in self.past.messages]

    def _last_text(self) -> list[AIMessage]:
        """The answer of a graph that does not write its answers to `messages`."""
        named = self.forecaster.answer_nodes
        if not named and (self.forecaster.writes_replies or self.past.has_model_reply()):
            return []
        said = [(s, text) for s, text, calls in self._said if s.kind != "structured" and not calls]
        said = [(site, text) for site, text in said if text and (not named or named & {*site.path})]
        if not said:
            return []
        site, last = said[-1]
        if site.kind == "template" and len(last) <= MAX_VERDICT_LENGTH:
            replies = [
                t for s, t in said if s.kind == "conversation" and len(t) > MAX_VERDICT_LENGTH
            ]
            last = replies[-1] if replies else last
        # A text that the graph wrote and then removed is not meant to be read.
        return [] if last in self._written_texts else [_aside(last)]

    def _learn(self, standing: list[Told], *, is_final: bool) -> None:
        kept = {_gist(told.message) for told in standing if told.message}
        by_site: dict[CallSite, dict[bool, list[str]]] = defaultdict(lambda: defaultdict(list))
        for site, gist, calls_tools in self._said:
            by_site[site][calls_tools].append(gist)
        for site, gists in by_site.items():
            # An agent whose steps are left out still gives the answer, if its last words stay.
            words = gists[False] or gists[True]
            if kept.issuperset(words):
                self.forecaster.learn(site, "kept")
            elif is_final:
                was_written = self._written_texts.issuperset(words)
                self.forecaster.learn(site, "replaced" if was_written else "lost")

    def _mark_if_corrected(self, standing: list[Told]) -> None:
        spoken = [told for told in standing if told.text and told.message]
        if spoken and spoken != [told for told in self._telling.told if told.text]:
            last = self.messages[spoken[-1].log_id]
            notes = last.response_metadata | {CORRECTED: True}
            self.messages[spoken[-1].log_id] = last.model_copy(update={"response_metadata": notes})


def _aside(text: str) -> AIMessage:
    return AIMessage(text, id=str(uuid4()), response_metadata={ASIDE: True})


def _gist(message: AIMessage) -> str:
    """A message's text, or the ids of its calls if it has only those."""
    return text_of(message) or " ".join(map(str, call_ids(message)))
