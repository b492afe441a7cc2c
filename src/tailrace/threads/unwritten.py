"""Follows what a model has said until its node puts that in the state, if it ever does."""

from collections import defaultdict

from langchain_core.messages import AIMessage, BaseMessage

from tailrace.events import Place, Source

ASIDE = "aside"  # a key of a message's `response_metadata`


class Unwritten:
    def __init__(self) -> None:
        self._messages: dict[str | None, AIMessage] = {}
        self._by_wording: dict[object, str | None] = {}
        self._by_place: dict[Place, list[str | None]] = defaultdict(list)

    def add(self, message: AIMessage, place: Place) -> None:
        self._messages[message.id] = message
        self._by_wording[_wording(message, place.source)] = message.id
        self._by_place[place].append(message.id)

    def remove(self, message_id: str | None) -> None:
        self._messages.pop(message_id, None)

    def echoed_by(self, message: BaseMessage, source: Source | None) -> AIMessage | None:
        """A node may make a message of its own from its model's text."""
        if not isinstance(message, AIMessage):
            return None
        return self._messages.get(self._by_wording.get(_wording(message, source), ""))

    def asides(self, place: Place) -> list[AIMessage]:
        """What the node that has just finished did not keep, such as a router's choice.

        Readers saw the text, so the transcript has it. It has no place in the graph's state.
        """
        left = filter(None, map(self._messages.get, self._by_place.pop(place, ())))
        return [AIMessage(str(m.text), id=m.id, response_metadata={ASIDE: True}) for m in left]


def is_aside(message: BaseMessage) -> bool:
    return ASIDE in message.response_metadata


def _wording(message: AIMessage, source: Source | None) -> object:
    return source, message.text.strip(), *(call["id"] for call in message.tool_calls)
