"""PostgreSQL: the only thing that replicas share, and all that coordinates them."""

from typing import Any, cast

import psycopg
from sqlalchemy import URL, Connection, create_engine, event, func, select

from tailrace.db.database import Access, Disconnected
from tailrace.db.leases import CHANNEL, Leases
from tailrace.db.presence import Presence
from tailrace.db.statements import JSON_CODEC
from tailrace.errors import StorageError

_LOCK = int.from_bytes(b"tailrace")
# So that a database that has vanished is noticed in seconds, not in the system's minutes.
_SOCKET_DEFAULTS = {
    "application_name": "tailrace",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}


class Postgres:
    shared = True

    def __init__(self, url: URL, connections: int, lease_seconds: float) -> None:
        self.readers = connections - 2  # one more writes, and one holds the lease and listens
        self._lease_seconds = lease_seconds
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_SOCKET_DEFAULTS | dict(url.query)),
            pool_size=connections - 1,
            max_overflow=0,
            pool_timeout=120,
            hide_parameters=True,
            **JSON_CODEC,
        )
        event.listen(self.engine, "connect", self._configure)

    def begin(self, connection: Connection, access: Access, *, long: bool) -> None:
        # A write sees what it has waited for a lock to see. A read sees one moment throughout.
        levels = psycopg.IsolationLevel
        driver = cast(psycopg.Connection, connection.connection.driver_connection)
        driver.isolation_level = (
            levels.REPEATABLE_READ if access is Access.READ else levels.READ_COMMITTED
        )
        if long:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def exclude_others(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))

    def announce(self, connection: Connection, run_id: str) -> None:
        connection.execute(select(func.pg_notify(CHANNEL, run_id)))

    def explain(self, error: BaseException) -> StorageError:
        if isinstance(error, psycopg.errors.DiskFull | psycopg.errors.IoError):
            return StorageError.from_disk("the database cannot write")
        if isinstance(error, psycopg.errors.ProgramLimitExceeded | psycopg.errors.QueryCanceled):
            return StorageError(f"The database refused a query ({type(error).__name__}).")
        # The loser of a deadlock is among these, and should also try again.
        return Disconnected("The server cannot reach its database. Try again.")

    def erase_deleted(self) -> None:
        pass  # autovacuum does

    def presence(self) -> Presence:
        options = self.engine.dialect.create_connect_args(self.engine.url)[1]
        return Leases(lambda: psycopg.connect(**options, autocommit=True), self._lease_seconds)

    def _configure(self, connection: psycopg.Connection, _: Any) -> None:
        # A replica that freezes inside a transaction must lose its locks before its lease.
        milliseconds = round(self._lease_seconds * 1000 * 2 / 3)
        connection.execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
        connection.commit()
