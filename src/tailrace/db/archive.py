"""Checks an archive before it is imported. Someone else may have made it."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from sqlalchemy import Column, Connection, select

from tailrace.db import schema
from tailrace.db.checkpoints.compression import decompress
from tailrace.db.checkpoints.named_code import UNKNOWN, code_named_in
from tailrace.db.checkpoints.values import (
    Entry,
    Fields,
    Inline,
    ShortList,
    decode_edit,
    decode_inline,
    decode_packed,
)
from tailrace.db.tables import checkpoints, logs

_ACTIVE_PARTS = "SELECT name FROM sqlite_master WHERE type IN ('trigger', 'view')"


def is_sound(file: Path) -> bool:
    """Whether a SQLite file is whole, and has nothing that could show a reader different rows."""
    try:
        with closing(sqlite3.connect(file)) as connection:
            if connection.execute(_ACTIVE_PARTS).fetchall():
                return False
            return connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    except sqlite3.DatabaseError:
        return False


def code_named(connection: Connection, owner: str | None) -> set[str]:
    """Describe the Python code that reading one owner's values, or everyone's, could run."""
    found: set[str] = set()
    for column, nodes_in in SERIALIZED_COLUMNS.items():
        query = select(column)
        if owner is not None:
            query = query.where(column.table.c.owner == owner)
        for data in connection.scalars(query):
            try:
                for value in _serialized_in(nodes_in(data)):
                    found |= code_named_in(value)
            except (msgspec.DecodeError, zstandard.ZstdError, RecursionError, TypeError):
                found.add(UNKNOWN)
    return found


def _serialized_in(nodes: Iterable[object]) -> Iterator[Inline]:
    for node in nodes:
        if isinstance(node, Inline):
            yield node
        elif isinstance(node, Fields):
            yield from _serialized_in(node.fields.values())
        elif isinstance(node, ShortList):
            yield from _serialized_in(node.items)
        elif isinstance(node, Entry):
            yield from _serialized_in(_in_packed(node.value))


def _in_packed(data: bytes) -> list[object]:
    if not data:
        return []
    return [decode_packed(data)]


def _in_checkpoint(data: bytes) -> list[object]:
    body = checkpoints.decode_body(data)
    return [*body.channels.values(), Inline(*body.bookkeeping), Inline(*body.metadata)]


# Every column that LangGraph's serializer reads from, and how to find the values in it.
SERIALIZED_COLUMNS: dict[Column[Any], Callable[[bytes], Iterable[object]]] = {
    schema.blobs.c.data: lambda data: [decode_inline(decompress(data))],
    schema.list_edits.c.data: lambda data: decode_edit(data).parts,
    schema.checkpoints.c.body: _in_checkpoint,
    schema.checkpoint_writes.c.value: _in_packed,
    schema.turns.c.messages: _in_packed,
    schema.runs.c.input: _in_packed,
    schema.log_pages.c.events: logs.packed_in,
}
