"""Turns the filter that `authorize` gave into conditions on threads or runs."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, Text, cast, select, tuple_

from tailrace.db.schema import threads
from tailrace.jsontext import Json, contains
from tailrace.records import Filter

ROWS_PER_FETCH = 200
MAX_HINTS = 8


def reachable(connection: Connection, table: Table, within: Filter) -> list[ColumnElement[bool]]:
    """The conditions for the rows of `threads` or `runs` that a caller may list."""
    conditions = []
    if within.owner is not None:
        conditions.append(table.c.owner == within.owner)
    if within.agents is not None:
        is_own: ColumnElement[bool] = table.c.agent.in_(within.agents)
        if table is threads and len(within.agents) > 1:  # its new threads have no agent yet
            is_own |= table.c.agent.is_(None)
        conditions.append(is_own)
    if within.metadata:
        rows = select(threads).where(*reachable(connection, threads, Filter(within.owner)))
        found = with_metadata(connection, rows, within.metadata)
        keys = [(row["owner"], row["thread_id"]) for row in found]
        conditions.append(tuple_(table.c.owner, table.c.thread_id).in_(keys))
    return conditions


def with_metadata(
    connection: Connection, rows: Select[Any], wanted: Json
) -> Iterator[Mapping[Any, Any]]:
    """Those rows of a query on `threads` whose metadata contains `wanted`."""
    # The databases' JSON operators differ. A search of the text rules out most rows on both.
    texts = (value for value in wanted.values() if isinstance(value, str))
    for text in islice(texts, MAX_HINTS):
        hint = msgspec.json.encode(text).decode()[:200]
        rows = rows.where(cast(threads.c.metadata, Text).contains(hint, autoescape=True))
    with connection.execute(rows.execution_options(yield_per=ROWS_PER_FETCH)) as found:
        yield from (row for row in found.mappings() if contains(row["metadata"], wanted))
