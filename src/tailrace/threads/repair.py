"""Leaves a thread's graph state fit for another turn, in a way that a retry can undo."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.types import Overwrite

from tailrace.agents.builtin.prompts import DENIED
from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.tables.savepoints import NO_TASK
from tailrace.interrupts import DENIAL
from tailrace.threads.edits import is_withheld
from tailrace.threads.messages import Writes
from tailrace.threads.unwritten import is_aside

REPAIR = "repair"  # a key of a checkpoint's metadata
STAND_IN = "stand_in"  # a key of a made-up result's `response_metadata`
UNFINISHED = "The run ended before this call did. It may or may not have taken effect."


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
    held = [*Writes().held_by(state)]
    if missing := _still_blocked(turn, held) + _missing(turn, held):
        has_no_reducer = isinstance(graph.channels["messages"], LastValue)
        kept = state.get("messages", []) if has_no_reducer else []
        await saver.aput_writes(ended, [("messages", [*kept, *missing])], NO_TASK)
        await graph.aupdate_state(marked, None, as_node=END)


async def overwrite(
    graph: Pregel[Any, Any, Any, Any],
    saver: Checkpointer,
    config: RunnableConfig,
    messages: list[Any],
) -> None:
    """Replace the state's messages, whatever their reducer is."""
    ended = await graph.aupdate_state(config, None, as_node=END)
    await saver.aput_writes(ended, [("messages", Overwrite(messages))], NO_TASK)
    at_end = config["configurable"] | ended["configurable"]
    await graph.aupdate_state({**config, "configurable": at_end}, None, as_node=END)


def is_repair_by(saved: CheckpointTuple, origin: str) -> bool:
    return bool(saved.metadata.get(REPAIR)) and saved.metadata.get("run_id") == origin


def stand_in(call_id: str, name: str, text: str) -> ToolMessage:
    """A result for a call that has none, since providers refuse a call without one."""
    return ToolMessage(
        text,
        id=str(uuid4()),
        tool_call_id=call_id,
        name=name,
        status="error",
        response_metadata={STAND_IN: True},
    )


def with_every_call_answered(
    messages: Sequence[BaseMessage], *, denied: bool = False
) -> list[BaseMessage]:
    """Add a stand-in for each result that is missing. It says "unfinished", or "denied"."""
    answered: list[BaseMessage] = []
    waiting: dict[str, str] = {}  # the tools' names, by call id

    def answer_waiting() -> None:
        for call_id, name in waiting.items():
            result = stand_in(call_id, name, DENIED if denied else UNFINISHED)
            if denied:
                result.response_metadata[DENIAL] = True
            answered.append(result)
        waiting.clear()

    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
        else:
            answer_waiting()
        if isinstance(message, AIMessage):
            waiting.update({call["id"] or "": call["name"] for call in message.tool_calls})
        answered.append(message)
    answer_waiting()
    return answered


def _still_blocked(turn: Sequence[BaseMessage], state: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The stand-ins for blocked messages that the state holds. Each replaces its own, by id."""
    ids = {message.id for message in state if not is_withheld(message)}
    return [message for message in turn if is_withheld(message) and message.id in ids]


def _missing(turn: Sequence[BaseMessage], state: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The turn's messages after the last that the state has. The graph may have trimmed others."""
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
    """What identifies a message that the state may hold under another id, or under none."""
    if isinstance(message, ToolMessage):
        return message.tool_call_id
    calls = getattr(message, "tool_calls", ())
    return message.type, message.text.strip(), *(call["id"] for call in calls)
