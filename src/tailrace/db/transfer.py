"""Copies everything from one database to another, of either kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, exists, select, true, union

from tailrace.db import schema
from tailrace.db.database import Database
from tailrace.db.schema import runs, threads
from tailrace.db.statements import insert_if_absent
from tailrace.db.tables import files, mirrors
from tailrace.db.tables import threads as stored_threads
from tailrace.db.workers import ARCHIVED
from tailrace.records import ThreadKey

THREADS_PER_COMMIT = 50
ROWS_PER_STATEMENT = 200
# These describe a server, its live runs, its folder or its totals, not what users have stored.
NOT_COPIED = (
    schema.workers,
    schema.mirrors,
    schema.milestones,
    schema.file_usage,
    schema.savepoints,
)
OF_NO_THREAD = schema.file_contents, schema.files, schema.skills, schema.tokens
_OF_A_THREAD = [t for t in schema.metadata.sorted_tables if t not in (*NOT_COPIED, *OF_NO_THREAD)]


@dataclass
class Copied:
    threads: int = 0
    skipped: int = 0


def copy_all(
    source: Database, target: Database, owner: str | None, on_progress: Callable[[int, int], None]
) -> Copied:
    """Copy one owner's data, or everyone's. Both databases have been migrated to the newest format.

    A thread is copied whole or not at all, and never into one that the target has. So a copy that
    was cut off can be run again. A live run is copied as one that nobody is to go on with.
    """
    copied = Copied()
    done = 0
    with source.transaction(write=False, long=True) as reading:
        keys = sorted(_thread_keys(reading, _of_owner(threads, owner), _of_owner(runs, owner)))
        for table in OF_NO_THREAD:
            with target.transaction(write=True, long=True) as writing:
                _copy(reading, writing, table, _of_owner(table, owner))
                if table is schema.files:
                    files.recount_usage(writing)
        for batch_owner, ids in _batches(keys):
            with target.transaction(write=True, long=True) as writing:
                _copy_threads(reading, writing, batch_owner, ids, copied)
            done += len(ids)
            on_progress(done, len(keys))
    return copied


def _copy_threads(
    reading: Connection, writing: Connection, owner: str, ids: list[str], copied: Copied
) -> None:
    def among(table: Table, ids: list[str]) -> ColumnElement[bool]:
        if "thread_id" in table.c:
            return (table.c.owner == owner) & table.c.thread_id.in_(ids)
        return table.c.run_id.in_(select(runs.c.id).where(among(runs, ids)))

    def conversations(ids: list[str]) -> int:
        return len(reading.execute(select(threads.c.thread_id).where(among(threads, ids))).all())

    _remove_stand_ins(reading, writing, owner, ids)
    taken = {key[1] for key in _thread_keys(writing, among(threads, ids), among(runs, ids))}
    new = [thread_id for thread_id in ids if thread_id not in taken]
    for table in _OF_A_THREAD:
        _copy(reading, writing, table, among(table, new))
    copied.threads += conversations(new)
    copied.skipped += conversations([*taken])


def _remove_stand_ins(reading: Connection, writing: Connection, owner: str, ids: list[str]) -> None:
    """Remove the threads that were made from their own session files, and have only their text."""

    def starts(connection: Connection, where: ColumnElement[bool]) -> dict[str, float]:
        query = select(threads.c.thread_id, threads.c.created_at).where(
            threads.c.owner == owner, threads.c.thread_id.in_(ids), where
        )
        return dict(connection.execute(query).all())

    has_runs = exists().where(runs.c.owner == owner, runs.c.thread_id == threads.c.thread_id)
    originals = starts(reading, has_runs)
    for thread_id, start in starts(writing, ~has_runs).items():
        if thread_id in originals and mirrors.is_same_start(start, originals[thread_id]):
            stored_threads.delete(writing, ThreadKey(owner, thread_id))


def _thread_keys(
    connection: Connection, of_threads: ColumnElement[bool], of_runs: ColumnElement[bool]
) -> list[tuple[str, str]]:
    """List the keys of threads, and of stateless runs, which have a key but no thread."""
    keys = union(
        select(threads.c.owner, threads.c.thread_id).where(of_threads),
        select(runs.c.owner, runs.c.thread_id).where(of_runs),
    )
    return [(owner, thread_id) for owner, thread_id in connection.execute(keys)]


def _of_owner(table: Table, owner: str | None) -> ColumnElement[bool]:
    if owner is None:
        return true()
    return table.c.owner == owner


def _batches(keys: list[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    for owner, group in groupby(keys, lambda key: key[0]):
        ids = [thread_id for _, thread_id in group]
        for start in range(0, len(ids), THREADS_PER_COMMIT):
            yield owner, ids[start : start + THREADS_PER_COMMIT]


def _copy(reading: Connection, writing: Connection, table: Table, where: Any) -> None:
    size = 1 if table is schema.file_contents else ROWS_PER_STATEMENT
    rows = reading.execute(select(table).where(where).execution_options(yield_per=size))
    for batch in rows.mappings().partitions():
        copies = [dict(row) for row in batch]
        if table is runs:
            _disarm(copies)
        writing.execute(insert_if_absent(table), copies)


def _disarm(copied_runs: list[dict[str, Any]]) -> None:
    """A live run went on after it was copied, so to recover it would repeat its side effects."""
    for run in copied_runs:
        if run["worker"] is not None:
            run["worker"] = ARCHIVED
            # In case the server that takes it over dies before it has ended it.
            run["stop_requested"] = "keep"
