"""Finds what is new in an input, for a client that sends earlier messages again.

An input is an update to the state, so messages are added unless the thread shows them to be old.
"""

from collections.abc import Sequence
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from tailrace.jsontext import squashed
from tailrace.protocols.langgraph.encoder import NAME
from tailrace.protocols.resent.alignment import SENT_BY, align
from tailrace.protocols.resent.chat import Chat


class NewMessages(NamedTuple):
    kept: int  # this many of the thread's messages stand; fewer than all is a fork
    messages: list[BaseMessage]


def may_repeat(sent: Sequence[BaseMessage]) -> bool:
    return len(sent) > 1 or any(message.id for message in sent)


def new_messages_in(
    sent: list[BaseMessage], stored: list[BaseMessage], seen: set[str | None]
) -> NewMessages:
    """`seen` has the ids of the messages that came through this protocol.

    A history that lacks one of those was edited. The client never had the others.
    """
    places = {message.id: place for place, message in enumerate(stored)}
    said = {_gist(message) for message in stored}
    # With none of the answers, what comes before a new question is context, sent each time.
    if _has_answer(sent) or not _has_answer(stored) or any(m.id in places for m in sent[-1:]):
        if any(message.id in places and message.type != "remove" for message in sent):
            return _by_id(sent, stored, places, seen)
        repeats = any(_gist(m) in said for m in sent[:-1] if m.type in ("human", "ai") and m.text)
        if repeats and sent[-1].type == "human":
            return _by_text(sent, stored, seen)

    def is_held(message: BaseMessage) -> bool:
        if message.id in places:
            return _gist(message) == _gist(stored[places[message.id]])
        return message.type == "system" and _gist(message) in said

    return NewMessages(len(stored), [message for message in sent if not is_held(message)])


def _has_answer(messages: list[BaseMessage]) -> bool:
    return any(message.type == "ai" for message in messages)


def _by_id(
    sent: list[BaseMessage],
    stored: list[BaseMessage],
    places: dict[str | None, int],
    seen: set[str | None],
) -> NewMessages:
    known = [(i, places[m.id]) for i, m in enumerate(sent) if m.id in places and m.type != "remove"]
    for index, place in known:
        asks_again = index == len(sent) - 1 and sent[index].type == "human"
        if asks_again or not _stands(sent[index], stored[place]):
            return NewMessages(place, sent[index:])
    index, place = known[-1]
    later = stored[place + 1 :]
    # A client may keep its own copy of an answer, with no id or another.
    answers = {_gist(message) for message in later if message.type != "human"}
    removals = [message for message in sent[:index] if message.type == "remove"]
    new = [*removals, *(m for m in sent[index + 1 :] if _gist(m) not in answers)]
    lacking = (p for p, m in enumerate(later, place + 1) if m.type == "human" and m.id in seen)
    return NewMessages(next(lacking, len(stored)), new)


def _by_text(
    sent: list[BaseMessage], stored: list[BaseMessage], seen: set[str | None]
) -> NewMessages:
    chat = Chat(NAME, None)
    for message in sent:
        if message.type == "human":
            chat.add_question(str(message.text), [])
        elif message.type == "ai":
            chat.add_reply(str(message.text))
    marked = [
        HumanMessage(m.content, response_metadata={SENT_BY: NAME})
        if m.type == "human" and m.id in seen
        else m
        for m in stored
    ]
    found = align(chat, marked)
    questions = [index for index, message in enumerate(sent) if message.type == "human"]
    start = questions[found.known] if found.kept else 0
    return NewMessages(found.kept, [*found.revised, *sent[start:]])


def _stands(sent: BaseMessage, stored: BaseMessage) -> bool:
    """A client that left early has only the start of an answer."""
    theirs, ours = _gist(sent), _gist(stored)
    if isinstance(sent, AIMessage) and isinstance(stored, AIMessage):
        return ours.startswith(theirs) and all(c in stored.tool_calls for c in sent.tool_calls)
    return theirs == ours


def _gist(message: BaseMessage) -> str:
    return f"{message.type} {squashed(message.text)}"
