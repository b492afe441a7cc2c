"""A run's way to the database. Nothing is written for a run that is no longer this worker's."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar
from weakref import proxy

from sqlalchemy import Connection

from tailrace.db import Database
from tailrace.db.outbox import Outbox, Row
from tailrace.db.tables import logs, runs
from tailrace.db.tables.runs import Signals
from tailrace.errors import TailraceError
from tailrace.records import Run
from tailrace.runs.log import Log

P = ParamSpec("P")
T = TypeVar("T")


class RunLost(TailraceError):
    """The run was deleted, or another server has taken it over."""

    code = "interrupted"

    def __init__(self) -> None:
        super().__init__("The run was deleted, or another server has taken it over.")


class RunWriter:
    def __init__(self, database: Database, run: Run, worker: str, log: Log) -> None:
        self.database = database
        self.outbox = Outbox()
        self.worker = worker
        self.followed_elsewhere = False
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._log = proxy(log)  # whatever outlives the run with its checkpointer must not keep it
        self.paged = len(log.events)  # how many events are stored or in the outbox

    def waiting_rows(self) -> tuple[list[Row], int]:
        """The outbox, with the log's new pages, so that log and state agree after a crash."""
        if not self._log.ended:
            for page in logs.pages(self._run, self._log.events, self.paged):
                self.outbox.add(logs.ADD_PAGE, page)
            self.paged = len(self._log.events)
        return self.outbox.peek()

    async def commit(self, *, synced: bool = True) -> None:
        """Commit the outbox. A subgraph may call this from another event loop."""
        if asyncio.get_running_loop() is self._loop:
            owned = await commit_all(self.database, self.worker, [self], synced=synced)
        else:
            owned = await self._commit_copy()
        if self._run.id not in owned:
            raise RunLost

    async def _commit_copy(self) -> dict[str, Signals]:
        """Only the run's own loop empties the outbox, so it will write these rows again."""
        paged = self.paged
        rows, _ = self.outbox.peek()
        pages = logs.pages(self._run, self._log.events.copy(), paged)
        rows += ((logs.ADD_PAGE, page) for page in pages)
        save = partial(runs.save, worker=self.worker, rows={self._run.id: rows})
        return await self.database.write_alone(save)

    async def write(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def fenced(connection: Connection) -> T:
            if not runs.save(connection, self.worker, {self._run.id: []}):
                raise RunLost
            return query(connection, *args, **kwargs)

        return await self.database.write(fenced)

    async def write_last(self, commit: Callable[[Connection], Run]) -> Run:
        def announced(connection: Connection) -> Run:
            if self.followed_elsewhere:
                self.database.backend.announce(connection, self._run.id)
            return commit(connection)

        return await self.database.write(announced)

    @property
    def run_id(self) -> str:
        return self._run.id


async def commit_all(
    database: Database, worker: str, writers: Sequence[RunWriter], *, synced: bool = False
) -> dict[str, Signals]:
    """Commit several runs' outboxes at once. A run that is missing from the result is lost."""
    waiting = {writer: writer.waiting_rows() for writer in writers}
    rows = {writer.run_id: rows for writer, (rows, _) in waiting.items()}
    followed = [w.run_id for w in writers if w.followed_elsewhere and rows[w.run_id]]

    def save(connection: Connection) -> dict[str, Signals]:
        for run_id in followed:
            database.backend.announce(connection, run_id)
        return runs.save(connection, worker, rows)

    signals = await (database.write(save) if synced else database.write_unsynced(save))
    for writer, (_, receipt) in waiting.items():
        writer.outbox.confirm(receipt)
    return signals
