"""A graph's state as it is shown to a token that may not read a conversation back."""

from typing import Any


def last_turn(value: Any) -> Any:
    """Cut each list of messages down to the last turn, and drop any summary of the others.

    It looks at any depth and under any key: a subgraph's update is its whole state, and a node
    may copy the conversation to a key of its own.
    """
    if isinstance(value, list):
        asked = (place for place, item in enumerate(value) if _is_question(item))
        return [last_turn(item) for item in value[max(asked, default=0) :]]
    if isinstance(value, dict):
        hidden = ("summary",) if "messages" in value else ()
        return {key: last_turn(item) for key, item in value.items() if key not in hidden}
    return value


def _is_question(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "human"
