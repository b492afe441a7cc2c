"""PostgreSQL: the only thing that replicas share, and all that coordinates them.

A pooler may give each transaction a different session. So settings and locks last for one
transaction, and what needs a session (prepared statements, LISTEN) is used only without a pooler.
"""

from functools import partial

import psycopg
from sqlalchemy import URL, Connection, create_engine, event, func, select

from tailrace.db import postgres_schema
from tailrace.db.database import Access, Disconnected
from tailrace.db.prepared import as_sqlalchemy_error
from tailrace.db.statements import JSON_CODEC
from tailrace.db.workers import Leases, Workers
from tailrace.errors import StorageError

READ_IDLE_SECONDS = 600
_LOCK = int.from_bytes(b"tailrace")
_CHANNEL = "tailrace"
# So that a database that has vanished is noticed in seconds, not in the system's minutes.
_SOCKET_DEFAULTS = {
    "application_name": "tailrace",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}
# A read sees one moment throughout. A write sees what it has waited for a lock to see.
_ISOLATION = {
    Access.READ: "REPEATABLE READ",
    Access.WRITE: "READ COMMITTED",
    Access.UNSYNCED_WRITE: "READ COMMITTED",
}


class Postgres:
    shared = True

    def __init__(self, url: URL, connections: int, lease_seconds: float) -> None:
        self.readers = connections - 2  # one more writes, and one holds the lease and listens
        self.hears_announcements = True
        self._lease_seconds = lease_seconds
        self._schema: str | None = None
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_SOCKET_DEFAULTS | dict(url.query)),
            connect_args={"autocommit": True},  # `begin` sends its own BEGIN
            pool_size=connections - 1,
            max_overflow=0,
            pool_timeout=120,
            hide_parameters=True,
            **JSON_CODEC,
        )
        event.listen(self.engine, "connect", self._adapt_to_pooler)

    def claim_schema(self, connection: Connection) -> None:
        self._schema = postgres_schema.claim(connection)
        connection.exec_driver_sql(f"SET LOCAL search_path = {self._schema}")

    def begin(self, connection: Connection, access: Access, *, long: bool) -> None:
        """Begin a transaction and give it its settings, in one round trip."""
        # A replica that freezes inside a transaction must lose its locks before its lease.
        idle_milliseconds = round(self._lease_seconds * 1000 * 2 / 3)
        if long:
            idle_milliseconds = 0
        elif access is Access.READ:  # it locks no row, and may take a while over what it has read
            idle_milliseconds = READ_IDLE_SECONDS * 1000
        sql = (
            f"BEGIN ISOLATION LEVEL {_ISOLATION[access]};"
            f"SET LOCAL idle_in_transaction_session_timeout = {idle_milliseconds};"
        )
        if self._schema:
            sql += f"SET LOCAL search_path = {self._schema}"
        try:
            connection.connection.cursor().execute(sql)
        except psycopg.Error as error:
            raise as_sqlalchemy_error(error, connection, sql) from error

    def exclude_others(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))

    def announce(self, connection: Connection, run_id: str) -> None:
        connection.execute(select(func.pg_notify(_CHANNEL, run_id)))

    def explain(self, error: BaseException) -> StorageError:
        if isinstance(error, psycopg.errors.DiskFull | psycopg.errors.IoError):
            return StorageError.from_disk("the database cannot write")
        if isinstance(error, psycopg.errors.ProgramLimitExceeded | psycopg.errors.QueryCanceled):
            return StorageError(f"The database refused a query ({type(error).__name__}).")
        # The loser of a deadlock is among these, and should also try again.
        return Disconnected("The server cannot reach its database. Try again.")

    def erase_deleted(self) -> None:
        pass  # autovacuum does that

    def workers(self) -> Workers:
        _, options = self.engine.dialect.create_connect_args(self.engine.url)
        connect = partial(psycopg.connect, **options, autocommit=True, prepare_threshold=None)
        channel = _CHANNEL if self.hears_announcements else None
        return Leases(connect, f"{self._schema}.workers", channel, self._lease_seconds)

    def _adapt_to_pooler(self, connection: psycopg.Connection, _: object) -> None:
        # A pooler greets a client with a process id of its own making.
        [(session,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
        if session != connection.info.backend_pid:
            connection.prepare_threshold = None
            self.hears_announcements = False
