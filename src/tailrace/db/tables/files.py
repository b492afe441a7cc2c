"""Files. An owner's copies of the same bytes share one row of content.

A running total of each owner's files lets a quota be checked without reading them.
"""

from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256

import msgspec
import sqlalchemy as sql
from msgspec.structs import replace
from sqlalchemy import Connection, LargeBinary, case, func, select
from sqlalchemy.dialects.postgresql import insert

from tailrace.db.schema import file_contents, file_usage, files
from tailrace.db.statements import in_thread, insert_if_absent, insert_or_replace
from tailrace.errors import NotFound, TooLarge
from tailrace.jsontext import dumps
from tailrace.records import File, ThreadKey

SLICE_BYTES = 3 * 2**20
LEAST_BYTES = 4096  # that a file counts for: its rows take room too


_ADD = insert_if_absent(files).returning(files.c.id)


def add(connection: Connection, file: File, data: bytes, quota: int) -> None:
    """With no `data`, the record only counts towards the quota."""
    if connection.scalar(_ADD, msgspec.structs.asdict(file)) is not None:
        _charge(connection, file.owner, file.size, quota)
    if not data:
        return
    key = {"owner": file.owner, "digest": file.digest}
    # The lock keeps another server from dropping the content as unused before this commits.
    held = select(file_contents.c.digest).filter_by(**key).with_for_update()
    if connection.scalar(held) is None:
        connection.execute(insert_if_absent(file_contents), key | {"data": data})


def add_to_turn(
    connection: Connection,
    thread: ThreadKey,
    turn: int,
    brought: Sequence[tuple[File, bytes]],
    quota: int,
) -> None:
    """A file with no bytes is inline in its message. A retry of the turn adds nothing."""
    for place, (file, data) in enumerate(brought):
        if not data:
            id = f"inline_{sha256(dumps([thread, turn, place])).hexdigest()[:32]}"
            file = replace(file, id=id, digest="", thread_id=thread.thread_id)
        add(connection, file, data, quota)


def find_all(connection: Connection, owner: str, ids: Collection[str]) -> dict[str, File]:
    query = select(files).filter_by(owner=owner).where(files.c.id.in_(ids))
    return {row["id"]: File(**row) for row in connection.execute(query).mappings()}


def get(connection: Connection, owner: str, file_id: str) -> File:
    if file := find_all(connection, owner, [file_id]).get(file_id):
        return file
    raise _missing(file_id)


def content(connection: Connection, file: File) -> bytes:
    """In slices: PostgreSQL's driver holds up every stream while it decodes a value."""
    key = file_contents.c.owner == file.owner, file_contents.c.digest == file.digest
    slices: list[bytes] = []
    for start in range(0, file.size, SLICE_BYTES):
        part = func.substr(file_contents.c.data, start + 1, SLICE_BYTES, type_=LargeBinary)
        if (data := connection.scalar(select(part).where(*key))) is None:
            raise _missing(file.id)
        slices.append(data)
    return b"".join(slices)


def uploads(connection: Connection, owner: str, *, limit: int, offset: int) -> list[File]:
    """Newest first, without the files that came inside a message."""
    query = select(files).filter_by(owner=owner, thread_id=None)
    query = query.order_by(files.c.created_at.desc(), files.c.id).limit(limit).offset(offset)
    return [File(**row) for row in connection.execute(query).mappings()]


def delete(connection: Connection, owner: str, file_id: str) -> None:
    digest = get(connection, owner, file_id).digest
    held = select(file_contents.c.digest).filter_by(owner=owner, digest=digest).with_for_update()
    connection.execute(held)
    deleted = sql.delete(files).filter_by(owner=owner, id=file_id).returning(files.c.size)
    _refund(connection, owner, connection.scalars(deleted))
    _drop_unused_content(connection, owner, digest)


def delete_of_thread(connection: Connection, thread: ThreadKey) -> None:
    """Remove the files that came inside the thread's messages."""
    of_thread = sql.delete(files).where(in_thread(files)).returning(files.c.digest, files.c.size)
    deleted = connection.execute(of_thread, thread.where()).all()
    _refund(connection, thread.owner, [file.size for file in deleted])
    for digest in {file.digest for file in deleted}:
        _drop_unused_content(connection, thread.owner, digest)


def recount_usage(connection: Connection) -> None:
    """Work out every owner's total again, after files were copied in."""
    counted = case((files.c.size > LEAST_BYTES, files.c.size), else_=LEAST_BYTES)
    totals = select(files.c.owner, func.sum(counted)).group_by(files.c.owner)
    for owner, total in connection.execute(totals).all():
        connection.execute(insert_or_replace(file_usage), {"owner": owner, "bytes": int(total)})


def _drop_unused_content(connection: Connection, owner: str, digest: str) -> None:
    in_use = select(files).filter_by(owner=owner, digest=digest).exists()
    unused = sql.delete(file_contents).filter_by(owner=owner, digest=digest).where(~in_use)
    connection.execute(unused)


def _charge(connection: Connection, owner: str, size: int, quota: int) -> None:
    """Count a file towards the quota. A refusal must roll the transaction back."""
    if _add_usage(connection, owner, max(size, LEAST_BYTES)) > quota:
        raise TooLarge(
            f"There is no room for this file: an owner's files may take {quota:,} bytes "
            "(TAILRACE_MAX_OWNER_FILE_BYTES). Delete uploads, or conversations that have files.",
            code="file_quota_exceeded",
        )


def _refund(connection: Connection, owner: str, sizes: Iterable[int]) -> None:
    if freed := sum(max(size, LEAST_BYTES) for size in sizes):
        _add_usage(connection, owner, -freed)


def _add_usage(connection: Connection, owner: str, change: int) -> int:
    """Change an owner's total, and return it. The row's lock makes servers take turns."""
    added = insert(file_usage).values(owner=owner, bytes=change)
    added = added.on_conflict_do_update(
        index_elements=[file_usage.c.owner], set_={"bytes": file_usage.c.bytes + change}
    )
    total: int = connection.execute(added.returning(file_usage.c.bytes)).scalar_one()
    return total


def _missing(file_id: str) -> NotFound:
    return NotFound(f"There is no file with the id {file_id[:100]!r}.")
