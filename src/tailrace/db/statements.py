"""Building blocks for statements, which are built once and run with parameters."""

from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Insert, Table, and_, bindparam
from sqlalchemy.dialects.postgresql import insert

JSON_CODEC: dict[str, Any] = {
    "json_serializer": lambda value: msgspec.json.encode(value).decode(),
    "json_deserializer": msgspec.json.decode,
}


def in_thread(table: Table) -> ColumnElement[bool]:
    return and_(table.c.owner == bindparam("of_owner"), table.c.thread_id == bindparam("of_thread"))


# SQLite spells ON CONFLICT as PostgreSQL does, so one construct serves both.
def insert_if_absent(table: Table) -> Insert:
    return insert(table).on_conflict_do_nothing()


def insert_or_replace(table: Table) -> Insert:
    statement = insert(table)
    changes = {c.name: statement.excluded[c.name] for c in table.c if not c.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
