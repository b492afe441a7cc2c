"""Changes a thread's graph state between runs, and its transcript to match.

The graph works on a draft, which one transaction stores unless the thread has moved meanwhile.
The update is recorded as a run that has ended, so that later runs take their place after it.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite, get_checkpoint_id
from langgraph.errors import InvalidUpdateError
from langgraph.types import StateSnapshot, StateUpdate
from sqlalchemy import Connection

from tailrace.access.principal import Principal
from tailrace.db import Database
from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.outbox import Outbox, Row, write_rows
from tailrace.db.tables import checkpoints, logs, runs, threads, turns
from tailrace.errors import Conflict, InvalidRequest, TailraceError
from tailrace.events import RunFinished, RunStarted, Usage
from tailrace.jsontext import Json
from tailrace.records import Run, RunKind, Thread, ThreadKey
from tailrace.runs import outcome
from tailrace.runs.engine import Engine
from tailrace.runs.request import messages_in, new_id
from tailrace.threads.repair import repair
from tailrace.threads.state import ThreadState

STATE_UPDATE = "state_update"  # the `protocol` of an update's record
Supersteps = Sequence[Sequence[StateUpdate]]
logger = logging.getLogger(__name__)


async def update_state(
    engine: Engine,
    principal: Principal,
    state: ThreadState,
    supersteps: Supersteps,
    checkpoint_id: str | None = None,
) -> RunnableConfig:
    """Return the new checkpoint's address. Updating an earlier checkpoint forks the thread."""
    while True:
        last = await engine.database.read(_last_run, state.thread)
        change = await _draft(principal, state, supersteps, checkpoint_id, last)
        if await engine.database.write(change.commit):
            await engine.change_thread(state.thread)
            return change.after.config


def _last_run(connection: Connection, thread: ThreadKey) -> Run | None:
    if runs.live(connection, thread):
        raise Conflict(
            "This conversation is busy with a run. Wait for it to end, or cancel it, "
            "and then update the state."
        )
    return runs.last(connection, thread)


async def _draft(
    principal: Principal,
    state: ThreadState,
    supersteps: Supersteps,
    checkpoint_id: str | None,
    last: Run | None,
) -> "_Change":
    graph, run_id = state.graph, new_id()
    saver = _DraftSaver(state.database, state.thread.owner)
    before = await state.at(checkpoint_id)

    def config(at: str | None) -> RunnableConfig:
        return {**state.config(at, saver), "metadata": {"run_id": run_id}}

    try:
        if not before.created_at and (imported := messages_in(before.values)):
            await repair(graph, saver, config(None), imported)
            checkpoint_id = saver.head(state.thread.thread_id)
        address = await graph.abulk_update_state(config(checkpoint_id), supersteps)
        after = await graph.aget_state(config(get_checkpoint_id(address)))
    except TailraceError:
        raise
    except InvalidUpdateError as error:
        raise InvalidRequest(f"The graph refused the update: {error}") from error
    except (Exception, SystemExit) as error:  # from a reducer or an edge: it may say anything
        logger.warning("State update %s failed", run_id, exc_info=error)
        raise InvalidRequest(
            f"The graph raised {type(error).__name__} on these values. The server's log has the "
            f"traceback, under state update {run_id}."
        ) from error
    return _Change(principal, state, run_id, last, before, after, saver.rows)


