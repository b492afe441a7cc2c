"""Files. An owner's copies of the same bytes share one row of content."""

from collections.abc import Collection, Sequence
from hashlib import sha256

import msgspec
import sqlalchemy as sql
from msgspec.structs import replace
from sqlalchemy import Connection, LargeBinary, func, select

from tailrace.db.schema import file_contents, files
from tailrace.db.statements import insert_if_absent
from tailrace.db.tables import file_usage
from tailrace.db.tables.threads import drop_unused_content
from tailrace.errors import NotFound
from tailrace.jsontext import dumps
from tailrace.records import File, ThreadKey

SLICE_BYTES = 3 * 2**20


_ADD = insert_if_absent(files).returning(files.c.id)


def add(connection: Connection, file: File, data: bytes, quota: int) -> None:
    """With no `data`, the record only counts towards the quota."""
    if connection.scalar(_ADD, msgspec.structs.asdict(file)) is not None:
        file_usage.charge(connection, file.owner, file.size, quota)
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
    file_usage.refund(connection, owner, connection.scalars(deleted))
    drop_unused_content(connection, owner, digest)


def _missing(file_id: str) -> NotFound:
    return NotFound(f"There is no file with the id {file_id[:100]!r}.")
