"""The list of runs, and one run's page."""

import asyncio
import time
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from tailrace.console import snippets, timeline
from tailrace.console.messages import sub_agents_of
from tailrace.console.pages import base_url, page
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import logs, runs, usage
from tailrace.events import Event, Outcome
from tailrace.http.caller import Caller
from tailrace.http.protocol import Server
from tailrace.jsontext import Json
from tailrace.records import Run, Status

RUNS_SHOWN = 50
STATUSES = ("running", "queued", *get_args(Outcome))


class Scope(BaseModel):
    """An empty field is no filter."""

    agent: str = ""
    model: str = ""
    owner: str = ""

    def columns(self, caller: Caller) -> dict[str, str | None]:
        return {
            "owner": (self.owner or None) if caller.admin else caller.owner,
            "agent": caller.agent or self.agent or None,
            "model": self.model or None,
        }


class Filters(Scope):
    status: Status | Literal[""] = ""
    user: str = ""
    tag: str = ""
    before: float | None = Field(None, allow_inf_nan=False)

    def labels(self) -> dict[str, str]:
        """A tag is `name=value` of `custom_tags`, or a word in `tags`."""
        name, equals, value = (piece.strip() for piece in self.tag.partition("="))
        tag = {f"custom_tags.{name}": value} if equals else {"tags": name} if name else {}
        return tag | ({"user_id": self.user.strip()} if self.user.strip() else {})


async def filter_choices(server: Server, caller: Caller) -> Json:
    return {
        "agents": [name for name in server.agents.by_name if caller.may_use(name)],
        "models": await server.database.read(usage.recent_models, Scope().columns(caller)),
    }


def add_routes(router: APIRouter, server: Server) -> None:
    database = server.database

    @router.get("/console/runs")
    async def run_list(request: Request, filters: Annotated[Filters, Query()]) -> Response:
        caller = Caller.trusted(request)
        columns = filters.columns(caller) | {"status": filters.status or None}
        found = await database.read(
            runs.search, columns, filters.labels(), before=filters.before, limit=RUNS_SHOWN + 1
        )
        return await page(
            request,
            "runs.html",
            runs=found[:RUNS_SHOWN],
            has_older=len(found) > RUNS_SHOWN,
            titles=await database.read(usage.titles, [run.id for run in found]),
            filters=filters,
            query=filters.model_dump(exclude={"before"}),
            statuses=STATUSES,
            **await filter_choices(server, caller),
        )

    @router.get("/console/runs/{run_id}")
    async def run_page(request: Request, run_id: str) -> Response:
        caller = Caller.trusted(request)
        run = await server.run_for(caller, run_id)
        attempts, input, events = await database.read(_details, run)
        if execution := server.engine.live.get(run.id):
            events = execution.log.events.copy()
        titles = await database.read(usage.titles, [run.id])
        first, agent = attempts[0] if attempts else run, server.agents.by_name.get(run.agent)
        chats = agent is None or agent.chats
        return await page(
            request,
            "run.html",
            run=run,
            title=titles.get(run.id),
            can_open=run.id in titles and run.owner == caller.owner,
            attempts=attempts,
            spans=await asyncio.to_thread(timeline.spans, events, sub_agents_of(server)),
            until=run.finished_at or time.time(),
            curl=snippets.of_run(
                first, input, base_url(request), token=caller.has_token, chats=chats
            ),
        )


def _details(connection: Connection, run: Run) -> tuple[list[Run], object, list[Event]]:
    """The runs of its turn, what the first of them was asked, and its own log."""
    attempts = usage.attempts(connection, run.thread, run.turn)
    stored = attempts[0].input if attempts else b""
    input = load_value(connection, run.thread, stored) if stored else None
    return attempts, input, logs.read(connection, run, whole=True)
