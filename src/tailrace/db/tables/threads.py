"""Threads: what a conversation is called, whose it is, and when it last changed."""

import time
from typing import Any

import msgspec
import sqlalchemy as sql
from sqlalchemy import Connection, func, select, update

from tailrace.db import schema
from tailrace.db.prepared import Prepared
from tailrace.db.schema import file_contents, files, runs, threads, turns
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.db.tables import file_usage
from tailrace.errors import NotFound
from tailrace.records import Thread, ThreadKey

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
_CONVERSATION = (
    schema.turns,
    schema.checkpoints,
    schema.checkpoint_writes,
    schema.blobs,
    schema.list_edits,
    schema.side_effects,
)


def title_for(first_message: str) -> str | None:
    text = first_message.strip().replace("\r", " ").replace("\n", " ")
    return text[:TITLE_LENGTH] + "..." if len(text) > TITLE_LENGTH else text or None


def create(connection: Connection, thread: Thread) -> bool:
    """False if the thread exists; it is then left as it is."""
    return _CREATE.run(connection, msgspec.structs.asdict(thread)) == 1


def find(connection: Connection, key: ThreadKey, *, lock: bool = False) -> Thread | None:
    row = (_LOCK if lock else _FIND).first(connection, key.where())
    return Thread(**row._asdict()) if row else None


def get(connection: Connection, key: ThreadKey, *, lock: bool = False) -> Thread:
    if thread := find(connection, key, lock=lock):
        return thread
    raise NotFound(f"There is no conversation with the id {key.thread_id!r}.")


def touch(connection: Connection, key: ThreadKey, /, **changes: Any) -> None:
    _UPDATE.run(connection, key.where(updated_at=time.time(), **changes))


def newest(
    connection: Connection,
    owner: str,
    *,
    agent: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[tuple[Thread, int]]:
    """An owner's threads, each with its number of questions and answers."""
    query = select(threads, _MESSAGE_COUNT).where(threads.c.owner == owner)
    if agent:
        query = query.where(threads.c.agent == agent)
    query = query.order_by(threads.c.updated_at.desc()).limit(limit).offset(offset)
    names = threads.c.keys()
    return [
        (Thread(**dict(zip(names, columns, strict=True))), count)
        for *columns, count in connection.execute(query)
    ]


def forget(connection: Connection, key: ThreadKey) -> None:
    """Remove the conversation, and keep the record of its runs."""
    for table in _CONVERSATION:
        connection.execute(sql.delete(table).where(in_thread(table)), key.where())
    inline_files = sql.delete(files).where(in_thread(files)).returning(files.c.digest, files.c.size)
    deleted = connection.execute(inline_files, key.where()).all()
    file_usage.refund(connection, key.owner, [file.size for file in deleted])
    for digest in {file.digest for file in deleted}:
        drop_unused_content(connection, key.owner, digest)


def delete(connection: Connection, key: ThreadKey) -> None:
    find(connection, key, lock=True)
    run_ids = select(runs.c.id).where(in_thread(runs))
    connection.execute(run_ids.with_for_update(), key.where())
    for table in schema.log_pages, schema.run_labels:
        connection.execute(sql.delete(table).where(table.c.run_id.in_(run_ids)), key.where())
    forget(connection, key)
    for table in runs, schema.mirrors, threads:
        connection.execute(sql.delete(table).where(in_thread(table)), key.where())


def drop_unused_content(connection: Connection, owner: str, digest: str) -> None:
    in_use = select(files).filter_by(owner=owner, digest=digest).exists()
    unused = sql.delete(file_contents).filter_by(owner=owner, digest=digest).where(~in_use)
    connection.execute(unused)
