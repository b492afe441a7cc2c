"""Names a value that cannot be serialized, and makes do without it."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from tailrace.db.checkpoints.values import SERIALIZER
from tailrace.errors import TailraceError
from tailrace.jsontext import plain

MAX_DEPTH = 20


class Unstorable(TailraceError):
    code = "unstorable_value"


@contextmanager
def naming_unstorable(values: Iterable[tuple[str, object]]) -> Iterator[None]:
    """If the block fails to pack these values of the state, raise an error that says which."""
    try:
        yield
    except Exception as error:
        for key, value in values:
            if not _is_storable(value):
                culprit = type(_culprit(value))
                raise Unstorable(
                    f"The graph put a {culprit.__module__}.{culprit.__qualname__} in `{key}`, "
                    "and it cannot be stored. Keep only data in the state."
                ) from error
        raise


def storable(message: BaseMessage) -> BaseMessage:
    """The message, with any field that cannot be stored in the form that clients get."""
    if _is_storable(message):
        return message
    return message.model_copy(update={k: plain(v) for k, v in message if not _is_storable(v)})


def _is_storable(value: object) -> bool:
    try:
        SERIALIZER.dumps_typed(value)
    except Exception:
        return False
    return True


def _culprit(value: object) -> object:
    """The innermost part of a value that cannot be stored."""
    for _ in range(MAX_DEPTH):
        part = next((part for part in _parts(value) if not _is_storable(part)), None)
        if part is None:
            break
        value = part
    return value


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return getattr(value, "__dict__", {}).values()
    return ()
