"""Collects garbage once finished runs have left enough bytes of state behind.

LangGraph's loop refers to itself, so it keeps a finished run's state until a full collection.
Python times those by counting objects, and large messages could take gigabytes before one.
"""

import asyncio
import gc

from langchain_core.messages import BaseMessage

MOST_BYTES = 16 * 2**20
DELAY_SECONDS = 0.25  # for the run to be stored, and let go of its state
DEPTH = 6  # a state may refer to itself
_left_bytes = 0


def note_left_behind(state: object) -> None:
    global _left_bytes
    _left_bytes += _weight(state, DEPTH)
    if _left_bytes > MOST_BYTES:
        _left_bytes = 0
        asyncio.get_running_loop().call_later(DELAY_SECONDS, gc.collect)


def _weight(value: object, depth: int) -> int:
    """About how many bytes of text a value holds."""
    if isinstance(value, str | bytes):
        return len(value)
    if depth == 0:
        return 0
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, list | tuple):
        return sum(_weight(item, depth - 1) for item in value)
    if isinstance(value, BaseMessage):
        return _weight(value.content, depth - 1)
    return 0
