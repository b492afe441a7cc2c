"""How something outside the engine and the database keeps in step with them."""

import logging
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, nullcontext

from sqlalchemy import Connection

from tailrace.records import Run, ThreadKey

logger = logging.getLogger(__name__)


class Hooks:
    def live_runs_changed(self, count: int) -> None:
        """Called with the number of this process's live runs, whenever that changes."""

    def run_ending(self, connection: Connection, run: Run) -> None:
        """Called inside the run's last transaction, off the event loop, perhaps more than once."""

    async def run_finished(self, run: Run) -> None:
        """Called once the run is committed. Its readers get the last event when this returns."""

    async def thread_changed(self, thread: ThreadKey) -> None:
        """Called after a thread's title or metadata changes."""

    def deleting(self, thread: ThreadKey) -> AbstractAsyncContextManager[None]:
        """A context that is held around the deletion of a thread."""
        return nullcontext()


async def logging_failure(job: Awaitable[None]) -> None:
    try:
        await job
    except Exception:
        logger.exception("A change is stored, but what follows from it failed")
