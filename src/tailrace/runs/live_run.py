"""One live run, from its place in the queue until its ending is decided."""

import asyncio
import logging
import time
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from tailrace.agents.agent import Agent, RunScope, Secrets
from tailrace.db import Database
from tailrace.db.tables.journal import Journal
from tailrace.db.tables.runs import Signals
from tailrace.errors import TailraceError
from tailrace.events import Event, ModelCalled, RunFinished, RunStarted, Usage
from tailrace.records import Run, Stop
from tailrace.runs import outcome
from tailrace.runs.audience import Audience
from tailrace.runs.finished_calls import FinishedCalls
from tailrace.runs.graph_run import describe, run_graph
from tailrace.runs.log import Log
from tailrace.runs.outcome import Ending
from tailrace.runs.prepare import UNKNOWN, StartingPoint, ThreadCursor, prepare
from tailrace.runs.recording.recorder import Recorder
from tailrace.runs.request import RunOptions
from tailrace.runs.writer import RunWriter

CANCEL_PATIENCE_SECONDS = 3
logger = logging.getLogger(__name__)


class Phase(Enum):
    """A live run only moves down this list, and may skip a phase."""

    QUEUED = auto()  # another run of its thread is ahead of it
    RUNNING = auto()
    ENDING = auto()  # its ending is decided; the graph lets go, and the thread is repaired
    COMMITTING = auto()  # its last transaction is on its way
    ABANDONED = auto()  # it was deleted or taken over, and is not this server's to store


class LiveRun:
    def __init__(
        self,
        database: Database,
        worker: str,
        run: Run,
        agent: Agent,
        *,
        secrets: Secrets,
        input: Any = UNKNOWN,
        events: list[Event] | None = None,
    ) -> None:
        self.run = run
        self.agent = agent
        self.options = RunOptions.of(run)
        self.phase = Phase.QUEUED if run.status == "queued" else Phase.RUNNING
        self.ending: Ending | None = None  # set from the phase ENDING on
        self.decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.is_adopted = events is not None  # another server admitted it
        self.log = Log(events)
        self.recorder = Recorder(self.log)
        self.audience = Audience(self.options.on_disconnect, self.stop)
        self.writer = RunWriter(database, run, worker, self.log)
        self.cursor = ThreadCursor(run, self.options, agent, self.writer, input)
        self._input = input
        self._secrets = secrets
        self.cursor.saver.redact = secrets.redact
        self._has_raised = False

    @property
    def is_rolled_back(self) -> bool:
        return self.ending is not None and self.ending.rolls_back

    @property
    def needs_flushing(self) -> bool:
        """Whether the periodic flush stores its outbox. Its last transaction takes the rest."""
        return self.phase not in (Phase.COMMITTING, Phase.ABANDONED)

    def leave_queue(self) -> None:
        self.run.status = "running"
        if self.phase is Phase.QUEUED:
            self.phase = Phase.RUNNING

    async def work(self) -> None:
        """Run the graph. This returns once the ending is decided and the graph has let go."""
        if self.phase is not Phase.RUNNING:
            return
        self.log.append(RunStarted(time.time()))
        try:
            start = await prepare(self.cursor, self._input, self.recorder)
        except (Exception, SystemExit) as error:  # it runs the graph's reducers
            self._fail(error)
            return
        if self.decided.done():
            return
        calls = FinishedCalls(self.cursor.saver, self.run, start.pending_writes)
        graph = asyncio.create_task(self._run_graph(start, calls))
        try:
            await asyncio.shield(self.decided)
        finally:
            graph.cancel()
        if not graph.done():
            await asyncio.wait([graph], timeout=CANCEL_PATIENCE_SECONDS)
        await self._keep_unfinished_step(calls)

    def stop(self, ending: Ending) -> None:
        """Decide how the run ends. The first ending stands."""
        if self.phase in (Phase.QUEUED, Phase.RUNNING):
            self.phase = Phase.ENDING
            self.ending = ending
            self.decided.set_result(None)

    def cancel(self, how: Stop) -> None:
        """Stop the run for a client. One that is still queued is always rolled back."""
        if how == "rollback" or self.phase is Phase.QUEUED:
            self.stop(outcome.ROLLED_BACK)
        else:
            self.stop(outcome.STOPPED)

    def obey(self, signals: Signals) -> None:
        """Act on what other requests and servers have written to the run's record."""
        is_told_to_stop = signals.stop_requested is not None
        if signals.stop_requested:
            self.cancel(signals.stop_requested)
        self.audience.hear(superseded=signals.superseded, read_at=signals.read_at)
        self.writer.followed_elsewhere = self.audience.waits_elsewhere or is_told_to_stop

    def enforce_deadlines(self, now: float, grace: float, silence: float) -> None:
        self.audience.check(now, grace)
        if self.recorder.silence(now) > silence:
            self.stop(outcome.silent_for(silence))

    def begin_commit(self) -> None:
        if self.phase is Phase.ENDING:
            self.phase = Phase.COMMITTING

    def abandon(self, ending: Ending) -> None:
        """End the run for its readers only: it is no longer this server's to store."""
        self.stop(ending)
        self.phase = Phase.ABANDONED
        self.close_log(ending)
        self.log.end(self.last_event(ending))

    def close_log(self, ending: Ending) -> None:
        """Take no more events from the graph, and end all that it left open."""
        self.recorder.close()
        if not self.log.ended:
            self.log.close_open_parts(self.recorder.results, paused=ending.status == "waiting")

    def last_event(self, ending: Ending) -> RunFinished:
        usage = sum((e.usage for e in self.log.events if type(e) is ModelCalled), Usage())
        return RunFinished(time.time(), ending.status, usage, ending.error)

    async def _run_graph(self, start: StartingPoint, calls: FinishedCalls) -> None:
        run, writer = self.run, self.writer
        journal = Journal(writer.database, run.thread, writer.outbox, writer.commit)
        options = self._secrets.restored_to(self.options.agent)
        scope = RunScope(run.id, run.thread, options, self._secrets, journal)
        if self.options.has_checkpoints and self.agent.recovery != "journal":
            calls.watch()
        try:
            await run_graph(self.agent, scope, self.options, start, self.recorder)
        except BaseException as error:  # a graph may call `sys.exit`, or cancel itself
            if self.phase is Phase.RUNNING:
                await calls.wait_for_running()
            self._fail(error)
        else:
            if self.recorder.paused:
                await calls.wait_for_running()
            self.stop(outcome.WAITING if self.recorder.paused else outcome.COMPLETED)

    def _fail(self, error: BaseException) -> None:
        if self.phase is Phase.RUNNING:
            self._has_raised = True
            self.stop(self.ending_for(error))

    def ending_for(self, error: BaseException) -> Ending:
        failure = describe(error, self.run.id, self._secrets)
        return outcome.failed(replace(failure, message=self._secrets.redact(failure.message)))

    async def _keep_unfinished_step(self, calls: FinishedCalls) -> None:
        """Keep its finished tool calls for the next run, but not an answer that made it raise."""
        ending = self.ending
        if self.phase is not Phase.ENDING or not (ending and ending.error) or ending.rolls_back:
            return
        await calls.store_unreported(self.recorder.results)
        try:
            if self._has_raised and await self.cursor.withdraw_answer():
                self.ending = outcome.asking_again(ending.error)
        except TailraceError as error:
            logger.warning("Run %s could not withdraw its answer. %s", self.run.id, error.message)
