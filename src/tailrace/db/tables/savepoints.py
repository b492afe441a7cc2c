"""What a run may change of its thread's past, kept until the run ends so that it can be undone.

A run mostly adds checkpoints, which a rollback removes. But it also writes answers and results onto
the checkpoints that it goes on from, a retry removes a repair, and a fork or a denial changes
earlier turns.
"""

from typing import Any

import msgspec
from langgraph.checkpoint.serde.types import ERROR
from sqlalchemy import ColumnElement, Connection, Table, delete, func, select

from tailrace.db.checkpoints.finished_work import PARTIAL_RESULTS
from tailrace.db.schema import checkpoint_writes as writes
from tailrace.db.schema import checkpoints, savepoints, turns
from tailrace.db.statements import insert_or_replace
from tailrace.records import Run, ThreadKey

NO_TASK = "00000000-0000-0000-0000-000000000000"  # LangGraph's id for a client's own writes
Rows = list[dict[str, Any]]


class Savepoint(msgspec.Struct):
    newest: str  # the run removes no checkpoint up to this id, and adds only greater ones
    fork_from: str | None
    checkpoints: Rows = []
    writes: Rows = []
    turns: Rows = []


def take(
    connection: Connection, run: Run, fork_from: str | None, removed_from: str | None
) -> Savepoint:
    """Copy the rows. The run is about to remove the checkpoints from `removed_from` on."""
    thread = run.thread
    newest = select(func.max(checkpoints.c.id)).where(_of(checkpoints, thread))
    if removed_from:
        newest = newest.where(checkpoints.c.id < removed_from)
    point = Savepoint(connection.scalar(newest) or "", fork_from)
    point.checkpoints = _rows(connection, checkpoints, _later_checkpoints(thread, point))
    point.writes = _rows(connection, writes, _open_writes(thread, point))
    changeable = _of(turns, thread) & (turns.c.number <= run.turn)
    if fork_from is None:  # it can change only its own turn and the one before
        shown = select(turns.c.number).where(changeable, ~turns.c.hidden).correlate(None)
        changeable &= turns.c.number.in_(shown.order_by(turns.c.number.desc()).limit(2))
    point.turns = _rows(connection, turns, changeable)
    return point


def keep(connection: Connection, run: Run, data: bytes) -> None:
    _put(connection, savepoints, [run.thread.columns | {"run_id": run.id, "data": data}])


def release(connection: Connection, run: Run) -> None:
    connection.execute(delete(savepoints).filter_by(**run.thread.columns, run_id=run.id))


def restore(connection: Connection, run: Run) -> bool:
    """Put the thread back as it was before the run. False if the run took no savepoint."""
    point = _find(connection, run)
    if point:
        _restore(connection, run.thread, point)
    return point is not None


def withdraw_answer(connection: Connection, run: Run) -> bool:
    """Undo a resume that failed, unless work that followed from its answer has finished.

    A node that ran beside the one that failed had an answer of its own, and stays finished.
    """
    point, thread = _find(connection, run), run.thread
    if point is None:
        return False
    if connection.scalar(select(checkpoints.c.id).where(_later_checkpoints(thread, point))):
        return False
    present = _rows(connection, writes, _open_writes(thread, point))
    added = [row for row in present if row not in point.writes]
    if any(row["channel"] in PARTIAL_RESULTS for row in added):
        return False
    failed = {row["task_id"] for row in added if row["channel"] == ERROR}
    finished = {row["task_id"] for row in added if row["position"] >= 0} - failed - {NO_TASK}
    _restore(connection, thread, point)
    _put(connection, writes, [row for row in added if row["task_id"] in finished])
    return True


def _find(connection: Connection, run: Run) -> Savepoint | None:
    query = select(savepoints.c.data).filter_by(**run.thread.columns, run_id=run.id)
    data = connection.scalar(query)
    return msgspec.msgpack.decode(data, type=Savepoint) if data else None


def _restore(connection: Connection, thread: ThreadKey, point: Savepoint) -> None:
    connection.execute(delete(writes).where(_open_writes(thread, point)))
    connection.execute(delete(checkpoints).where(_later_checkpoints(thread, point)))
    _put(connection, checkpoints, point.checkpoints)
    _put(connection, writes, point.writes)
    _put(connection, turns, point.turns)


def _later_checkpoints(thread: ThreadKey, point: Savepoint) -> ColumnElement[bool]:
    return _of(checkpoints, thread) & (checkpoints.c.id > point.newest)


def _open_writes(thread: ThreadKey, point: Savepoint) -> ColumnElement[bool]:
    """The writes of the checkpoint that the run forks from, and of all that had no child yet."""
    parents = select(checkpoints.c.parent_id).where(
        _of(checkpoints, thread),
        checkpoints.c.id <= point.newest,
        checkpoints.c.parent_id.is_not(None),
    )
    is_open = writes.c.checkpoint_id.not_in(parents) | (writes.c.checkpoint_id == point.fork_from)
    return _of(writes, thread) & is_open


def _of(table: Table, thread: ThreadKey) -> ColumnElement[bool]:
    return (table.c.owner == thread.owner) & (table.c.thread_id == thread.thread_id)


def _rows(connection: Connection, table: Table, where: ColumnElement[bool]) -> Rows:
    found = connection.execute(select(table).where(where)).mappings()
    return [{str(name): value for name, value in row.items()} for row in found]


def _put(connection: Connection, table: Table, rows: Rows) -> None:
    if rows:
        connection.execute(insert_or_replace(table), rows)
