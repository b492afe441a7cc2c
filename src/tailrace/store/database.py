"""Runs queries off the event loop, and commits concurrent writes together."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import OperationalError

from tailrace.errors import StorageError

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[[Connection], Any]
READERS = 3


class Backend(Protocol):
    """What differs between SQLite and PostgreSQL. The queries do not."""

    engine: Engine
    shared: bool  # whether servers on other machines may be using it

    def begin(self, connection: Connection, *, write: bool) -> None: ...

    def explain(self, error: BaseException) -> str: ...

    def erase_deleted(self) -> None: ...


class Database:
    """A query is a function of a connection. It may be run twice, so it changes nothing else."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._readers = ThreadPoolExecutor(READERS, "tailrace-read")
        self._writer = ThreadPoolExecutor(1, "tailrace-write")
        self._waiting: list[tuple[Query, asyncio.Future[Any]]] = []
        self._committer: asyncio.Task[None] | None = None

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def run() -> T:
            with self.transaction(write=False) as connection:
                return query(connection, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns once the query is committed and synced. Writes commit in the order given."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((lambda connection: query(connection, *args, **kwargs), result))
        self._committer = self._committer or asyncio.create_task(self._commit_waiting())
        return await result

    async def erase_deleted(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writer, self.backend.erase_deleted)

    async def close(self) -> None:
        if self._committer:
            await self._committer
        self._readers.shutdown()
        self._writer.shutdown()
        self.backend.engine.dispose()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """A blocking transaction, for code that is not on the event loop."""
        try:
            with self.backend.engine.begin() as connection:
                self.backend.begin(connection, write=write)
                yield connection
        except OperationalError as error:
            raise StorageError(self.backend.explain(error.orig or error), retry_after=5) from error

    async def _commit_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            group, self._waiting = self._waiting, []
            commit = partial(self._commit, [query for query, _ in group])
            outcomes = await loop.run_in_executor(self._writer, commit)
            for (_, result), outcome in zip(group, outcomes, strict=True):
                if result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome)
        self._committer = None

    def _commit(self, queries: list[Query]) -> list[Any]:
        """Each query's result or error. One query's failure does not fail the others."""
        begun = False
        try:
            with self.transaction(write=True) as connection:
                begun = True
                return [query(connection) for query in queries]
        except Exception as error:
            if len(queries) == 1 or not begun:
                return [error] * len(queries)
        return [self._commit([query])[0] for query in queries]