class _DraftSaver(Checkpointer):
    """Stores nothing, but reads back what it was given."""

    def __init__(self, database: Database, owner: str) -> None:
        self._unsent = Outbox()
        super().__init__(database, owner, outbox=self._unsent, commit=self._keep_unsent)
        self._drafts: dict[str | None, CheckpointTuple] = {}
        self._writes: dict[str | None, list[PendingWrite]] = defaultdict(list)

    @property
    def rows(self) -> list[Row]:
        return self._unsent.peek()[0]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = self._drafts.get(get_checkpoint_id(config)) or await super().aget_tuple(config)
        if saved is None:
            return None
        writes = [*(saved.pending_writes or ()), *self._writes[saved.checkpoint["id"]]]
        return saved._replace(pending_writes=writes)

    async def aput(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        address = await super().aput(config, checkpoint, metadata, new_versions)
        parent = config if get_checkpoint_id(config) else None
        self._drafts[checkpoint["id"]] = CheckpointTuple(address, checkpoint, metadata, parent)
        return address

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await super().aput_writes(config, writes, task_id, task_path)
        self._writes[get_checkpoint_id(config)] += ((task_id, *write) for write in writes)

    async def _keep_unsent(self) -> None:
        pass


@dataclass
class _Change:
    principal: Principal
    state: ThreadState
    run_id: str
    last: Run | None  # the thread's last run when the draft was begun
    before: StateSnapshot
    after: StateSnapshot
    rows: list[Row]

    def commit(self, connection: Connection) -> bool:
        """Store the draft. False if another run or update has come first."""
        thread, at_root = self.state.thread, not self.state.namespace
        stored = threads.get(connection, thread, lock=True)
        last = _last_run(connection, thread)
        if (last and last.id) != (self.last and self.last.id):
            return False
        self._claim(connection, stored)
        base = get_checkpoint_id(self.before.config)
        forks = at_root and base != checkpoints.latest_id(connection, thread)
        run = self._record(connection, forks)
        write_rows(connection, self.rows)
        if forks:
            lineage = checkpoints.lineage(connection, thread, base)
            turns.show_branch(connection, thread, lineage, before=run.turn)
        if at_root:
            self._follow_in_transcript(connection, run, forks)
        return True

    def _claim(self, connection: Connection, thread: Thread) -> None:
        """Give the thread its agent and its title, as a first run would."""
        agent = self.state.agent.name
        if thread.agent not in (None, agent):
            raise Conflict(f"This conversation belongs to the agent {thread.agent!r}.")
        asked = (str(m.text) for m in messages_in(self.after.values) if m.type == "human")
        title = thread.title or threads.title_for(next(asked, ""))
        threads.touch(connection, thread.key, agent=agent, title=title)

    def _record(self, connection: Connection, forks: bool) -> Run:
        thread, last, now = self.state.thread, self.last, time.time()
        run = Run(
            **thread.columns,
            id=self.run_id,
            origin=self.run_id,
            turn=turns.next_number(connection, thread),
            kind=RunKind.UPDATE,
            agent=self.state.agent.name,
            assistant=self.state.agent.name,
            principal=self.principal.as_stored(),
            protocol=STATE_UPDATE,
            input=b"",
            fingerprint=b"",
            created_at=now,
            finished_at=now,
        )
        ending = outcome.COMPLETED
        if last and last.status == "waiting" and not forks:
            # The paused turn goes on from here, with what it was started with.
            run.turn, run.resumed_from = last.turn, last.id
            run.attempt = turns.next_attempt(connection, thread, last.turn)
            run.options = {"agent": last.options.get("agent", {})}
            run.brought_secrets = last.brought_secrets
            if self.after.next or self.state.namespace:
                ending = outcome.WAITING
        run.status = ending.status
        runs.add(connection, run)
        finished = RunFinished(now, ending.status, Usage(), ending.error)
        logs.compact(connection, run, [RunStarted(now), finished], paged=False)
        return run

    def _follow_in_transcript(self, connection: Connection, run: Run, forks: bool) -> None:
        """Edited and removed messages change in their own turns. New ones go in the update's."""
        thread, outbox = run.thread, Outbox()
        packer = Packer(thread, outbox)
        before = {message.id: message for message in messages_in(self.before.values)}
        after = {message.id: message for message in messages_in(self.after.values)}
        touched = {id for id in before.keys() | after.keys() if before.get(id) != after.get(id)}
        transcript = turns.transcript(connection, thread)
        own: list[BaseMessage] = []
        edits: dict[str, Json] = {}
        for turn in transcript:
            kept = [m for m in turn.messages if m.id in after or m.id not in touched]
            kept = [after[m.id] if m.id in touched else m for m in kept]
            if turn.number == run.turn:
                own = kept
            elif kept != turn.messages:
                edits[str(turn.number)] = {"before": turn.messages, "after": kept}
                contents = turns.contents(packer, kept)
                outbox.add(turns.UPDATE, thread.where(of_number=turn.number, **contents))
        shown = {message.id for turn in transcript for message in turn.messages}
        # A fork from the middle of a turn takes over that turn's earlier messages.
        own += (m for id, m in after.items() if id not in shown and (forks or id not in before))
        checkpoint_id = get_checkpoint_id(self.after.config)
        if edits:
            turns.record_edits(connection, packer, run.id, checkpoint_id, edits)
        ending = turns.contents(packer, own)
        ending |= {"checkpoint_id": checkpoint_id, "ended_at": run.finished_at}
        if run.resumed_from is None:
            opening = {"number": run.turn, "hidden": False, "started_at": run.created_at}
            outbox.add(turns.ADD, thread.columns | opening | ending)
        else:
            outbox.add(turns.UPDATE, thread.where(of_number=run.turn, **ending))
        write_rows(connection, outbox.peek()[0])
