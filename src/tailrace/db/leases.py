"""Presence on PostgreSQL: each server holds a lease, by the database's clock."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

import psycopg

CHANNEL = "tailrace"
RENEWALS_PER_LEASE = 10
TICK_SECONDS = 0.2
logger = logging.getLogger(__name__)

_NOW = "extract(epoch FROM clock_timestamp())"
_RENEW = f"""
    INSERT INTO workers (id, lease_until) VALUES (%(id)s, {_NOW} + %(lease)s)
    ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until
"""
# While the database was down nobody could renew, so its start gives everyone a new lease.
_EXPIRE = f"""
    DELETE FROM workers WHERE lease_until < {_NOW}
    AND extract(epoch FROM pg_postmaster_start_time()) + %(lease)s < {_NOW}
"""


class Leases:
    """It has a thread and a connection of its own: a blocked event loop keeps its runs."""

    def __init__(self, connect: Callable[[], psycopg.Connection], lease_seconds: float) -> None:
        self.worker = uuid4().hex
        self._connect = connect
        self._lease = {"id": self.worker, "lease": lease_seconds}
        self._interval = lease_seconds / RENEWALS_PER_LEASE
        self._leaving = threading.Event()
        self._joined = threading.Event()
        self._thread: threading.Thread | None = None
        self._suspects: set[str] = set()
        self._gone: set[str] = set()

    async def join(self, on_news: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()

        def tell(run_id: str) -> None:
            loop.call_soon_threadsafe(on_news, run_id)

        self._thread = threading.Thread(target=self._stay, args=[tell], daemon=True)
        self._thread.start()
        await asyncio.to_thread(self._joined.wait)

    async def leave(self) -> None:
        self._leaving.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join)

    async def gone(self, workers: set[str]) -> set[str]:
        """A worker is looked up only after it was seen with a run, so a new one is never missed."""
        # Each verdict is used once: a worker that was only frozen may be back with new runs.
        gone, self._gone = workers & self._gone, set()
        self._suspects = workers - gone
        return gone

    def _stay(self, tell: Callable[[str], object]) -> None:
        was_connected = True
        while not self._leaving.is_set():
            try:
                with self._connect() as connection:
                    was_connected = True
                    self._hold(connection, tell)
            except psycopg.Error as error:
                if was_connected:
                    logger.warning("Lost the connection to the database: %s", error)
                was_connected, self._gone = False, set()
                self._leaving.wait(TICK_SECONDS)

    def _hold(self, connection: psycopg.Connection, tell: Callable[[str], object]) -> None:
        connection.execute(f"LISTEN {CHANNEL}")
        renew_at = 0.0
        while not self._leaving.is_set():
            if time.monotonic() >= renew_at:
                self._renew(connection)
                renew_at = time.monotonic() + self._interval
            for notice in connection.notifies(timeout=TICK_SECONDS):
                tell(notice.payload)
        with suppress(psycopg.Error):
            connection.execute("DELETE FROM workers WHERE id = %(id)s", self._lease)

    def _renew(self, connection: psycopg.Connection) -> None:
        suspects = self._suspects
        connection.execute(_RENEW, self._lease)
        connection.execute(_EXPIRE, self._lease)
        self._gone = suspects - {row[0] for row in connection.execute("SELECT id FROM workers")}
        self._joined.set()
