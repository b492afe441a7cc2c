"""A graph's edits to what the user wrote, such as a redaction, and its refusal to take it."""

from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage

from tailrace.jsontext import squashed, well_formed

M = TypeVar("M", bound=BaseMessage)
# Keys of a message's `response_metadata`.
_EDITED_FROM = "edited_from"
_BLOCKED = "blocked"


class Edit(NamedTuple):
    before: str  # the text as it was sent
    after: BaseMessage


def edit_of(sent: BaseMessage, text_as_sent: str, content: Any) -> Edit:
    """Give a user's message new content, and a mark by which a resent history still matches it."""
    notes = {_EDITED_FROM: _mark(squashed(text_as_sent))} | sent.response_metadata
    after = sent.model_copy(update={"content": content, "response_metadata": notes})
    return Edit(text_as_sent, after)


def was_edited_from(message: BaseMessage, squashed_text: str) -> bool:
    mark = message.response_metadata.get(_EDITED_FROM)
    return mark is not None and mark == _mark(squashed_text)


def is_block(error: BaseException) -> bool:
    """Whether `PIIMiddleware` raised this. Importing its class would slow every start."""
    return any(cls.__name__ == "PIIDetectionError" for cls in type(error).__mro__)


def caused(block: Any, message: BaseMessage) -> bool:
    content = str(message.content)
    return any(match["value"] in content for match in block.matches)


def withheld(message: M, block: Any) -> M:
    """What stands in for a blocked message, which would otherwise block every later turn."""
    content = f"[This message was blocked, because it held personal data: {block.pii_type}.]"
    notes = message.response_metadata | {_BLOCKED: True}
    return message.model_copy(update={"content": content, "response_metadata": notes})


def is_withheld(message: BaseMessage) -> bool:
    return _BLOCKED in message.response_metadata


def _mark(squashed_text: str) -> str:
    # Only 16 bits: a whole digest would give a redacted number away to anyone who tried them all.
    return sha256(well_formed(squashed_text).encode()).hexdigest()[:4]
