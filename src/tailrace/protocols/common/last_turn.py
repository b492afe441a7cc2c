"""A graph's state as it is shown to a token that may not read a conversation back."""

from collections.abc import Collection
from typing import Any


def last_turn(value: Any, shared: Collection[str]) -> Any:
    """Cut each list of messages down to the last turn, and drop any summary of the others.

    It looks at any depth and under any key: a subgraph's update is its whole state, and a node
    may copy the conversation to a key of its own. `shared` are the keys that the operator shows.
    """
    if isinstance(value, list):
        asked = (place for place, item in enumerate(value) if _is_question(item))
        return [last_turn(item, shared) for item in value[max(asked, default=0) :]]
    if isinstance(value, dict):
        hidden = ("summary",) if "messages" in value and "summary" not in shared else ()
        return {key: last_turn(item, shared) for key, item in value.items() if key not in hidden}
    return value


def _is_question(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "human"
