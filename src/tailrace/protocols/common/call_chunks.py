"""A message's tool calls as LangChain's `tool_call_chunks`."""

from tailrace.events import ToolArgumentsDelta
from tailrace.jsontext import Json


class CallChunks:
    """Clients add chunks up field by field, so only a call's first has its name and id."""

    def __init__(self) -> None:
        self._indexes: dict[str, int] = {}

    def of(self, delta: ToolArgumentsDelta) -> Json:
        first = delta.call_id not in self._indexes
        return {
            "name": delta.name if first else None,
            "args": delta.text,
            "id": delta.call_id if first else None,
            "index": self._indexes.setdefault(delta.call_id, len(self._indexes)),
            "type": "tool_call_chunk",
        }
