"""What one reader wants to see of a run, and may."""

from collections.abc import Collection
from typing import Any, Literal

import msgspec

from tailrace.access.principal import Action
from tailrace.jsontext import Json
from tailrace.protocols.common.last_turn import last_turn
from tailrace.protocols.langgraph.shapes import STEP_FAILED
from tailrace.records import Run
from tailrace.runs.request import RunOptions

Mode = Literal[
    "values",
    "updates",
    "messages-tuple",
    "messages",
    "custom",
    "tools",
    "tasks",
    "checkpoints",
    "debug",
]
INSPECTING_MODES = frozenset({"tasks", "checkpoints", "debug"})
CAPTURED_MODES = INSPECTING_MODES | {"values", "updates"}  # any run's log can give the others


def grant_for_steps(*, stateless: bool) -> Action:
    """What the inspecting modes need. On a thread, they show its earlier turns."""
    return "debug" if stateless else "inspect"


class View(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    """The defaults are for a run that another protocol started."""

    stream_mode: tuple[Mode, ...] = ("messages-tuple", "custom")
    stream_subgraphs: bool = False
    multitask_strategy: str = "enqueue"
    last_turn_only: bool = False  # for a token that may not read a conversation back

    @staticmethod
    def of(run: Run) -> "View":
        return msgspec.convert(RunOptions.of(run).view, View)

    def shown(self, mode: str, data: Any, shared: Collection[str]) -> Any:
        """A captured item, less what this reader must not see."""
        if not isinstance(data, dict):
            return data
        if mode in INSPECTING_MODES:
            return _without_error_text(data)
        return last_turn(data, shared) if self.last_turn_only else data


def _without_error_text(item: Json) -> Json:
    changes: Json = {"error": STEP_FAILED} if item.get("error") else {}
    if "payload" in item:
        changes["payload"] = _without_error_text(item["payload"])
    if "tasks" in item:
        changes["tasks"] = [_without_error_text(task) for task in item["tasks"]]
    return item | changes
