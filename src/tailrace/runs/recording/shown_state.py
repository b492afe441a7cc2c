"""Keeps a graph's state out of the log of a run whose reader may see only some of its keys.

Any key may hold something of an earlier turn. What is never logged, no protocol can show.
"""

from collections.abc import Collection
from typing import Any

from tailrace.jsontext import Json

_INTERRUPT = "__interrupt__"


def only_keys(keys: Collection[str], mode: str, item: Any) -> Any:
    """An item of a graph's stream. What a node or a model says on purpose is left whole."""
    if mode in ("custom", "messages"):
        return item
    if mode != "updates":
        return _state(keys, item)
    return {
        node: update if node == _INTERRUPT else _update(keys, update)
        for node, update in item.items()
    }


def _update(keys: Collection[str], update: Any) -> Any:
    """A node that writes a key twice has a list of updates."""
    if isinstance(update, list):
        return [_state(keys, each) for each in update if isinstance(each, dict)]
    return _state(keys, update)


def _state(keys: Collection[str], state: Any) -> Json | None:
    if not isinstance(state, dict):
        return None
    return {key: value for key, value in state.items() if key in keys or key == _INTERRUPT}
