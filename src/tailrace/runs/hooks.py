"""How something outside the engine and the database keeps in step with them."""

import logging
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, nullcontext

from sqlalchemy import Connection

from tailrace.db.statements import ThreadKey
from tailrace.db.tables.runs import Run

logger = logging.getLogger(__name__)


class Watcher:
    def live_runs_changed(self, count: int) -> None:
        pass

    def run_ending(self, connection: Connection, run: Run) -> None:
        """Called inside the run's last transaction, off the event loop, perhaps more than once."""

    async def run_finished(self, run: Run) -> None:
        """The run is committed. Its readers get the last event when this returns."""

    async def thread_changed(self, thread: ThreadKey) -> None:
        """Its title or metadata has."""

    def deleting(self, thread: ThreadKey) -> AbstractAsyncContextManager[None]:
        return nullcontext()


async def logging_failure(job: Awaitable[None]) -> None:
    try:
        await job
    except Exception:
        logger.exception("A change is stored, but what follows from it failed")
