"""Finishes a run whose ending is decided: close its log, settle its turn, and commit it all."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from sqlalchemy import Connection

from tailrace.db.checkpoints.unstorable import naming_unstorable, storable
from tailrace.db.outbox import Row, write_rows
from tailrace.db.tables import logs, runs, savepoints, threads, turns
from tailrace.db.tables.runs import NOBODY
from tailrace.errors import StorageError, TailraceError
from tailrace.events import (
    Event,
    Failure,
    InterruptRaised,
    MessageStarted,
    ModelCalled,
    RunFinished,
    RunStarted,
    Usage,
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
from tailrace.runs.rollback import Rollback
from tailrace.runs.writer import RunLost
from tailrace.threads.repair import with_every_call_answered

MAX_RECOVERIES = 3
STORAGE_RETRY_SECONDS = 0.5
logger = logging.getLogger(__name__)


async def finish(live: LiveRun, hooks: Sequence[Hooks]) -> None:
    """Commit the turn, and only then log the last event.

    It waits for storage for as long as it takes. Any other error becomes the run's failure.
    """
    if live.phase is Phase.ABANDONED:
        return
    assert live.ending
    live.close_log(live.ending)
    try:
        finished = await _store_what_can_be(live, hooks)
    except RunLost:
        live.abandon(outcome.INTERRUPTED)
        return
    for hook in hooks:
        await logging_failure(hook.run_finished(live.run))
    live.log.end(finished)


async def _store_what_can_be(live: LiveRun, hooks: Sequence[Hooks]) -> RunFinished:
    """Store the run as it ended; else as failed, with its turn repaired; else only its failure."""
    try:
        return await _store(live, partial(_whole_run, live, hooks))
    except RunLost:
        raise
    except Exception as error:
        live.ending = _failure_to_store(live, error)
    try:
        return await _store(live, partial(_whole_run, live, hooks))
    except RunLost:
        raise
    except Exception:
        logger.exception("Run %s could not store its turn", live.run.id)
    return await _store(live, partial(_failure_alone, live))


async def _store(
    live: LiveRun, draft: Callable[[RunFinished], Awaitable["_LastTransaction"]]
) -> RunFinished:
    finished = None
    while True:
        assert live.ending
        finished = finished or live.last_event(live.ending)
        try:
            transaction = await draft(finished)
            live.begin_commit()
            live.run = await live.writer.write_last(transaction.commit)
            return finished
        except StorageError as error:
            if not live.log.ended:
                live.ending = outcome.failed(Failure(error.code, error.message))
                finished = live.last_event(live.ending)
                live.log.end(finished)
            await asyncio.sleep(STORAGE_RETRY_SECONDS)


def _failure_to_store(live: LiveRun, error: Exception) -> Ending:
    if isinstance(error, TailraceError):
        return live.ending_for(error)
    logger.error("Run %s could not be stored", live.run.id, exc_info=error)
    message = (
        f"The turn could not be stored ({type(error).__name__}). The server's log has the "
        f"traceback, under run {live.run.id}."
    )
    return outcome.failed(Failure("internal_error", message))


async def _whole_run(
    live: LiveRun, hooks: Sequence[Hooks], finished: RunFinished
) -> "_LastTransaction":
    ending, cursor = live.ending, live.cursor
    assert ending
    turn, edited_input, rollback = None, None, None
    if ending.rolls_back:
        rollback = await Rollback.of(cursor)
    elif live.options.has_checkpoints:
        turn = await _settle_turn(live, ending) | {"ended_at": finished.at}
        edited_input = await EditedInput.of(cursor, live.recorder.edits)
    events = live.log.events[:-1] if live.log.ended else live.log.events.copy()
    return _LastTransaction(
        live.run,
        live.writer.worker,
        events,
        finished,
        _record_of(events, finished) | {"undone": ending.undoes},
        live.writer.outbox.peek()[0],
        paged=live.writer.paged > 0,
        stateless=not live.options.has_checkpoints,
        has_savepoint=cursor.has_savepoint or live.is_adopted,
        hooks=hooks,
        turn=turn,
        edited_input=edited_input,
        rollback=rollback,
        recovery=_recovery_of(live) if ending.recovers else None,
    )


async def _failure_alone(live: LiveRun, finished: RunFinished) -> "_LastTransaction":
    """End the run with nothing that its graph made, so that the thread is free."""
    finished = replace(finished, usage=Usage())
    return _LastTransaction(
        live.run,
        live.writer.worker,
        [RunStarted(live.run.created_at)],
        finished,
        _record_of([], finished),
        [],
        paged=True,
        stateless=not live.options.has_checkpoints,
        has_savepoint=True,
        hooks=(),
    )


async def _settle_turn(live: LiveRun, ending: Ending) -> Json:
    """Repair the state if the run was cut short, and return the turn's new columns."""
    cursor = live.cursor
    saved = None
    if ending.needs_repair:
        with _logging_failure_to_repair(live):
            saved = await cursor.find_place_to_repair()
    messages = transcript_of(
        await cursor.messages(), live.log.events, live.recorder, is_cut_short=ending.needs_repair
    )
    if ending.asks_again:
        messages = await cursor.finished_among(messages)
    if ending.needs_repair:
        messages = [*map(storable, with_every_call_answered(messages))]
        with _logging_failure_to_repair(live):
            await cursor.repair(saved, messages if live.agent.chats else [])
    thread_id = live.run.thread_id
    with naming_unstorable([("messages", messages)]):
        contents = turns.contents(cursor.saver.packer(thread_id), messages)
    return contents | {"checkpoint_id": cursor.saver.head(thread_id)}


@contextmanager
def _logging_failure_to_repair(live: LiveRun) -> Iterator[None]:
    try:
        yield
    except (StorageError, RunLost):
        raise
    except (Exception, SystemExit):  # a user's reducer, say; the run must end all the same
        logger.exception("Run %s could not repair its thread", live.run.id)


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
    changes: Json  # to the run's record
    rows: list[Row]
    paged: bool
    stateless: bool
    has_savepoint: bool
    hooks: Sequence[Hooks]
    turn: Json | None = None  # its new columns
    edited_input: EditedInput | None = None
    rollback: Rollback | None = None
    recovery: Run | None = None

    def commit(self, connection: Connection) -> Run:
        run, changes = self.run, self.changes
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
        elif self.rollback:
            self.rollback.apply(connection, run)
        if self.has_savepoint:
            savepoints.release(connection, run)
        if self.edited_input:
            self.edited_input.store(connection, run)
        if self.recovery:
            _add_unless_taken_up(connection, self.recovery)
        for hook in self.hooks:
            hook.run_ending(connection, run)
        return replace(run, **changes)


def _record_of(events: Sequence[Event], finished: RunFinished) -> Json:
    """The columns of a run's record that say how it ended."""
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
    """Add a recovery, unless a client's retry of the turn is queued already."""
    thread, turn = recovery.thread, recovery.turn
    if not any(run.turn == turn for run in runs.live(connection, thread)):
        runs.add(
            connection, replace(recovery, attempt=turns.next_attempt(connection, thread, turn))
        )
