"""Leaves a thread exactly as it was before a run."""

from dataclasses import dataclass

from sqlalchemy import Connection

from tailrace.db.checkpoints.packer import Packer
from tailrace.db.outbox import Outbox
from tailrace.db.tables import checkpoints, savepoints, threads, turns, usage
from tailrace.records import Run, RunKind, Turn
from tailrace.runs.prepare import ThreadCursor


@dataclass(frozen=True)
class Rollback:
    """A plain new turn only adds to its thread. Any other run has a savepoint once it starts."""

    first_checkpoint: str | None  # of a new turn

    @staticmethod
    async def of(cursor: ThreadCursor) -> "Rollback":
        if cursor.run.kind is RunKind.NEW:
            return Rollback(await cursor.first_checkpoint())
        return Rollback(None)

    def apply(self, connection: Connection, run: Run) -> None:
        """Called once the run is on record as undone."""
        thread = run.thread
        if not savepoints.restore(connection, run) and self.first_checkpoint:
            checkpoints.remove_from(connection, thread, self.first_checkpoint)
            if latest := checkpoints.latest_id(connection, thread):
                checkpoints.drop_writes(connection, thread, latest)  # a delta channel's input
        attempts = usage.attempts(connection, thread, run.turn)
        others = [attempt for attempt in attempts if not attempt.undone]
        if not others:
            _remove_turn(connection, run)
        elif run.kind.opens_turn and all(other.origin != run.origin for other in others):
            # A resume is queued behind it. It needs the turn, but not its message.
            empty = turns.contents(Packer(thread, Outbox()), [])
            turns.UPDATE.run(connection, thread.where(of_number=run.turn, **empty))


def _remove_turn(connection: Connection, run: Run) -> None:
    """If the turn gave the thread its title, the next question does."""
    thread = threads.find(connection, run.thread)
    turn = turns.find(connection, run.thread, run.turn)
    turns.REMOVE.run(connection, run.thread.where(of_number=run.turn))
    if thread and turn and thread.title == _title_from([turn]):
        title = _title_from(turns.transcript(connection, run.thread))
        threads.touch(connection, run.thread, title=title)


def _title_from(transcript: list[Turn]) -> str | None:
    asked = (str(m.text) for turn in transcript for m in turn.messages if m.type == "human")
    return threads.title_for(next(asked, ""))
