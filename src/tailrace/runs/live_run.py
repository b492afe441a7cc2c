"""One live run, from its place in the queue to its last event."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from tailrace.agents.agent import Agent, RunScope, Secrets
from tailrace.db import Database
from tailrace.db.tables import turns
from tailrace.db.tables.journal import Journal
from tailrace.db.tables.runs import NOBODY, Run, Signals, Stop
from tailrace.errors import StorageError
from tailrace.events import Event, Failure, ModelCalled, RunFinished, RunStarted, Usage
from tailrace.runs import outcome
from tailrace.runs.admission import next_attempt
from tailrace.runs.audience import Audience
from tailrace.runs.closing import UNFINISHED, closing_events, said_in, with_every_call_answered
from tailrace.runs.conclusion import Conclusion
from tailrace.runs.graph_run import describe, run_graph
from tailrace.runs.hooks import Watcher, logging_failure
from tailrace.runs.log import Log
from tailrace.runs.outcome import Ending
from tailrace.runs.recording.recorder import Recorder
from tailrace.runs.request import RunOptions
from tailrace.runs.turn import UNKNOWN, Turn
from tailrace.runs.writer import RunLost, RunWriter

MAX_RECOVERIES = 3
CANCEL_PATIENCE_SECONDS = 3
STORAGE_RETRY_SECONDS = 0.5
logger = logging.getLogger(__name__)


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
        self.options = RunOptions.of(run)
        self.log = Log(events)
        self.audience = Audience(self.options.on_disconnect, self.stop)
        self.writer = RunWriter(database, run, worker, self.log)
        self.turn = Turn(run, self.options, agent, self.writer, input)
        self.ending: Ending | None = None
        self.decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.concluding = False
        self._agent = agent
        self._secrets = secrets
        self._recorder = Recorder(self.log)

    @property
    def is_discarded(self) -> bool:
        return self.ending is not None and self.ending.discards

    def stop(self, ending: Ending) -> None:
        """The first ending stands."""
        if self.ending is None:
            self.ending = ending
            self.decided.set_result(None)

    def cancel(self, how: Stop) -> None:
        """A message that is cancelled before any run has begun with it is withdrawn.

        A retry is only ever stopped: the work in its turn is an earlier run's too.
        """
        undone = self.run.origin == self.run.id and (
            how == "rollback" or self.run.status == "queued"
        )
        self.stop(outcome.DISCARDED if undone else outcome.STOPPED)

    def obey(self, signals: Signals) -> None:
        if signals.stop_requested:
            self.cancel(signals.stop_requested)
        self.audience.hear(superseded=signals.superseded, read_at=signals.read_at)
        self.writer.followed_elsewhere = self.audience.waits_elsewhere or bool(
            signals.stop_requested
        )

    def check(self, now: float, grace: float, silence: float) -> None:
        self.audience.check(now, grace)
        if self._recorder.silence(now) > silence:
            self.stop(outcome.silent_for(silence))

    def abandon(self, ending: Ending) -> None:
        """End the run for its readers only: it is no longer this server's to store."""
        self.stop(ending)
        self._close_log(ending)
        self._publish(self._last_event(ending))

    async def work(self) -> None:
        """Returns once the ending is decided and the graph has let go."""
        if self.ending is None:
            self.log.append(RunStarted(time.time()))
            try:
                await self.turn.begin(self._recorder)
            except Exception as error:
                self._fail(error)
        if self.ending is None:
            graph = asyncio.create_task(self._run_graph())
            try:
                await asyncio.shield(self.decided)
            finally:
                graph.cancel()
            if not graph.done():
                await asyncio.wait([graph], timeout=CANCEL_PATIENCE_SECONDS)

    async def conclude(self, watchers: Sequence[Watcher]) -> None:
        """Commit the turn, and only then log the last event. It keeps trying until it can."""
        assert self.ending
        if self.log.ended:
            return
        self._close_log(self.ending)
        finished = self._last_event(self.ending)
        while True:
            try:
                self.run = await self._store(self.ending, finished, watchers)
                break
            except RunLost:
                self._publish(self._last_event(outcome.INTERRUPTED))
                return
            except StorageError as error:
                if not self.log.ended:
                    self.ending = outcome.failed(Failure(error.code, error.message))
                    self._publish(finished := self._last_event(self.ending))
                await asyncio.sleep(STORAGE_RETRY_SECONDS)
        for watcher in watchers:
            await logging_failure(watcher.run_finished(self.run))
        self._publish(finished)

    async def _run_graph(self) -> None:
        run, writer = self.run, self.writer
        journal = Journal(writer.database, run.thread, writer.outbox, writer.commit)
        scope = RunScope(run.id, run.thread, self.options.agent, self._secrets, journal)
        try:
            await run_graph(self._agent, scope, self.options, self.turn, self._recorder)
        except BaseException as error:  # a graph may call `sys.exit`, or cancel itself
            self._fail(error)
        else:
            self.stop(outcome.WAITING if self._recorder.paused else outcome.COMPLETED)

    def _fail(self, error: BaseException) -> None:
        if self.ending is None:
            failure = describe(error, self.run.id)
            self.stop(outcome.failed(Failure(failure.code, self._secrets.redact(failure.message))))

    def _close_log(self, ending: Ending) -> None:
        self._recorder.close()
        if not self.log.ended:
            paused = ending.status == "waiting"
            for event in [*closing_events(self.log.events, self._recorder.results, paused=paused)]:
                self.log.append(event)

    def _last_event(self, ending: Ending) -> RunFinished:
        usage = sum((e.usage for e in self.log.events if type(e) is ModelCalled), Usage())
        return RunFinished(time.time(), ending.status, usage, ending.error)

    def _publish(self, finished: RunFinished) -> None:
        if not self.log.ended:
            self.log.append(finished)

    async def _store(
        self, ending: Ending, finished: RunFinished, watchers: Sequence[Watcher]
    ) -> Run:
        stateless = self.options.stateless
        turn = None if stateless or ending.discards else await self._settle_turn(ending)
        discard_from = await self.turn.first_checkpoint() if ending.discards else None
        self.concluding = True
        conclusion = Conclusion(
            self.run,
            self.writer.worker,
            self.log.events[:-1] if self.log.ended else self.log.events.copy(),
            finished,
            self.writer.outbox.peek()[0],
            paged=self.writer.paged > 0,
            stateless=stateless,
            watchers=watchers,
            turn=turn and turn | {"ended_at": finished.at},
            discards=ending.discards,
            discard_from=discard_from,
            recovery=self._recovery() if ending.recovers else None,
        )
        return await self.writer.write_last(conclusion.commit)

    async def _settle_turn(self, ending: Ending) -> dict[str, Any]:
        said = said_in(self.log.events, self._recorder.messages, with_cut_short=ending.needs_repair)
        messages = [*{m.id: m for m in [*await self.turn.messages(), *said]}.values()]
        if ending.needs_repair:
            messages = with_every_call_answered(messages, UNFINISHED)
            try:
                await self.turn.repair(messages if self._agent.chats else [])
            except (StorageError, RunLost):
                raise
            except Exception:  # a user's reducer, say; the run must end all the same
                logger.exception("Run %s could not repair its thread", self.run.id)
        saver, thread_id = self.turn.saver, self.run.thread_id
        contents = turns.contents(saver.packer(thread_id), messages)
        return contents | {"checkpoint_id": saver.head(thread_id)}

    def _recovery(self) -> Run | None:
        run = self.run
        allowed = self._agent.recovery != "none" and not self.options.stateless
        if not allowed or run.brought_secrets or run.recoveries >= MAX_RECOVERIES:
            return None
        recovery = next_attempt(run, NOBODY)
        recovery.recoveries = run.recoveries + 1
        recovery.options = run.options | {"on_disconnect": "continue"}
        return recovery
