"""A running total of each owner's files, so that a quota is checked without reading them."""

from collections.abc import Iterable

from sqlalchemy import Connection, case, func, select
from sqlalchemy.dialects.postgresql import insert

from tailrace.db.schema import file_usage, files
from tailrace.db.statements import insert_or_replace
from tailrace.errors import TooLarge

LEAST_BYTES = 4096  # that a file counts for: its rows take room too


def charge(connection: Connection, owner: str, size: int, quota: int) -> None:
    """A refusal must roll the transaction back."""
    if _add(connection, owner, max(size, LEAST_BYTES)) > quota:
        raise TooLarge(
            f"There is no room for this file: an owner's files may take {quota:,} bytes "
            "(TAILRACE_MAX_OWNER_FILE_BYTES). Delete uploads, or conversations that have files.",
            code="file_quota_exceeded",
        )


def refund(connection: Connection, owner: str, sizes: Iterable[int]) -> None:
    if freed := sum(max(size, LEAST_BYTES) for size in sizes):
        _add(connection, owner, -freed)


def recount(connection: Connection) -> None:
    """For files that were copied in."""
    counted = case((files.c.size > LEAST_BYTES, files.c.size), else_=LEAST_BYTES)
    totals = select(files.c.owner, func.sum(counted)).group_by(files.c.owner)
    for owner, total in connection.execute(totals).all():
        connection.execute(insert_or_replace(file_usage), {"owner": owner, "bytes": int(total)})


def _add(connection: Connection, owner: str, change: int) -> int:
    """The row's lock makes servers take turns."""
    added = insert(file_usage).values(owner=owner, bytes=change)
    added = added.on_conflict_do_update(
        index_elements=[file_usage.c.owner], set_={"bytes": file_usage.c.bytes + change}
    )
    total: int = connection.execute(added.returning(file_usage.c.bytes)).scalar_one()
    return total
