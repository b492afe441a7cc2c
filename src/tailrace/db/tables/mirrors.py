"""Which session files are Tailrace's to write, and which one-time jobs are done."""

import math
from collections.abc import Iterable

from sqlalchemy import Connection, select

from tailrace.db.prepared import Prepared
from tailrace.db.schema import milestones, mirrors, threads
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.records import ThreadKey

_TIME_ZONE_STEP_SECONDS = 900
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


def all_names(connection: Connection) -> list[tuple[str, str]]:
    """Return each file's owner and name."""
    rows = connection.execute(select(mirrors.c.owner, mirrors.c.file_name))
    return [(owner, name) for owner, name in rows]


def owners_of(connection: Connection, thread_id: str) -> list[str]:
    return list(connection.scalars(select(threads.c.owner).filter_by(thread_id=thread_id)))


def is_same_start(one: float, other: float) -> bool:
    """Whether two times of creation are one thread's. A file has microseconds, and no time zone."""
    return abs(math.remainder(one - other, _TIME_ZONE_STEP_SECONDS)) < 2e-6


def is_reached(connection: Connection, owner: str, milestone: str) -> bool:
    query = select(milestones).filter_by(owner=owner, name=milestone)
    return connection.execute(query).first() is not None


def reach(connection: Connection, owner: str, milestone: str) -> None:
    connection.execute(insert_if_absent(milestones), {"owner": owner, "name": milestone})
