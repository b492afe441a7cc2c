"""Tells the server processes that share a database which of them are still alive.

Each process is a worker. On SQLite it holds a file lock, and on PostgreSQL a lease.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from uuid import uuid4

from filelock import FileLock, Timeout

if TYPE_CHECKING:
    import psycopg

ARCHIVED = "archive"  # the worker of a run that was live when its database was copied
RENEWALS_PER_LEASE = 10
TICK_SECONDS = 0.2
logger = logging.getLogger(__name__)


class Workers(Protocol):
    worker: str  # this process's id

    async def join(self, on_announcement: Callable[[str], None]) -> None:
        """Show the other workers that this one is alive, until it leaves.

        `on_announcement` may be called with a run's id when another worker has stored more of it.
        """

    async def leave(self) -> None: ...

    async def gone(self, workers: set[str]) -> set[str]:
        """Return those of `workers` that are known to have died or left."""


class FileLocks:
    """Workers on one machine. The system drops a process's lock the moment it dies."""

    def __init__(self, folder: Path) -> None:
        self.worker = uuid4().hex
        self._folder = folder
        self._lock = FileLock(folder / self.worker, thread_local=False)

    async def join(self, on_announcement: Callable[[str], None]) -> None:
        self._lock.acquire()
        for file in self._folder.iterdir():
            if file.name != self.worker:
                self._remove_if_gone(file.name)

    async def leave(self) -> None:
        self._lock.release()
        self._remove_if_gone(self.worker)

    async def gone(self, workers: set[str]) -> set[str]:
        return {worker for worker in workers if self._remove_if_gone(worker)}

    def _remove_if_gone(self, worker: str) -> bool:
        try:
            with FileLock(self._folder / worker, timeout=0):
                pass
        except Timeout:
            return False
        with suppress(OSError):
            (self._folder / worker).unlink()
        return True


_NOW = "extract(epoch FROM clock_timestamp())"
_RENEW = """
    INSERT INTO {workers} (id, lease_until) VALUES (%(id)s, {now} + %(seconds)s)
    ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until
"""
# While the database was down nobody could renew, so its start gives everyone a new lease.
_EXPIRE = """
    DELETE FROM {workers} WHERE lease_until < {now}
    AND extract(epoch FROM pg_postmaster_start_time()) + %(seconds)s < {now}
"""
_LIST = "SELECT id FROM {workers}"
_LEAVE = "DELETE FROM {workers} WHERE id = %(id)s"


class Leases:
    """Workers on any machines. Each renews a row in `table`, by the database's clock.

    A thread with its own connection does that, so a blocked event loop keeps its runs. The same
    connection listens on `channel`, if one is given.
    """

    def __init__(
        self,
        connect: Callable[[], "psycopg.Connection"],
        table: str,
        channel: str | None,
        lease_seconds: float,
    ) -> None:
        self.worker = uuid4().hex
        self._connect = connect
        self._table = table
        self._channel = channel
        self._lease_seconds = lease_seconds
        self._leaving = threading.Event()
        self._joined = threading.Event()
        self._thread: threading.Thread | None = None
        self._suspects: set[str] = set()
        self._gone: set[str] = set()

    async def join(self, on_announcement: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()

        def tell(run_id: str) -> None:
            loop.call_soon_threadsafe(on_announcement, run_id)

        self._thread = threading.Thread(target=self._stay_connected, args=[tell], daemon=True)
        self._thread.start()
        await asyncio.to_thread(self._joined.wait)

    async def leave(self) -> None:
        self._leaving.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join)

    async def gone(self, workers: set[str]) -> set[str]:
        """Return the workers that had no lease at the last renewal, and check the rest at the next.

        A worker is checked only after it was seen with a run, so one that has just joined is never
        taken for dead.
        """
        gone = workers & self._gone
        # Each verdict is used once: a worker that was only frozen may be back with new runs.
        self._gone = set()
        self._suspects = workers - gone
        return gone

    def _stay_connected(self, tell: Callable[[str], None]) -> None:
        import psycopg  # here, so that a server on SQLite never loads it

        was_connected = True
        while not self._leaving.is_set():
            try:
                with self._connect() as connection:
                    was_connected = True
                    self._hold_lease(connection, tell)
            except psycopg.Error as error:
                if was_connected:
                    logger.warning("Lost the connection to the database: %s", error)
                was_connected = False
                self._gone = set()
                self._leaving.wait(TICK_SECONDS)

    def _hold_lease(self, connection: "psycopg.Connection", tell: Callable[[str], None]) -> None:
        if self._channel:
            connection.execute(f"LISTEN {self._channel}")
        renew_at = 0.0
        while not self._leaving.is_set():
            if time.monotonic() >= renew_at:
                self._renew(connection)
                renew_at = time.monotonic() + self._lease_seconds / RENEWALS_PER_LEASE
            for notice in connection.notifies(timeout=TICK_SECONDS):
                tell(notice.payload)
        self._execute(connection, _LEAVE)

    def _renew(self, connection: "psycopg.Connection") -> None:
        suspects = self._suspects
        self._execute(connection, _RENEW)
        self._execute(connection, _EXPIRE)
        alive = {worker for (worker,) in self._execute(connection, _LIST)}
        self._gone = suspects - alive
        self._joined.set()

    def _execute(self, connection: "psycopg.Connection", statement: str) -> "psycopg.Cursor":
        sql = statement.format(workers=self._table, now=_NOW)
        return connection.execute(sql, {"id": self.worker, "seconds": self._lease_seconds})
