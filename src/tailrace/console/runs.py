"""The list of runs, and one run's page."""

import asyncio
import time
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from tailrace.access.principal import Principal
from tailrace.console import snippets, timeline
from tailrace.console.pages import base_url, page
from tailrace.events import Outcome
from tailrace.http.auth import principal_of
from tailrace.jsontext import Json
from tailrace.records import Status
from tailrace.services import Services

RUNS_SHOWN = 50
STATUSES = ("running", "queued", *get_args(Outcome))


class Scope(BaseModel):
    """An empty field is no filter."""

    agent: str = ""
    model: str = ""
    owner: str = ""

    def columns(self, principal: Principal) -> dict[str, str | None]:
        return {
            "owner": (self.owner or None) if principal.is_admin else None,
            "agent": self.agent or None,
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
        labels = {}
        if equals:
            labels[f"custom_tags.{name}"] = value
        elif name:
            labels["tags"] = name
        if user := self.user.strip():
            labels["user_id"] = user
        return labels


async def filter_choices(services: Services, principal: Principal) -> Json:
    return {
        "agents": [agent.name for agent in await services.assistants.search(principal)],
        "models": await services.reports.recent_models(principal),
    }


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/console/runs")
    async def run_list(request: Request, filters: Annotated[Filters, Query()]) -> Response:
        principal = principal_of(request)
        columns = filters.columns(principal) | {"status": filters.status or None}
        found = await services.runs.search(
            principal, columns, filters.labels(), before=filters.before, limit=RUNS_SHOWN + 1
        )
        return await page(
            request,
            "runs.html",
            runs=found[:RUNS_SHOWN],
            has_older=len(found) > RUNS_SHOWN,
            titles=await services.reports.titles(principal, found),
            filters=filters,
            query=filters.model_dump(exclude={"before"}),
            statuses=STATUSES,
            **await filter_choices(services, principal),
        )

    @router.get("/console/runs/{run_id}")
    async def run_page(request: Request, run_id: str) -> Response:
        principal = principal_of(request)
        run = await services.runs.get(principal, run_id)
        attempts, input, events = await services.reports.details(principal, run)
        titles = await services.reports.titles(principal, [run])
        first = attempts[0] if attempts else run
        chats = True
        if services.assistants.is_served(run.agent):
            chats = (await services.assistants.get(principal, run.agent)).chats
        return await page(
            request,
            "run.html",
            run=run,
            title=titles.get(run.id),
            can_open=run.id in titles and run.owner == principal.owner,
            attempts=attempts,
            spans=await asyncio.to_thread(
                timeline.spans, events, services.assistants.sub_agent_names
            ),
            until=run.finished_at or time.time(),
            curl=snippets.of_run(
                first, input, base_url(request), token=principal.has_token, chats=chats
            ),
        )
