"""Threads: what a conversation is called, whose it is, and when it last changed."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, case, func, select, update

from tailrace.db import schema
from tailrace.db.prepared import Prepared
from tailrace.db.schema import runs, threads, turns
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.db.tables import files
from tailrace.db.tables.filters import reachable, with_metadata
from tailrace.db.tables.runs import STANDS
from tailrace.errors import no_such_thread
from tailrace.records import UNFILTERED, Filter, Status, Thread, ThreadKey, ThreadQuery

TITLE_LENGTH = 30


_CREATE = Prepared(insert_if_absent(threads))
_FIND = Prepared(select(threads).where(in_thread(threads)))
_LOCK = Prepared(select(threads).where(in_thread(threads)).with_for_update())
_UPDATE = Prepared(update(threads).where(in_thread(threads)))
_MESSAGE_COUNT = (
    select(func.coalesce(func.sum(turns.c.message_count), 0))
    .where(turns.c.owner == threads.c.owner, turns.c.thread_id == threads.c.thread_id)
    .where(~turns.c.hidden)
    .scalar_subquery()
)
_OWN_RUNS = select(runs.c.status).where(
    runs.c.owner == threads.c.owner, runs.c.thread_id == threads.c.thread_id, STANDS
)
_NEWEST_FIRST = runs.c.turn.desc(), runs.c.attempt.desc()
# The last run may have been withdrawn while the one before it still goes on.
_STATUS = case(
    (_OWN_RUNS.where(runs.c.worker.is_not(None)).exists(), "running"),
    else_=func.coalesce(_OWN_RUNS.order_by(*_NEWEST_FIRST).limit(1).scalar_subquery(), "completed"),
)
_CONVERSATION = (
    schema.turns,
    schema.checkpoints,
    schema.checkpoint_writes,
    schema.blobs,
    schema.list_edits,
    schema.side_effects,
    schema.savepoints,
)


def title_for(first_message: str) -> str | None:
    text = first_message.strip().replace("\r", " ").replace("\n", " ")
    return text[:TITLE_LENGTH] + "..." if len(text) > TITLE_LENGTH else text or None


def create(connection: Connection, thread: Thread) -> bool:
    """Store a new thread. False if it exists; it is then left as it is."""
    return _CREATE.run(connection, msgspec.structs.asdict(thread)) == 1


def find(connection: Connection, key: ThreadKey, *, lock: bool = False) -> Thread | None:
    row = (_LOCK if lock else _FIND).first(connection, key.where())
    return Thread(**row._asdict()) if row else None


def get(connection: Connection, key: ThreadKey, *, lock: bool = False) -> Thread:
    if thread := find(connection, key, lock=lock):
        return thread
    raise no_such_thread(key.thread_id)


def touch(connection: Connection, key: ThreadKey, /, **changes: Any) -> None:
    _UPDATE.run(connection, key.where(updated_at=time.time(), **changes))


def newest(
    connection: Connection,
    owner: str,
    *,
    within: Filter = UNFILTERED,
    limit: int | None = None,
    offset: int = 0,
) -> list[tuple[Thread, int]]:
    """An owner's threads, each with its number of questions and answers."""
    query = select(threads, _MESSAGE_COUNT).where(threads.c.owner == owner)
    query = query.where(*reachable(connection, threads, within))
    query = query.order_by(threads.c.updated_at.desc()).limit(limit).offset(offset)
    names = threads.c.keys()
    return [
        (Thread(**dict(zip(names, columns, strict=True))), count)
        for *columns, count in connection.execute(query)
    ]


def search(
    connection: Connection, within: Filter, query: ThreadQuery, limit: int, offset: int = 0
) -> list[tuple[Thread, Status]]:
    order = _STATUS if query.order_by == "status" else threads.c[query.order_by]
    rows = (
        select(threads, _STATUS.label("status"))
        .where(*_conditions(connection, within, query))
        .order_by(order.desc() if query.descending else order, threads.c.thread_id)
    )
    if query.metadata:
        found = [*islice(with_metadata(connection, rows, query.metadata), offset, offset + limit)]
    else:
        found = [*connection.execute(rows.limit(limit).offset(offset)).mappings()]
    return [(Thread(**{c.name: row[c.name] for c in threads.c}), row["status"]) for row in found]


def count(connection: Connection, within: Filter, query: ThreadQuery) -> int:
    rows = select(threads.c.metadata).where(*_conditions(connection, within, query))
    if query.metadata:
        return sum(1 for _ in with_metadata(connection, rows, query.metadata))
    return connection.scalar(rows.with_only_columns(func.count())) or 0


def forget(connection: Connection, key: ThreadKey) -> None:
    """Remove the conversation, and keep the record of its runs."""
    for table in _CONVERSATION:
        connection.execute(sql.delete(table).where(in_thread(table)), key.where())
    files.delete_of_thread(connection, key)


def delete(connection: Connection, key: ThreadKey) -> None:
    find(connection, key, lock=True)
    run_ids = select(runs.c.id).where(in_thread(runs))
    connection.execute(run_ids.with_for_update(), key.where())
    for table in schema.log_pages, schema.run_labels:
        connection.execute(sql.delete(table).where(table.c.run_id.in_(run_ids)), key.where())
    forget(connection, key)
    for table in runs, schema.mirrors, threads:
        connection.execute(sql.delete(table).where(in_thread(table)), key.where())


def _conditions(
    connection: Connection, within: Filter, query: ThreadQuery
) -> Iterator[ColumnElement[bool]]:
    yield from reachable(connection, threads, within)
    for agent in query.agents:
        yield threads.c.agent == agent
    if query.ids is not None:
        yield threads.c.thread_id.in_(query.ids)
    if query.statuses is not None:
        yield _STATUS.in_(query.statuses)
