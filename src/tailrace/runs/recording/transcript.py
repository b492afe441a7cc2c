"""Works out the messages that a run leaves in its turn."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tailrace.events import AnswerRevised, Event, MessageFinished, ToolFinished
from tailrace.runs.prepare import without_repeats
from tailrace.runs.recording.recorder import Recorder
from tailrace.threads.messages import from_fields


def transcript_of(
    earlier: Sequence[BaseMessage],
    events: Sequence[Event],
    recorder: Recorder,
    *,
    is_cut_short: bool,
) -> list[BaseMessage]:
    """The turn's messages: those that it had before this run, and the run's answer."""
    answer = recorder.answer
    said: dict[str, BaseMessage] = {}
    for event in events:
        if type(event) is MessageFinished and event.place.is_answer:
            if not event.cut_short or (is_cut_short and event.message["content"]):
                id = event.message_id
                said[id] = answer.messages.get(id) or from_fields(event.message)
        elif type(event) is ToolFinished and event.place.is_answer and not event.paused:
            id = event.message["id"]
            said[id] = answer.messages.get(id) or from_fields(event.message)
    before = [*answer.past.as_left(earlier)]
    revision = next((event for event in events if type(event) is AnswerRevised), None)
    if revision is None:
        return without_repeats([*before, *said.values()])
    return without_repeats([*before, *_revised(before, said, revision)])


def _revised(
    before: Sequence[BaseMessage], said: Mapping[str, BaseMessage], revision: AnswerRevised
) -> Iterator[BaseMessage]:
    """The assistant's messages that stand, each followed by the results of its calls."""
    results: dict[str | None, deque[ToolMessage]] = defaultdict(deque)
    for message in said.values():
        if isinstance(message, ToolMessage):
            results[message.tool_call_id].append(message)

    def results_for(message: BaseMessage | None) -> Iterator[ToolMessage]:
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            if results[call["id"]]:
                yield results[call["id"]].popleft()

    yield from results_for(next((m for m in reversed(before) if m.type != "tool"), None))
    for id in revision.message_ids:
        if id in said:
            yield said[id]
            yield from results_for(said[id])
