"""`/stream_log`: the run and its steps, as patches to one JSON document."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from tailrace.jsontext import Json
from tailrace.protocols.langserve.steps import Step, StepsEncoder
from tailrace.protocols.langserve.stream import data
from tailrace.records import Run


class StreamLogEncoder(StepsEncoder):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._paths: dict[str, str] = {}  # by span
        self._keys: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._last_chunk: Any = None

    def started(self, step: Step, record: Json) -> Iterable[bytes]:
        kind = "llm" if step.type == "chat_model" else step.type
        entry: Json = {"id": step.id, "name": step.name, "type": kind}
        entry |= {"streamed_output": [], "final_output": None}
        if step.id == self.run.id:
            return (_patch(*_opening("replace", "", entry | {"logs": {}})),)
        step.shown = self.filters.admit(step.name, kind, step.tags)
        if not step.shown:
            return ()
        path = self._paths[step.id] = self._new_path(step.name)
        entry |= {"tags": step.tags, "metadata": step.metadata, "streamed_output_str": []}
        entry |= {"start_time": _timestamp(record["at"]), "end_time": None}
        return (_patch(*_opening("add", path, entry)),)

    def streamed(self, step: Step, chunk: Any) -> Iterable[bytes]:
        if step.id == self.run.id:
            self._last_chunk = chunk
        return (_patch(_add(f"{self._paths.get(step.id, '')}/streamed_output/-", chunk)),)

    def summed(self, record: Json) -> Iterable[bytes]:
        total = record.get("total", self._last_chunk)
        return (_patch({"op": "replace", "path": "/final_output", "value": total}),)

    def token(self, step: Step, text: str, chunk: Json) -> bytes:
        path = self._paths[step.id]
        return _patch(
            _add(f"{path}/streamed_output_str/-", text),
            _add(f"{path}/streamed_output/-", chunk if step.type == "chat_model" else text),
        )

    def ended(self, step: Step, record: Json) -> Iterable[bytes]:
        path = self._paths.pop(step.id)
        output = _final_output(step, record) if record["event"] == "end" else None
        end_time = _timestamp(record["at"])
        return (_patch(_add(f"{path}/final_output", output), _add(f"{path}/end_time", end_time)),)

    def _new_path(self, name: str) -> str:
        """A step's key is its name, then `name:2` and so on."""
        key = name
        while key in self._keys:
            self._repeats[name] += 1
            key = f"{name}:{self._repeats[name] + 1}"
        self._keys.add(key)
        return "/logs/" + key.replace("~", "~0").replace("/", "~1")


def _opening(op: str, path: str, entry: Json) -> list[Json]:
    if entry["type"] != "tool":
        return [{"op": op, "path": path, "value": entry}]
    # The Python client takes any object of this type for a ToolMessage, and crashes on it.
    untyped = {key: value for key, value in entry.items() if key != "type"}
    return [{"op": op, "path": path, "value": untyped}, _add(f"{path}/type", "tool")]


def _final_output(step: Step, record: Json) -> Any:
    output = record["output"]
    if step.type == "retriever":
        return {"documents": output}
    if step.type in ("llm", "chat_model", "prompt") or record.get("keyed"):
        return output
    return {"output": output}


def _add(path: str, value: Any) -> Json:
    return {"op": "add", "path": path, "value": value}


def _patch(*ops: Json) -> bytes:
    return data({"ops": ops})


def _timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
