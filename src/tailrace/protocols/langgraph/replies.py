"""The replies, for OpenAPI. `select` may leave out any key."""

from typing import Any

from typing_extensions import TypedDict

from tailrace.jsontext import Json
from tailrace.protocols.langgraph.shapes import RunStatus, ThreadStatus


class AssistantReply(TypedDict, total=False):
    assistant_id: str
    graph_id: str
    name: str
    description: str | None
    config: Json
    context: Json
    metadata: Json
    version: int
    created_at: str
    updated_at: str


class ThreadReply(TypedDict, total=False):
    thread_id: str
    created_at: str
    updated_at: str
    state_updated_at: str
    metadata: Json
    status: ThreadStatus
    values: Any
    interrupts: dict[str, list[Json]]
    extracted: Json
    error: Json


class RunReply(TypedDict, total=False):
    run_id: str
    thread_id: str
    assistant_id: str
    created_at: str
    updated_at: str
    status: RunStatus
    metadata: Json
    multitask_strategy: str


class CheckpointReply(TypedDict):
    thread_id: str
    checkpoint_ns: str
    checkpoint_id: str | None
    checkpoint_map: dict[str, str] | None


class StateReply(TypedDict, total=False):
    values: Any
    next: list[str]
    tasks: list[Json]
    interrupts: list[Json]
    metadata: Json
    created_at: str | None
    checkpoint: CheckpointReply
    parent_checkpoint: CheckpointReply | None
    checkpoint_id: str | None
    parent_checkpoint_id: str | None
