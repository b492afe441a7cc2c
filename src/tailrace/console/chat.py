"""The chat page, the pieces of it that its script reloads, and a conversation as a file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from tailrace.agents.agent import Agent
from tailrace.console import transcript
from tailrace.console.messages import files_in, sub_agents_of
from tailrace.console.pages import HEADERS, page
from tailrace.console.transcript import Exchange
from tailrace.db import Database
from tailrace.db.tables import text_search, threads
from tailrace.errors import ModelError
from tailrace.http.caller import Caller
from tailrace.http.headers import KEY_HEADERS
from tailrace.http.protocol import Server
from tailrace.http.uploads import file_response
from tailrace.models.catalog import PROVIDERS
from tailrace.records import Thread
from tailrace.runs.request import RunOptions, new_id

TURNS_SHOWN = 40
THREADS_SHOWN = 60
THREADS_PER_READ = 50  # so that a search does not keep a connection from runs for long
Number = Annotated[int, Query(ge=0, lt=2**31)]


def add_routes(router: APIRouter, server: Server) -> None:
    database = server.database

    async def conversations(caller: Caller, search: str = "", offset: int = 0) -> dict[str, Any]:
        found = await _newest(database, caller, search.strip(), offset, THREADS_SHOWN + 1)
        more = offset + THREADS_SHOWN if len(found) > THREADS_SHOWN else None
        listed = found[:THREADS_SHOWN]
        return {"conversations": listed, "search": search, "offset": offset, "more": more}

    @router.get("/console")
    async def chat(
        request: Request, thread: str = "", agent: str = "", whole: bool = False
    ) -> Response:
        caller = Caller.trusted(request)
        opened = await server.thread_for(caller, thread) if thread else None
        exchanges = await database.read(transcript.load, opened.key) if opened else []
        name = (opened and opened.agent) or agent or None
        retired = opened is not None and name is not None and name not in server.agents.by_name
        picked = caller.pick_agent(server.agents, None if retired else name)
        return await page(
            request,
            "chat.html",
            thread=opened,
            thread_id=thread or new_id(),
            exchanges=exchanges if whole else exchanges[-TURNS_SHOWN:],
            earlier=0 if whole else max(len(exchanges) - TURNS_SHOWN, 0),
            retired=retired,
            agent=picked,
            agents=[a for a in server.agents.by_name.values() if caller.may_use(a.name)],
            sub_agents=sub_agents_of(server),
            files_in=files_in,
            **_choices(server, picked, exchanges),
            **await conversations(caller),
        )

    @router.get("/console/conversations")
    async def conversation_list(
        request: Request, search: str = "", offset: Number = 0, thread: str = ""
    ) -> Response:
        listed = await conversations(Caller.trusted(request), search, offset)
        return await page(request, "conversations.html", thread_id=thread, **listed)

    @router.get("/console/runs/{run_id}/turn")
    async def turn(request: Request, run_id: str) -> Response:
        """As it stands now: a later run may have taken it over."""
        caller = Caller.trusted(request)
        run = await server.run_for(caller, run_id)
        thread = await server.thread_for(caller, run.thread_id)
        exchange = await database.read(transcript.load_one, thread.key, run.turn)
        context: dict[str, Any] = {"sub_agents": sub_agents_of(server), "files_in": files_in}
        return await page(request, "turn.html", exchange=exchange, **context)

    @router.get("/console/files/{file_id}")
    async def attachment(request: Request, file_id: str) -> Response:
        return await file_response(server, Caller.trusted(request).owner, file_id)

    @router.get("/console/export")
    async def export(request: Request, thread: str) -> Response:
        opened = await server.thread_for(Caller.trusted(request), thread)
        title = opened.title or "Conversation"
        text = "\n\n".join(_as_markdown(title, await database.read(transcript.load, opened.key)))
        name = quote("-".join(re.findall(r"\w+", title))[:60] or "conversation")
        headers = HEADERS | {"Content-Disposition": f"attachment; filename*=UTF-8''{name}.md"}
        return Response(text + "\n", 200, headers, "text/markdown")


async def _newest(
    database: Database, caller: Caller, search: str, offset: int, limit: int
) -> list[Thread]:
    """A search reads no further back than it must to fill the page."""
    window = {} if search else {"offset": offset, "limit": limit}
    counted = await database.read(threads.newest, caller.owner, agent=caller.agent, **window)
    listed = [thread for thread, _ in counted]
    if not search:
        return listed
    found: list[Thread] = []
    for start in range(0, len(listed), THREADS_PER_READ):
        some = listed[start : start + THREADS_PER_READ]
        found += await database.read(text_search.saying, some, search)
        if len(found) >= offset + limit:
            break
    return found[offset : offset + limit]


def _choices(server: Server, agent: Agent, exchanges: list[Exchange]) -> dict[str, Any]:
    """What the composer offers. A conversation goes on with the model and mode that it had."""
    settings, run = server.settings, exchanges[-1].run if exchanges else None
    models: dict[str, None] = {}
    with suppress(ModelError):
        models = dict.fromkeys(map(str, agent.listed_models()))
    if agent.takes_model_choice and run and run.model:
        models[run.model] = None
    return {
        "models": [*models],
        "model": run and run.model,
        "mode": run and RunOptions.of(run).agent.mode,
        "max_file_bytes": settings.max_file_bytes,
        "searches": agent.uses_web,
        "services": [
            (service, PROVIDERS.get(service, "Tavily"), header, bool(settings.key_for(service)))
            for service, header in KEY_HEADERS.items()
        ],
    }


def _as_markdown(title: str, exchanges: list[Exchange]) -> Iterator[str]:
    yield f"# {title}"
    for exchange in exchanges:
        for question in exchange.questions:
            yield f"## You\n\n{question.text}"
            yield from (f"*Attached: {file.name}*" for file in files_in(question))
        if answer := exchange.answer:
            yield f"## Assistant\n\n{answer}"
