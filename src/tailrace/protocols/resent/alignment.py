"""Finds where a resent conversation parts from its thread's transcript.

A client may send all of a conversation, its last few messages, or only the newest. It may lack
the turns that came through another protocol. It never has the server's copy of an answer, only
the text. So the two are compared by the user's messages, and then by each answer's text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tailrace.jsontext import squashed
from tailrace.protocols.resent.chat import Chat, Exchange
from tailrace.records import Turn
from tailrace.runs.request import FROM_THE_START
from tailrace.threads.edits import was_edited_from
from tailrace.threads.messages import CORRECTED

SENT_BY = "sent_by"  # a key of a user's message's `response_metadata`: the protocol


@dataclass
class Alignment:
    kept: int  # this many of the transcript's messages stand
    known: int  # this many of the client's exchanges are accounted for
    revised: list[BaseMessage] = field(default_factory=list)  # these follow the kept messages


@dataclass
class _Stored:
    start: int  # the question's place among the transcript's messages
    question: BaseMessage
    own: bool  # it came through the client's protocol, so the client has seen it
    replies: list[BaseMessage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._text = squashed(self.question.text)

    def asks(self, sent: Exchange) -> bool:
        if sent.files and isinstance(self.question.content, list):
            matches = self._text.startswith(sent.words)  # a text file may follow, inline
        else:
            matches = self._text == sent.words
        return matches or was_edited_from(self.question, sent.words)


def align(chat: Chat, transcript: Sequence[BaseMessage]) -> Alignment:
    """The last exchange is always left to run: it is new, edited, or asked again."""
    stored = _exchanges(transcript, chat.protocol)
    starts = [*(each.start for each in stored), len(transcript)]
    *earlier, last = chat.exchanges
    position = 0 if chat.whole else _anchor(chat, stored)
    if position is None:
        answered = any(_spoken(exchange.replies) for exchange in earlier)
        return Alignment(0 if answered else len(transcript), 0)
    for known, sent in enumerate(chat.exchanges):
        found = _find(sent, stored, position)
        if found is None:
            unseen = any(_spoken(exchange.replies) for exchange in earlier[known:])
            return Alignment(starts[position if unseen else _next_own(stored, position)], known)
        position = found
        if sent is last or not stored[found].asks(sent):
            break
        if revised := _revised(chat, sent, stored[found].replies):
            return Alignment(starts[found] + 1, known + 1, revised)
        position += 1
    return Alignment(starts[position], known)


def fork_point(transcript: Sequence[Turn], kept: int) -> tuple[str | None, int]:
    """The `fork_from` that keeps at most this many messages, and how many it does keep."""
    ends = [*accumulate(len(turn.messages) for turn in transcript)]
    if not ends or kept == ends[-1]:
        return None, kept
    points = [
        (turn.checkpoint_id, end)
        for turn, end in zip(transcript, ends, strict=True)
        if turn.checkpoint_id and end <= kept
    ]
    return points[-1] if points else (FROM_THE_START, 0)


def _exchanges(transcript: Sequence[BaseMessage], protocol: str) -> list[_Stored]:
    stored: list[_Stored] = []
    for place, message in enumerate(transcript):
        if message.type == "human":
            own = message.response_metadata.get(SENT_BY) == protocol
            stored.append(_Stored(place, message, own))
        elif stored:
            stored[-1].replies.append(message)
    return stored


def _anchor(chat: Chat, stored: list[_Stored]) -> int | None:
    """Where in the thread the client's first message is."""
    first = chat.exchanges[0]
    for position, each in enumerate(stored):
        if first.id and first.id == each.question.id:
            return position
    same = [position for position, each in enumerate(stored) if each.asks(first)]
    if len(chat.exchanges) > 1:
        agreeing = (p for p in same if _agree(first.replies, stored[p].replies))
        return next(agreeing, same[0] if same else None)
    # A message on its own is the next one, unless it can only be the last one again.
    again = first.replies or (first.id is None and len(stored) == 1)
    return same[-1] if again and same[-1:] == [len(stored) - 1] else None


def _find(sent: Exchange, stored: list[_Stored], position: int) -> int | None:
    """The same message, passing over only turns that the client cannot have seen."""
    for found in range(position, len(stored)):
        each = stored[found]
        if each.asks(sent) or (sent.id and sent.id == each.question.id):
            return found
        if each.own:
            break
    return None


def _next_own(stored: list[_Stored], position: int) -> int:
    return next((p for p in range(position, len(stored)) if stored[p].own), len(stored))


def _revised(chat: Chat, sent: Exchange, replies: list[BaseMessage]) -> list[BaseMessage]:
    """An earlier answer as the client now has it, if that differs. Tools that ran are kept."""
    answered = {m.tool_call_id for m in replies if isinstance(m, ToolMessage)}
    calls = (call for m in replies if isinstance(m, AIMessage) for call in m.tool_calls)
    waiting = [call["id"] or "" for call in calls if call["id"] not in answered]
    if waiting:
        # A tool that only draws something: its result comes with the user's next message.
        results = chat.own_results(sent.replies)
        complete = all(call_id in results for call_id in waiting)
        return [*replies, *(results[call_id] for call_id in waiting)] if complete else []
    if _agree(sent.replies, replies):
        return []
    steps = [
        AIMessage("", tool_calls=m.tool_calls) if isinstance(m, AIMessage) else m
        for m in replies
        if isinstance(m, ToolMessage) or (isinstance(m, AIMessage) and m.tool_calls)
    ]
    return [*steps, AIMessage("\n\n".join(_spoken(sent.replies)))]


def _agree(sent: Sequence[BaseMessage], stored: Sequence[BaseMessage]) -> bool:
    """A client that left early has less. One that saw a failed attempt has more, at the start.

    If the graph corrected its answer, the client may hold the old text, which must not return.
    """
    if any(CORRECTED in message.response_metadata for message in stored):
        return True
    theirs = squashed("".join(_spoken(sent)))
    ours = [squashed(text) for text in _spoken(stored)]
    return not ours or "".join(ours).startswith(theirs) or theirs.endswith(ours[-1])


def _spoken(replies: Sequence[BaseMessage]) -> list[str]:
    return [text for m in replies if m.type == "ai" and (text := str(m.text)).strip()]
