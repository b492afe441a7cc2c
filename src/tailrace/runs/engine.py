"""Owns every live run of this server. The services start, read and stop runs through it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple
from weakref import WeakSet

from sqlalchemy import Connection

from tailrace.agents.agent import Agents, Secrets
from tailrace.config import Settings
from tailrace.db import Database
from tailrace.db.tables import runs, threads
from tailrace.db.tables.runs import Signals
from tailrace.errors import Expired, StorageError, Unavailable
from tailrace.events import Event
from tailrace.pacing import in_thread_if
from tailrace.records import Run, Stop, ThreadKey
from tailrace.runs import outcome
from tailrace.runs.admission import Admission
from tailrace.runs.finish import finish
from tailrace.runs.hooks import Hooks, logging_failure
from tailrace.runs.live_run import LiveRun, Phase
from tailrace.runs.prepare import UNKNOWN
from tailrace.runs.reader import Reader
from tailrace.runs.replay import Replay
from tailrace.runs.request import RunRequest
from tailrace.runs.wakeups import Wakeups

FINISH_SECONDS = 5
CONFIRMATION_SECONDS = 1
CONFIRMATION_POLLS = 25
SHUTDOWN_POLL_SECONDS = 0.05
logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, settings: Settings, database: Database, agents: Agents, worker: str) -> None:
        self.settings = settings
        self.database = database
        self.agents = agents
        self.worker = worker
        self.hooks: list[Hooks] = []
        self.live: dict[str, LiveRun] = {}
        self.wakeups = Wakeups(announced=database.backend.hears_announcements)
        self._catching_up = asyncio.Lock()
        self.draining = False
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._admitting = 0
        self._readers: WeakSet[Reader] = WeakSet()

    async def start(self, request: RunRequest) -> Reader:
        """Admit a request, and return once it is stored. For a background run, close the reader."""
        if self.draining:
            raise Unavailable("The server is shutting down. Try again.", retry_after=1)
        if len(self.live) + self._admitting >= self.settings.max_live_runs:
            raise Unavailable("The server is at its limit of live runs. Try again.", retry_after=2)
        agent = self.agents.get(request.agent)
        model = agent.model_for(request.options.agent, request.secrets)
        self._admitting += 1
        try:
            admission = await in_thread_if(request.is_large, self._admission, request, model)
            admitted = await self.database.write_unsynced(admission.decide)
            if admitted.seems_missed and not await self.was_missed(admitted.run):
                admitted = await self.database.write_unsynced(admission.decide)
        finally:
            self._admitting -= 1
        run = admitted.run
        for other in admitted.ahead:
            if live := self.live.get(other.id):
                live.obey(Signals(other.stop_requested, other.superseded, other.read_at))
        if admitted.is_new:
            input = UNKNOWN if run.kind.repeats_input else request.input
            live = LiveRun(
                self.database, self.worker, run, agent, secrets=request.secrets, input=input
            )
            if admitted.on_new_thread:
                live.cursor.saver.start_blank(run.thread_id)
            self.launch(live)
        reader = self.read(run)
        if not admitted.is_new:
            reader.replay = Replay(self.database, agent, run, request.options)
        return reader

    def read(self, run: Run) -> Reader:
        if not run.log_kept:
            days = self.settings.log_retention_days
            raise Expired(f"This run's stream was kept for {days:g} days, and has expired.")
        reader = Reader(self.database, self.wakeups, self._catching_up, run, self.live.get)
        self._readers.add(reader)
        return reader

    async def was_missed(self, run: Run) -> bool:
        """Whether no reader saw this run end. A reader records that a moment after it does."""
        for _ in range(CONFIRMATION_POLLS):
            if run.delivered or time.time() - (run.finished_at or 0) > CONFIRMATION_SECONDS:
                break
            await asyncio.sleep(CONFIRMATION_SECONDS / CONFIRMATION_POLLS)
            run = await self.database.read(runs.get, run.id)
        return not run.delivered

    async def cancel(self, run: Run, how: Stop = "keep") -> None:
        """Ask for the run to stop. `finished` waits until it has."""
        if live := self.live.get(run.id):
            live.cancel(how)
        elif run.live:
            await self.database.write(runs.change, run.id, stop_requested=how)

    async def finished(self, run: Run) -> Run:
        """Wait for a run's end, without counting as its reader."""
        while run.live:
            await self._end_or_poll(run.id)
            run = await self.database.read(runs.get, run.id)
        return run

    async def change_thread(self, thread: ThreadKey, **changes: Any) -> None:
        await self.database.write(threads.touch, thread, **changes)
        await self.thread_changed(thread)

    async def thread_changed(self, thread: ThreadKey) -> None:
        for hook in self.hooks:
            await logging_failure(hook.thread_changed(thread))

    async def delete_thread(self, thread: ThreadKey) -> None:
        async with AsyncExitStack() as stack:
            for hook in self.hooks:
                await stack.enter_async_context(hook.deleting(thread))
            await self.database.write(threads.delete, thread)
            for live in self.live.values():
                if live.run.thread == thread:
                    live.abandon(outcome.DELETED)
        for agent in self.agents.by_name.values():
            if agent.histories:
                agent.histories.forget(thread)
        await self.database.erase_deleted()

    async def drain(self) -> None:
        """Refuse new runs, let live ones finish, and hand on those that outlast the grace."""
        self.draining = True
        await _until(
            lambda: self._is_idle() and all(r.closed for r in self._readers),
            self.settings.shutdown_grace_seconds,
        )
        await self.interrupt()

    async def interrupt(self) -> None:
        self.draining = True
        for live in self.live.values():
            live.stop(outcome.INTERRUPTED)
        await _until(self._is_idle, FINISH_SECONDS)
        for run_id, task in [*self._tasks.items()]:
            self.live[run_id].abandon(outcome.INTERRUPTED)
            task.cancel()

    def launch(self, live: LiveRun) -> None:
        self.live[live.run.id] = live
        self._tasks[live.run.id] = asyncio.create_task(self._see_through(live))
        self._count_live_runs()

    def adopt(self, run: Run, events: list[Event]) -> LiveRun:
        """Make a live run of one that another server admitted."""
        agent = self.agents.by_name.get(run.agent)
        live = LiveRun(
            self.database,
            self.worker,
            run,
            agent or self.agents.get(),
            secrets=Secrets(),
            events=events,
        )
        if agent is None:
            live.stop(outcome.AGENT_GONE)
        return live

    def _admission(self, request: RunRequest, model: str | None) -> Admission:
        return Admission(
            request,
            model,
            self.worker,
            self.settings.max_queued_runs,
            self._is_stopping,
            self.database.backend.exclude_others,
        )

    async def _see_through(self, live: LiveRun) -> None:
        run_id = live.run.id
        try:
            await self._wait_for_turn(live)
            await live.work()
            await finish(live, self.hooks)
            for reader in [*live.audience.readers]:
                if isinstance(reader, Reader):
                    reader.let_go()
        except Exception:
            logger.exception("Run %s could not be finished", run_id)
            live.abandon(outcome.INTERRUPTED)
        finally:
            del self.live[run_id], self._tasks[run_id]
            self._count_live_runs()

    def _count_live_runs(self) -> None:
        for hook in self.hooks:
            hook.live_runs_changed(len(self.live))

    async def _wait_for_turn(self, live: LiveRun) -> None:
        """Wait in the queue. A stopped run waits too, since its message must enter the state."""
        run = live.run
        while run.status == "queued" and not live.is_rolled_back:
            claim = _Claim(started=False)
            with suppress(StorageError):
                claim = await self.database.write(_claim, run, self.worker)
            if claim.started:
                live.leave_queue()
            elif live.phase is Phase.ABANDONED or live.is_rolled_back:  # perhaps during the claim
                return
            else:
                await self._end_or_poll(claim.behind or "", live.decided)

    async def _end_or_poll(self, run_id: str, *also: asyncio.Future[None]) -> None:
        """Wait for a run that is here to end, or a moment for one that is elsewhere."""
        if task := self._tasks.get(run_id):
            pending = [task, *(future for future in also if not future.done())]
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        else:
            await self.wakeups.next_of(run_id)

    def _is_idle(self) -> bool:
        return not (self._tasks or self._admitting)

    def _is_stopping(self, run_id: str) -> bool:
        live = self.live.get(run_id)
        if live is None or live.ending is None:
            return False
        return live.ending.status in ("failed", "stopped")


class _Claim(NamedTuple):
    started: bool
    behind: str | None = None  # the run just ahead in the queue


def _claim(connection: Connection, run: Run, worker: str) -> _Claim:
    """Start the run if it is first in its thread's queue."""
    place = run.turn, run.attempt
    ahead = [r.id for r in runs.live(connection, run.thread) if (r.turn, r.attempt) < place]
    if ahead:
        return _Claim(started=False, behind=ahead[-1])
    return _Claim(started=runs.change_own(connection, run.id, worker, status="running"))


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    for _ in range(round(seconds / SHUTDOWN_POLL_SECONDS)):
        if condition():
            return
        await asyncio.sleep(SHUTDOWN_POLL_SECONDS)
