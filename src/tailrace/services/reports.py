"""Answers questions about runs, for the people who look at them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from tailrace.access.principal import Principal
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import logs, usage
from tailrace.errors import Expired
from tailrace.events import Event, ModelCalled
from tailrace.records import Run, Tally
from tailrace.services.service import Service


class RunDetails(NamedTuple):
    attempts: list[Run]  # all the runs of its turn
    input: Any  # what the first of them was asked, if that was kept
    events: list[Event]


class ReportService(Service):
    async def tally(
        self, principal: Principal, columns: Mapping[str, str | None], *, since: int, period: int
    ) -> list[Tally]:
        within = await self._authorize(principal, "runs", "search")
        return await self._database.read(
            usage.tally, columns, since=since, period=period, within=within
        )

    async def recent_models(self, principal: Principal) -> list[str]:
        within = await self._authorize(principal, "runs", "search")
        return await self._database.read(usage.recent_models, within)

    async def titles(self, principal: Principal, listed: Sequence[Run]) -> dict[str, str | None]:
        """The titles of these runs' threads, by run id."""
        within = await self._authorize(principal, "runs", "read")
        for run in listed:
            await self._check_run(within, run)
        return await self._database.read(usage.titles, [run.id for run in listed])

    async def details(self, principal: Principal, run: Run) -> RunDetails:
        await self._authorize_run(principal, "inspect", run)
        details = await self._database.read(_details, run)
        if live := self._engine.live.get(run.id):
            return details._replace(events=live.log.events.copy())
        return details

    async def model_calls(self, principal: Principal, run: Run) -> list[ModelCalled]:
        details = await self.details(principal, run)
        if not run.log_kept:
            raise Expired("This run's log has expired, and its model calls with it.")
        return [event for event in details.events if type(event) is ModelCalled]


def _details(connection: Connection, run: Run) -> RunDetails:
    attempts = usage.attempts(connection, run.thread, run.turn)
    input = None
    if attempts and attempts[0].input:
        input = load_value(connection, run.thread, attempts[0].input)
    return RunDetails(attempts, input, logs.read(connection, run, whole=True))
