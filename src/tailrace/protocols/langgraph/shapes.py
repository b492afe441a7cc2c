"""Threads, runs and states as the SDKs read them."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from langchain_core.runnables import RunnableConfig
from langgraph.types import PregelTask, StateSnapshot

from tailrace.jsontext import Json, plain
from tailrace.records import Run, Status, Thread
from tailrace.runs.request import RunOptions

T = TypeVar("T")
THREAD = "/threads/{thread_id:path}"
RunStatus = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
ThreadStatus = Literal["idle", "busy", "interrupted", "error"]

RUN_STATUSES: dict[Status, RunStatus] = {
    "queued": "pending",
    "running": "running",
    "completed": "success",
    "failed": "error",
    "stopped": "interrupted",
    "waiting": "interrupted",
}
THREAD_STATUSES: dict[Status, ThreadStatus] = {
    "queued": "busy",
    "running": "busy",
    "completed": "idle",
    "failed": "error",
    "stopped": "idle",
    "waiting": "interrupted",
}
# An exception's own text may hold anything.
STEP_FAILED = "The step failed. Its run has the error."


def statuses_shown_as(shown: T | None, names: Mapping[Status, T]) -> list[Status] | None:
    return None if shown is None else [status for status, name in names.items() if name == shown]


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def path_of(run: Run) -> str:
    """A run's path from the API's root: both SDKs put their base URL before it."""
    return f"/threads/{quote(run.thread_id, safe='')}/runs/{run.id}"


def selected(fields: Json, names: Collection[str] | None) -> Json:
    return {name: value for name, value in fields.items() if name in names} if names else fields


def run_shape(run: Run) -> Json:
    return {
        "run_id": run.id,
        "thread_id": run.thread_id,
        "assistant_id": run.agent,
        "created_at": timestamp(run.created_at),
        "updated_at": timestamp(run.finished_at or run.created_at),
        "status": RUN_STATUSES[run.status],
        "metadata": run.metadata,
        "multitask_strategy": RunOptions.of(run).view.get("multitask_strategy", "enqueue"),
    }


def thread_shape(thread: Thread, status: Status, state: StateSnapshot | None) -> Json:
    # agent-chat-ui lists threads by these two, and never sets them.
    agent = {"graph_id": thread.agent, "assistant_id": thread.agent} if thread.agent else {}
    tasks = state.tasks if state else ()
    return {
        "thread_id": thread.thread_id,
        "created_at": timestamp(thread.created_at),
        "updated_at": timestamp(thread.updated_at),
        "state_updated_at": (state and state.created_at) or timestamp(thread.updated_at),
        "metadata": thread.metadata | agent,
        "status": THREAD_STATUSES[status],
        "values": plain(state.values) if state and state.values != {} else None,
        "interrupts": {task.id: plain(task.interrupts) for task in tasks if task.interrupts},
    }


def state_shape(state: StateSnapshot) -> Json:
    checkpoint = checkpoint_shape(state.config)
    parent = checkpoint_shape(state.parent_config) if state.parent_config else None
    return {
        "values": plain(state.values),
        "next": state.next,
        "tasks": [_task_shape(task) for task in state.tasks],
        "interrupts": plain(state.interrupts),
        "metadata": plain(state.metadata or {}),
        "created_at": state.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def checkpoint_shape(config: RunnableConfig) -> Json:
    address = config["configurable"]
    return {
        "thread_id": address["thread_id"],
        "checkpoint_ns": address.get("checkpoint_ns", ""),
        "checkpoint_id": address.get("checkpoint_id"),
        "checkpoint_map": address.get("checkpoint_map"),
    }


def _task_shape(task: PregelTask) -> Json:
    inner: Any = task.state  # a subgraph's state, or only its address
    is_loaded = isinstance(inner, StateSnapshot)
    return {
        "id": task.id,
        "name": task.name,
        "path": plain(task.path),
        "error": STEP_FAILED if task.error else None,
        "interrupts": plain(task.interrupts),
        "checkpoint": checkpoint_shape(inner) if inner and not is_loaded else None,
        "state": state_shape(inner) if is_loaded else None,
        "result": plain(task.result),
    }
