"""Decides when a user's graph has done work that a crash must not make it do again.

Any node may have a side effect, and the next may block the event loop and with it the periodic
flush. So a step is committed before the next one starts. Nothing is committed for taking the input,
for a node that is known to be pure, or for the root graph's last step, which the run's end commits.
"""

from collections.abc import Awaitable, Callable, Collection

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.constants import START

FINISHED_CALL = "__finished_call__"  # the channel of a write that holds a tool call's result
# The channels of results that come while their node goes on. The first is a `@task`'s.
PARTIAL_RESULTS = frozenset({"__return__", FINISHED_CALL})
_SENDS = "__pregel_tasks"
_TRIGGERS = START, "branch:to:", "join:"  # how the channels that start a node are named


class FinishedWork:
    def __init__(self, commit: Callable[[], Awaitable[None]], pure_nodes: Collection[str]) -> None:
        self._commit = commit
        self._pure_nodes = pure_nodes
        self._uncommitted: set[str] = set()  # namespaces
        self._lone_steps: dict[str, str] = {}  # by namespace, a checkpoint with only one task

    def before_writes(self, namespace: str, channels: Collection[str], task_path: str) -> None:
        if self._is_work(namespace, channels, task_path):
            self._uncommitted.add(namespace)

    async def after_writes(
        self, namespace: str, checkpoint_id: str | None, channels: Collection[str], task_path: str
    ) -> None:
        """Commit a finished task, unless its step's checkpoint is about to."""
        is_alone = self._lone_steps.get(namespace) == checkpoint_id
        ends_step = is_alone and PARTIAL_RESULTS.isdisjoint(channels)
        if self._is_work(namespace, channels, task_path) and not ends_step:
            await self._commit()

    async def after_checkpoint(self, namespace: str, checkpoint: Checkpoint) -> None:
        tasks = _count_tasks(checkpoint)
        if tasks == 1:
            self._lone_steps[namespace] = checkpoint["id"]
        if namespace in self._uncommitted and (tasks or namespace):
            self._uncommitted.discard(namespace)
            await self._commit()

    def _is_work(self, namespace: str, channels: Collection[str], task_path: str) -> bool:
        """Whether these are the results of a task that may have had a side effect."""
        node = task_path.rpartition(", ")[2]
        if node == START or (not namespace and node in self._pure_nodes):
            return False
        return any(channel not in WRITES_IDX_MAP for channel in channels)  # no error or interrupt


def _count_tasks(checkpoint: Checkpoint) -> int:
    updated = checkpoint.get("updated_channels") or ()
    triggered = [name for name in updated if name.startswith(_TRIGGERS)]
    return len(triggered) + len(checkpoint["channel_values"].get(_SENDS) or ())
