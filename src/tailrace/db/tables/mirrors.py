"""Which session files are Tailrace's to write, and which one-time jobs are done."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from tailrace.db.prepared import Prepared
from tailrace.db.schema import milestones, mirrors
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.records import ThreadKey

_NAME = Prepared(select(mirrors.c.file_name).where(in_thread(mirrors)))
_CLAIM = Prepared(insert_if_absent(mirrors).returning(mirrors.c.file_name))


def file_name(connection: Connection, thread: ThreadKey) -> str | None:
    name: str | None = _NAME.scalar(connection, thread.where())
    return name


def claim(connection: Connection, thread: ThreadKey, candidates: Iterable[str]) -> None:
    """Take the first name that no thread has, even on a file system that ignores case."""
    for name in candidates:
        row = thread.columns | {"file_name": name, "folded_name": name.casefold()}
        if _CLAIM.scalar(connection, row) or file_name(connection, thread):
            return


def is_reached(connection: Connection, owner: str, milestone: str) -> bool:
    query = select(milestones).filter_by(owner=owner, name=milestone)
    return connection.execute(query).first() is not None


def reach(connection: Connection, owner: str, milestone: str) -> None:
    connection.execute(insert_if_absent(milestones), {"owner": owner, "name": milestone})
