"""Finds threads by their metadata and status, and a thread's runs by theirs."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Text, case, cast, func, select

from tailrace.db.schema import runs, threads
from tailrace.db.statements import in_thread
from tailrace.db.tables.runs import STANDS
from tailrace.jsontext import Json, contains
from tailrace.records import Run, Status, Thread, ThreadKey, ThreadQuery

ROWS_PER_FETCH = 200
MAX_HINTS = 8

_OWN_RUNS = select(runs.c.status).where(
    runs.c.owner == threads.c.owner, runs.c.thread_id == threads.c.thread_id, STANDS
)
_NEWEST_FIRST = runs.c.turn.desc(), runs.c.attempt.desc()
# The last run may have been withdrawn while the one before it still goes on.
_STATUS = case(
    (_OWN_RUNS.where(runs.c.worker.is_not(None)).exists(), "running"),
    else_=func.coalesce(_OWN_RUNS.order_by(*_NEWEST_FIRST).limit(1).scalar_subquery(), "completed"),
)
_ROLLED_BACK = (runs.c.status == "stopped") & runs.c.stop_requested.is_not_distinct_from("rollback")


def find_threads(
    connection: Connection, query: ThreadQuery, limit: int, offset: int = 0
) -> list[tuple[Thread, Status]]:
    order = _STATUS if query.order_by == "status" else threads.c[query.order_by]
    rows = (
        select(threads, _STATUS.label("status"))
        .where(*_conditions(query))
        .order_by(order.desc() if query.descending else order, threads.c.thread_id)
    )
    if query.metadata:
        found = [*islice(_with_metadata(connection, rows, query.metadata), offset, offset + limit)]
    else:
        found = [*connection.execute(rows.limit(limit).offset(offset)).mappings()]
    return [(Thread(**{c.name: row[c.name] for c in threads.c}), row["status"]) for row in found]


def count_threads(connection: Connection, query: ThreadQuery) -> int:
    rows = select(threads.c.metadata).where(*_conditions(query))
    if query.metadata:
        return sum(1 for _ in _with_metadata(connection, rows, query.metadata))
    return connection.scalar(rows.with_only_columns(func.count())) or 0


def find_runs(
    connection: Connection,
    thread: ThreadKey,
    statuses: Collection[Status] | None,
    *,
    but_not_of: str,
    limit: int,
    offset: int,
) -> list[Run]:
    """Newest first, less those that were rolled back and those of one protocol."""
    query = select(runs).where(in_thread(runs), runs.c.protocol != but_not_of, ~_ROLLED_BACK)
    if statuses is not None:
        query = query.where(runs.c.status.in_(statuses))
    query = query.order_by(*_NEWEST_FIRST).limit(limit).offset(offset)
    return [Run(**row) for row in connection.execute(query, thread.where()).mappings()]


def live_runs(connection: Connection, owner: str, thread_id: str | None) -> list[Run]:
    """Newest first, so that stopping them in order starts none that was queued."""
    query = select(runs).where(runs.c.worker.is_not(None), runs.c.owner == owner)
    if thread_id is not None:
        query = query.where(runs.c.thread_id == thread_id)
    return [Run(**row) for row in connection.execute(query.order_by(*_NEWEST_FIRST)).mappings()]


def turns_through(connection: Connection, thread: ThreadKey, protocol: str) -> set[int]:
    """The numbers of the turns that have a run of this protocol."""
    query = select(runs.c.turn).where(in_thread(runs), runs.c.protocol == protocol)
    return set(connection.scalars(query, thread.where()))


def _conditions(query: ThreadQuery) -> Iterator[ColumnElement[bool]]:
    yield threads.c.owner == query.owner
    for agent in query.agents:
        yield threads.c.agent == agent
    if query.ids is not None:
        yield threads.c.thread_id.in_(query.ids)
    if query.statuses is not None:
        yield _STATUS.in_(query.statuses)
    # The databases' JSON operators differ. A search of the text rules out most rows on both.
    texts = (value for value in query.metadata.values() if isinstance(value, str))
    for text in islice(texts, MAX_HINTS):
        hint = msgspec.json.encode(text).decode()[:200]
        yield cast(threads.c.metadata, Text).contains(hint, autoescape=True)


def _with_metadata(
    connection: Connection, rows: Select[Any], wanted: Json
) -> Iterator[Mapping[Any, Any]]:
    with connection.execute(rows.execution_options(yield_per=ROWS_PER_FETCH)) as found:
        yield from (row for row in found.mappings() if contains(row["metadata"], wanted))
