"""The one transaction that ends a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from tailrace.db.outbox import Row, write_rows
from tailrace.db.tables import checkpoints, logs, runs, threads, turns, usage
from tailrace.db.tables.runs import Run
from tailrace.events import ApprovalRequested, Event, MessageStarted, ModelCalled, RunFinished
from tailrace.jsontext import Json
from tailrace.models.prices import cost_of
from tailrace.runs.hooks import Watcher
from tailrace.runs.writer import RunLost


@dataclass
class Conclusion:
    run: Run
    worker: str
    events: list[Event]  # the whole log, less its last event
    finished: RunFinished
    rows: list[Row]
    paged: bool
    stateless: bool
    watchers: Sequence[Watcher]
    turn: Json | None = None  # its new columns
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
        elif self.discards and run.attempt == 1:
            turns.REMOVE.run(connection, run.thread.where(of_number=run.turn))
        if self.discard_from:
            checkpoints.remove_from(connection, run.thread, self.discard_from)
            if run.options.get("fork_from") is not None:
                self._return_to_branch(connection)
        if self.recovery:
            _add_unless_taken_up(connection, self.recovery)
        for watcher in self.watchers:
            watcher.run_ending(connection, run)
        return replace(run, **changes)

    def _return_to_branch(self, connection: Connection) -> None:
        thread = self.run.thread
        lineage = checkpoints.lineage(connection, thread, checkpoints.latest_id(connection, thread))
        turns.show_branch(connection, thread, lineage, before=self.run.turn)

    def _changes(self) -> dict[str, Any]:
        finished, events = self.finished, self.events
        asked = events if finished.status == "waiting" else ()
        return {
            "status": finished.status,
            "worker": None,
            "finished_at": finished.at,
            "first_token_at": next((e.at for e in events if type(e) is MessageStarted), None),
            "error_code": finished.error and finished.error.code,
            "error_message": finished.error and finished.error.message,
            "interrupts": [
                {"id": e.id, "value": e.value} for e in asked if type(e) is ApprovalRequested
            ],
            "input_tokens": finished.usage.input_tokens,
            "output_tokens": finished.usage.output_tokens,
            "cost": cost_of(e for e in events if type(e) is ModelCalled),
        }


def _add_unless_taken_up(connection: Connection, recovery: Run) -> None:
    """A later attempt may be waiting already, or may have been withdrawn and kept its number."""
    attempts = usage.attempts(connection, recovery.thread, recovery.turn)
    if not any(attempt.live for attempt in attempts):
        runs.add(connection, replace(recovery, attempt=attempts[-1].attempt + 1))
