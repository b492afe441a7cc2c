"""Follows what a model has said until its node puts that in the state, if it ever does."""

from langchain_core.messages import AIMessage, BaseMessage

from tailrace.events import Source

# A key of the `response_metadata` of a transcript's message that has no place in the state.
ASIDE = "aside"


class Unwritten:
    def __init__(self) -> None:
        self._messages: dict[str | None, AIMessage] = {}
        self._by_wording: dict[object, str | None] = {}

    def add(self, message: AIMessage, source: Source | None) -> None:
        self._messages[message.id] = message
        self._by_wording[_wording(message, source)] = message.id

    def remove(self, message_id: str | None) -> None:
        self._messages.pop(message_id, None)

    def echoed_by(self, message: BaseMessage, source: Source | None) -> str | None:
        """The id of the model's message from whose text a node has made this one."""
        if not isinstance(message, AIMessage):
            return None
        id = self._by_wording.get(_wording(message, source))
        return id if id in self._messages else None


def is_aside(message: BaseMessage) -> bool:
    return ASIDE in message.response_metadata


def _wording(message: AIMessage, source: Source | None) -> object:
    return source, message.text.strip(), *(call["id"] for call in message.tool_calls)
