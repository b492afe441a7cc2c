"""Follows one run's log from its start, wherever the run is: here, elsewhere or over."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from sqlalchemy import Connection

from tailrace.db import Database
from tailrace.db.tables import logs, runs
from tailrace.errors import StorageError
from tailrace.events import Event, Failure, RunFinished, Usage
from tailrace.pacing import give_way
from tailrace.records import Run
from tailrace.runs import outcome
from tailrace.runs.audience import PRESENCE_SECONDS
from tailrace.runs.live_run import LiveRun
from tailrace.runs.recording.capture import Playback
from tailrace.runs.replay import Replay
from tailrace.runs.wakeups import Wakeups

EVENTS_PER_READ = 256
_EXPIRED = Failure("log_expired", "The run's log has expired.")


class Reader:
    """Reads a run's events. The run counts as read from when this is made until it is closed."""

    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        catching_up: asyncio.Lock,
        run: Run,
        find_live: Callable[[str], LiveRun | None],
    ) -> None:
        self.run = run
        self._database = database
        self.closed = False
        self.replay: Replay | None = None  # set for a request that repeats the run's own
        self._wakeups = wakeups
        self._catching_up = catching_up
        self._find_live = find_live
        self._live: LiveRun | None = None
        self._cursor = 0
        self._loaded: list[Event] = []  # from the store, and not read yet
        self._playback = Playback()
        self._behind = False
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._shown_at = 0.0
        self._attach()

    async def read(self, most: int = EVENTS_PER_READ) -> list[Event]:
        """The next events. There may be none, after `wake` or a poll."""
        if self._behind:
            await self._give_way()
        if self._loaded or (self._live is None and not self._attach()):
            loaded = self._loaded or await self._read_stored()
            logged = loaded[:most]
            events = self._playback.rebuild(logged)
            self._loaded = loaded[len(events) :]
        else:
            assert self._live
            log = self._live.log
            if self._cursor >= len(log.events):
                self._waiter = self._loop.create_future()
                log.waiters.append(self._waiter)
                await self._waiter
            logged = log.events[self._cursor : self._cursor + most]
            events = self._playback.rebuild(logged)
        self._cursor += len(events)
        self._behind = len(events) == most or len(events) < len(logged)
        if self.replay:
            return await self.replay.complete(events)
        return events

    async def events(self) -> AsyncIterator[Event]:
        """Every event up to the last, after which the reader is closed."""
        try:
            while True:
                for event in await self.read():
                    if type(event) is RunFinished:
                        self.confirm_delivery()
                        yield event
                        return
                    yield event
        finally:
            self.close()

    def confirm_delivery(self) -> None:
        """Record that the last event was sent. Until then, a retry replays the run."""
        if not self.run.delivered:
            run_id = self.run.id
            self._database.write_soon(lambda c: runs.change(c, run_id, delivered=True))

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def close(self) -> None:
        self.closed = True
        if live := self._live:
            self._live = None
            live.audience.leave(self)

    def let_go(self) -> None:
        """Switch to the stored log if far behind, so as not to keep the live one in memory."""
        if self._live and len(self._live.log.events) - self._cursor > logs.EVENTS_PER_PAGE:
            self._live = None

    async def _give_way(self) -> None:
        """Readers that are behind never wait for events, so they take turns, after live tokens."""
        async with self._catching_up:
            await give_way()

    def _attach(self) -> bool:
        if live := self._find_live(self.run.id):
            self._live = live
            live.audience.readers.add(self)
        return live is not None

    async def _read_stored(self) -> list[Event]:
        self._waiter = self._wakeups.next_of(self.run.id)
        run, events = await self._database.read(self._load)
        if run is None or not run.log_kept:
            error = _EXPIRED if run else outcome.DELETED.error
            return [RunFinished(time.time(), "stopped", Usage(), error)]
        self.run = run
        with suppress(StorageError):
            await self._show_presence(run)
        if not events:
            await self._waiter
        return events

    def _load(self, connection: Connection) -> tuple[Run | None, list[Event]]:
        run = runs.find(connection, self.run.id)
        if run is None:
            return None, []
        events = logs.read(connection, run, self._cursor)
        if not events and not run.live:  # the reader saw more than a crashed server had stored
            events = logs.read(connection, run, whole=True)[-1:]
        return run, events

    async def _show_presence(self, run: Run) -> None:
        if run.live and time.time() > self._shown_at + PRESENCE_SECONDS / 3:
            self._shown_at = time.time()
            await self._database.write(runs.change, run.id, read_at=self._shown_at)
