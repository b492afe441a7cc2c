"""Gives a user's graph the client's instructions, as one system message that is kept current."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import SystemMessage

_ID = "client-instructions"


def with_instructions(messages: Sequence[Any], text: str) -> list[Any] | None:
    """The conversation with this text for its instructions, or None if it has them already.

    They come before the first question, since some providers take a system message nowhere else.
    """
    current = next((m.content for m in messages if _holds_instructions(m)), "")
    if current == text:
        return None
    others = [message for message in messages if not _holds_instructions(message)]
    if not text:
        return others
    own = [*takewhile(lambda message: isinstance(message, SystemMessage), others)]
    return [*own, SystemMessage(text, id=_ID), *others[len(own) :]]


def _holds_instructions(message: object) -> bool:
    return isinstance(message, SystemMessage) and message.id == _ID
