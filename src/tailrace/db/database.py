"""Runs queries off the event loop, and commits concurrent writes together."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import partial
from threading import get_ident
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection, Engine, select
from sqlalchemy.exc import DBAPIError, OperationalError

from tailrace.db.workers import Workers
from tailrace.errors import StorageError

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[[Connection], Any]
SOON_SECONDS = 0.02
RECONNECT_SECONDS = 0.25
OUTAGE_PATIENCE_SECONDS = 30


class Access(Enum):
    READ = auto()
    WRITE = auto()
    UNSYNCED_WRITE = auto()


class Backend(Protocol):
    """What differs between SQLite and PostgreSQL. The queries do not."""

    engine: Engine
    readers: int
    shared: bool  # whether servers on other machines may be using it
    hears_announcements: bool  # whether `announce` on another server reaches this one

    def claim_schema(self, connection: Connection) -> None:
        """Find or make the place for the tables, and use it from this transaction on."""

    def begin(self, connection: Connection, access: Access, *, long: bool) -> None: ...

    def exclude_others(self, connection: Connection) -> None:
        """Take a lock that all servers share, until this write transaction ends."""

    def announce(self, connection: Connection, run_id: str) -> None:
        """On commit, tell other servers that there is more of this run. They also poll."""

    def explain(self, error: BaseException) -> StorageError:
        """Turn a driver's operational error into one that tells the user what to do."""

    def erase_deleted(self) -> None:
        """Remove from the disk what is left of deleted rows, if that is cheap."""

    def workers(self) -> Workers: ...


class Disconnected(StorageError):
    """The connection was lost. The transaction can be tried again, but may have been committed."""


class Database:
    """Runs queries on thread pools: several threads read, and one writes.

    A query is a function of a connection. It may be run twice, so it must have no other effect.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._readers = ThreadPoolExecutor(backend.readers, "tailrace-read")
        self._writer = ThreadPoolExecutor(1, "tailrace-write")
        self._waiting: list[tuple[Query, asyncio.Future[Any] | None]] = []
        self._kept: dict[int, Connection] = {}  # by the thread that uses it
        self._needs_sync = False
        self._committer: asyncio.Task[None] | None = None
        self._erasure: Future[None] | None = None
        self._down_since: float | None = None
        self._closing = False

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        loop = asyncio.get_running_loop()
        read = partial(
            self._run, lambda connection: query(connection, *args, **kwargs), Access.READ
        )
        result: T = await loop.run_in_executor(self._readers, read)
        return result

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query, and return once it is synced to disk. Writes commit in the order given."""
        self._needs_sync = True
        return await self.write_unsynced(lambda connection: query(connection, *args, **kwargs))

    async def write_unsynced(self, query: Callable[[Connection], T]) -> T:
        """Commit a query so that it outlives the process, but on SQLite maybe not a power cut."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((query, result))
        self._start_committing()
        return await result

    async def write_alone(self, query: Callable[[Connection], T]) -> T:
        """Commit a query from any event loop, even while the server's own is blocked."""
        loop = asyncio.get_running_loop()
        result: T = await loop.run_in_executor(self._writer, self._run, query, Access.WRITE)
        return result

    def write_soon(self, query: Query) -> None:
        """Add a query to the next commit, without waiting for it. A failure is ignored."""
        self._waiting.append((query, None))
        asyncio.get_running_loop().call_later(SOON_SECONDS, self._start_committing)

    async def ping(self) -> None:
        """Return once a reader and the writer have each been to the database. Nothing is stored."""

        def query(connection: Connection) -> None:
            connection.execute(select(1))

        await self.read(query)
        await self.write_unsynced(query)

    async def erase_deleted(self) -> None:
        """Erase what is left of deleted rows. Callers that come together share one pass."""
        if self._erasure is None or self._erasure.running() or self._erasure.done():
            self._erasure = self._writer.submit(self.backend.erase_deleted)
        await asyncio.shield(asyncio.wrap_future(self._erasure))

    async def close(self) -> None:
        self._closing = True
        self._start_committing()
        if self._committer:
            await self._committer
        self._readers.shutdown()
        self._writer.shutdown()
        for connection in self._kept.values():
            connection.close()
        self.backend.engine.dispose()

    def transaction(
        self, *, write: bool, long: bool = False, often: bool = False
    ) -> AbstractContextManager[Connection]:
        """Open a blocking transaction, for code that is not on the event loop.

        The database may end a write that is not `long` if it stands idle for seconds. `often` keeps
        the connection for the calling thread, which must last as long as the server.
        """
        access = Access.WRITE if write else Access.READ
        return self._transaction(access, long=long, often=often)

    @contextmanager
    def _transaction(
        self, access: Access, *, long: bool = False, often: bool = False
    ) -> Iterator[Connection]:
        try:
            with self._connect(access, often=often) as connection, connection.begin():
                self.backend.begin(connection, access, long=long)
                yield connection
        except DBAPIError as error:
            if isinstance(error, OperationalError) or error.connection_invalidated:
                raise self.backend.explain(error.orig or error) from error
            raise

    def _connect(self, access: Access, *, often: bool) -> AbstractContextManager[Connection]:
        # Readers share PostgreSQL's few connections. SQLite's cost nothing to keep.
        if not often or (self.backend.shared and access is Access.READ):
            return self.backend.engine.connect()
        thread = get_ident()
        if thread not in self._kept:
            self._kept[thread] = self.backend.engine.connect()
        return nullcontext(self._kept[thread])

    def _run(self, query: Query, access: Access) -> Any:
        """Run a query, retrying while the database restarts. In a long outage, fail at once."""
        since = None  # its own, or a query that always loses its connection would never give up
        while True:
            try:
                with self._transaction(access, often=True) as connection:
                    result = query(connection)
            except Disconnected:
                self._down_since = self._down_since or time.monotonic()
                since = since or self._down_since
                is_long = time.monotonic() - since > OUTAGE_PATIENCE_SECONDS
                if is_long or self._closing:
                    raise
                time.sleep(RECONNECT_SECONDS)
            else:
                self._down_since = None
                return result

    def _start_committing(self) -> None:
        if self._waiting and not self._committer:
            self._committer = asyncio.create_task(self._commit_waiting())

    async def _commit_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            group, self._waiting = self._waiting, []
            access = Access.WRITE if self._needs_sync else Access.UNSYNCED_WRITE
            self._needs_sync = False
            commit = partial(self._commit, [query for query, _ in group], access)
            outcomes = await loop.run_in_executor(self._writer, commit)
            for (_, result), outcome in zip(group, outcomes, strict=True):
                if result is None or result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome)
        self._committer = None

    def _commit(self, queries: list[Query], access: Access) -> list[Any]:
        """Commit the queries together, and return each one's result or error.

        If one of them fails, each is run again alone, so that it does not fail the others.
        """
        begun = False

        def run_all(connection: Connection) -> list[Any]:
            nonlocal begun
            begun = True
            return [query(connection) for query in queries]

        try:
            results: list[Any] = self._run(run_all, access)
            return results
        except Exception as error:
            if len(queries) == 1 or not begun:
                return [error] * len(queries)
        return [self._commit([query], access)[0] for query in queries]
