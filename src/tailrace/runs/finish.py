"""Finishes a run whose ending is decided: close its log, settle its turn, and commit it all."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from tailrace.db.outbox import Row, write_rows
from tailrace.db.tables import checkpoints, logs, runs, threads, turns, usage
from tailrace.db.tables.runs import NOBODY
from tailrace.errors import StorageError
from tailrace.events import (
    Event,
    Failure,
    InterruptRaised,
    MessageStarted,
    ModelCalled,
    RunFinished,
)
from tailrace.jsontext import Json
from tailrace.models.prices import cost_of
from tailrace.records import Run, RunKind
from tailrace.runs import outcome
from tailrace.runs.admission import next_attempt
from tailrace.runs.edited_input import EditedInput
from tailrace.runs.hooks import Hooks, logging_failure
from tailrace.runs.live_run import LiveRun, Phase
from tailrace.runs.outcome import Ending
from tailrace.runs.recording.transcript import transcript_of
from tailrace.runs.writer import RunLost
from tailrace.threads.repair import with_every_call_answered

MAX_RECOVERIES = 3
STORAGE_RETRY_SECONDS = 0.5
logger = logging.getLogger(__name__)


async def finish(live: LiveRun, hooks: Sequence[Hooks]) -> None:
    """Commit the turn, and only then log the last event. It keeps trying until it can."""
    if live.phase is Phase.ABANDONED:
        return
    assert live.ending
    live.close_log(live.ending)
    finished = live.last_event(live.ending)
    while True:
        try:
            live.run = await _store(live, live.ending, finished, hooks)
            break
        except RunLost:
            live.abandon(outcome.INTERRUPTED)
            return
        except StorageError as error:
            if not live.log.ended:
                live.ending = outcome.failed(Failure(error.code, error.message))
                finished = live.last_event(live.ending)
                live.log.end(finished)
            await asyncio.sleep(STORAGE_RETRY_SECONDS)
    for hook in hooks:
        await logging_failure(hook.run_finished(live.run))
    live.log.end(finished)


async def _store(
    live: LiveRun, ending: Ending, finished: RunFinished, hooks: Sequence[Hooks]
) -> Run:
    turn, discard_from, edited_input = None, None, None
    if ending.discards:
        discard_from = await live.cursor.first_checkpoint()
    elif live.options.has_checkpoints:
        turn = await _settle_turn(live, ending) | {"ended_at": finished.at}
        edited_input = await EditedInput.of(live.cursor, live.recorder.edits)
    live.begin_commit()
    transaction = _LastTransaction(
        live.run,
        live.writer.worker,
        live.log.events[:-1] if live.log.ended else live.log.events.copy(),
        finished,
        live.writer.outbox.peek()[0],
        paged=live.writer.paged > 0,
        stateless=not live.options.has_checkpoints,
        hooks=hooks,
        turn=turn,
        edited_input=edited_input,
        discards=ending.discards,
        discard_from=discard_from,
        recovery=_recovery_of(live) if ending.recovers else None,
    )
    return await live.writer.write_last(transaction.commit)


async def _settle_turn(live: LiveRun, ending: Ending) -> Json:
    """Repair the state if the run was cut short, and return the turn's new columns."""
    cursor = live.cursor
    messages = transcript_of(
        await cursor.messages(), live.log.events, live.recorder, is_cut_short=ending.needs_repair
    )
    if ending.needs_repair:
        messages = with_every_call_answered(messages)
        try:
            await cursor.repair(messages if live.agent.chats else [])
        except (StorageError, RunLost):
            raise
        except Exception:  # a user's reducer, say; the run must end all the same
            logger.exception("Run %s could not repair its thread", live.run.id)
    thread_id = live.run.thread_id
    contents = turns.contents(cursor.saver.packer(thread_id), messages)
    return contents | {"checkpoint_id": cursor.saver.head(thread_id)}


def _recovery_of(live: LiveRun) -> Run | None:
    """The run that is to go on with the turn, for any server to take, if one may."""
    run = live.run
    if live.agent.recovery == "none" or live.options.stateless:
        return None
    if run.brought_secrets or run.recoveries >= MAX_RECOVERIES:
        return None
    recovery = next_attempt(run, RunKind.RECOVERY, NOBODY)
    recovery.recoveries = run.recoveries + 1
    recovery.options = run.options | {"on_disconnect": "continue"}
    return recovery


@dataclass
class _LastTransaction:
    """All that a run's end writes. It runs off the event loop, so it holds no live object."""

    run: Run
    worker: str
    events: list[Event]  # the whole log, less its last event
    finished: RunFinished
    rows: list[Row]
    paged: bool
    stateless: bool
    hooks: Sequence[Hooks]
    turn: Json | None = None  # its new columns
    edited_input: EditedInput | None = None
    discards: bool = False
    discard_from: str | None = None  # a checkpoint's id
    recovery: Run | None = None

    def commit(self, connection: Connection) -> Run:
        run, changes = self.run, self._changes()
        if not self.stateless:
            # First, because whoever locks a thread and its runs does so in that order.
            threads.touch(connection, run.thread)
        if not runs.change_own(connection, run.id, self.worker, **changes):
            stored = runs.find(connection, run.id)
            if stored and stored.finished_at == self.finished.at:
                return stored  # an earlier try committed, though its reply was lost
            raise RunLost
        write_rows(connection, self.rows)
        logs.compact(connection, run, [*self.events, self.finished], paged=self.paged)
        if self.stateless:
            threads.forget(connection, run.thread)
        elif self.turn:
            turns.UPDATE.run(connection, run.thread.where(of_number=run.turn, **self.turn))
        elif self.discards and run.kind.opens_turn:
            turns.REMOVE.run(connection, run.thread.where(of_number=run.turn))
        if self.edited_input:
            self.edited_input.store(connection, run)
        if self.discard_from:
            checkpoints.remove_from(connection, run.thread, self.discard_from)
            if run.kind is RunKind.FORK:
                self._return_to_branch(connection)
        if self.recovery:
            _add_unless_taken_up(connection, self.recovery)
        for hook in self.hooks:
            hook.run_ending(connection, run)
        return replace(run, **changes)

    def _return_to_branch(self, connection: Connection) -> None:
        thread = self.run.thread
        lineage = checkpoints.lineage(connection, thread, checkpoints.latest_id(connection, thread))
        turns.show_branch(connection, thread, lineage, before=self.run.turn)

    def _changes(self) -> dict[str, Any]:
        finished, events = self.finished, self.events
        started = (event for event in events if type(event) is MessageStarted)
        interrupts = []
        if finished.status == "waiting":
            interrupts = [e.interrupt for e in events if type(e) is InterruptRaised]
        return {
            "status": finished.status,
            "worker": None,
            "finished_at": finished.at,
            "first_token_at": next((e.at for e in started if e.place.is_answer), None),
            "error_code": finished.error and finished.error.code,
            "error_message": finished.error and finished.error.message,
            "interrupts": interrupts,
            "input_tokens": finished.usage.input_tokens,
            "output_tokens": finished.usage.output_tokens,
            "cost": cost_of(e for e in events if type(e) is ModelCalled),
        }


def _add_unless_taken_up(connection: Connection, recovery: Run) -> None:
    """Add a recovery, unless a later attempt waits. A withdrawn one has kept its number."""
    attempts = usage.attempts(connection, recovery.thread, recovery.turn)
    if not any(attempt.live for attempt in attempts):
        runs.add(connection, replace(recovery, attempt=attempts[-1].attempt + 1))
