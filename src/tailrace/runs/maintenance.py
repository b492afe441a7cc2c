"""What the engine does by the clock: store live runs, enforce deadlines, recover, and expire."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sqlalchemy import Connection

from tailrace.db.checkpoints.unpacker import UnreadableValue
from tailrace.db.tables import logs, runs
from tailrace.db.tables.runs import NOBODY
from tailrace.db.workers import ARCHIVED, Workers
from tailrace.errors import StorageError
from tailrace.events import Event, Failure
from tailrace.records import Run
from tailrace.runs import outcome
from tailrace.runs.blocked_loop import watching_loop
from tailrace.runs.engine import Engine
from tailrace.runs.writer import commit_all

FLUSH_SECONDS = 0.25
RECOVERY_SECONDS = 1
DAY = 86_400
_RESTORED = outcome.failed(
    Failure(
        "interrupted",
        "This run was restored from a backup that was made before it ended. "
        "It may have done more than is shown.",
    )
)
logger = logging.getLogger(__name__)


class Maintenance:
    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._engine = engine
        self._database = engine.database
        self._workers = workers
        self._strays: set[str] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._workers.join(self._engine.wakeups.tell)
        await _tolerating_failure(self._recover)
        retention = self._engine.settings.log_retention_days * DAY
        schedule = [
            (self._flush, FLUSH_SECONDS),
            (self._enforce_deadlines, FLUSH_SECONDS),
            (self._recover, RECOVERY_SECONDS),
            (self._expire_logs, min(max(retention / 10, FLUSH_SECONDS), 600)),
        ]
        tasks = [asyncio.create_task(_repeat(job, seconds)) for job, seconds in schedule]
        try:
            with watching_loop():
                yield
        finally:
            await self._engine.interrupt()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._workers.leave()

    async def _flush(self) -> None:
        engine = self._engine
        flushed = [live for live in engine.live.values() if live.needs_flushing]
        if not flushed:
            return
        signals = await commit_all(self._database, engine.worker, [live.writer for live in flushed])
        for live in flushed:
            if found := signals.get(live.run.id):
                live.obey(found)
            elif live.needs_flushing:  # a group that is run twice finds the run ended
                live.abandon(outcome.INTERRUPTED)

    async def _enforce_deadlines(self) -> None:
        now, settings = time.monotonic(), self._engine.settings
        for live in self._engine.live.values():
            live.enforce_deadlines(
                now, settings.disconnect_grace_seconds, settings.provider_silence_seconds
            )

    async def _recover(self) -> None:
        engine = self._engine
        if engine.draining:
            return
        busy = await self._database.read(runs.busy_workers)
        never_gone = {NOBODY, ARCHIVED, engine.worker}
        gone = await self._workers.gone(busy - never_gone)
        for worker in gone | (busy & never_gone):
            run_ids = await self._database.read(runs.held_by, worker)
            if worker == engine.worker:
                # Ours, and twice in a row nothing is running it: its admission was cut off.
                earlier, self._strays = self._strays, run_ids - engine.live.keys()
                run_ids = earlier & self._strays
            if run_ids:
                taken = await self._database.write(runs.take_over, run_ids, worker, engine.worker)
                for run in taken:
                    # Not in the write, for which every other would wait: a log may be long.
                    events = await self._database.read(_log_of, run)
                    self._go_on_with(run, events, is_archived=worker == ARCHIVED)

    def _go_on_with(self, run: Run, events: list[Event], *, is_archived: bool) -> None:
        if run.id in self._engine.live:
            return
        live = self._engine.adopt(run, events=events)
        if is_archived:
            live.stop(_RESTORED)
        elif run.stop_requested:
            live.cancel(run.stop_requested)
        elif run.status == "queued" and not run.brought_secrets:
            live.audience.on_disconnect = "continue"
        else:
            live.stop(outcome.INTERRUPTED)
        self._engine.launch(live)

    async def _expire_logs(self) -> None:
        ended_before = time.time() - self._engine.settings.log_retention_days * DAY
        while await self._database.write(logs.expire, ended_before):
            pass


def _log_of(connection: Connection, run: Run) -> list[Event]:
    try:
        return logs.read(connection, run, whole=True)
    except UnreadableValue:  # the run must end all the same
        return []


async def _repeat(job: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await _tolerating_failure(job)
        await asyncio.sleep(seconds)


async def _tolerating_failure(job: Callable[[], Awaitable[None]]) -> None:
    try:
        await job()
    except StorageError as error:
        logger.warning(error.message)
    except Exception:
        logger.exception("A background job failed")
