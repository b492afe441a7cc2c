"""Leaves a thread's graph state fit for another turn, in a way that a retry can undo."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.pregel import Pregel

from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.threads.messages import Writes
from tailrace.threads.unwritten import is_aside

REPAIR = "repair"  # a key of a checkpoint's metadata
_NO_TASK = "00000000-0000-0000-0000-000000000000"


async def repair(
    graph: Pregel[Any, Any, Any, Any],
    saver: Checkpointer,
    config: RunnableConfig,
    turn: Sequence[BaseMessage],
) -> None:
    """End the step that was under way, and add the messages of `turn` that the state lacks.

    An update "as END" runs no node and no edge. It applies the writes of the tasks that had
    finished, which LangGraph would otherwise drop, and any writes that belong to no task.
    """
    marked: RunnableConfig = {**config, "metadata": {**config["metadata"], REPAIR: True}}
    ended = await graph.aupdate_state(marked, None, as_node=END)
    marked["configurable"] = config["configurable"] | ended["configurable"]
    state = (await graph.aget_state(marked)).values
    if missing := _missing(turn, [*Writes().held_by(state)]):
        has_no_reducer = isinstance(graph.channels["messages"], LastValue)
        kept = state.get("messages", []) if has_no_reducer else []
        await saver.aput_writes(ended, [("messages", [*kept, *missing])], _NO_TASK)
        await graph.aupdate_state(marked, None, as_node=END)


def is_repair_by(saved: CheckpointTuple, origin: str) -> bool:
    return bool(saved.metadata.get(REPAIR)) and saved.metadata.get("run_id") == origin


def _missing(turn: Sequence[BaseMessage], state: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Only from the turn's last message in the state on: the graph may have trimmed others."""
    turn = [message for message in turn if not is_aside(message)]
    positions = {message.id: position for position, message in enumerate(state)}
    present = [i for i, m in enumerate(turn) if m.id in positions and m.type != "tool"]
    if not present:
        return list(turn)
    since = state[positions[turn[present[-1]].id] :]
    held = set(map(_gist, since))
    later = turn[present[-1] + 1 :]
    return [m for m in later if m.type == "human" or _gist(m) not in held]


def _gist(message: BaseMessage) -> object:
    """The state may have a message under another id, or under none, as a tuple."""
    if isinstance(message, ToolMessage):
        return message.tool_call_id
    calls = getattr(message, "tool_calls", ())
    return message.type, message.text.strip(), *(call["id"] for call in calls)
