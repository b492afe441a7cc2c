"""The chat page, the pieces of it that its script reloads, and a conversation as a file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response

from tailrace.access.principal import Principal
from tailrace.agents.agent import Agent
from tailrace.config.providers import PROVIDERS
from tailrace.console.messages import files_in
from tailrace.console.pages import HEADERS, page
from tailrace.console.transcript import Exchange, exchanges_in
from tailrace.errors import ModelError, NotFound
from tailrace.http.auth import principal_of
from tailrace.http.downloads import file_response
from tailrace.http.headers import KEY_HEADERS
from tailrace.records import Thread
from tailrace.runs.request import RunOptions, new_id
from tailrace.services import Services

TURNS_SHOWN = 40
THREADS_SHOWN = 60
Number = Annotated[int, Query(ge=0, lt=2**31)]


def add_routes(router: APIRouter, services: Services) -> None:
    async def exchanges_of(principal: Principal, thread: Thread) -> list[Exchange]:
        return exchanges_in(await services.threads.transcript(principal, thread))

    async def conversations(
        principal: Principal, search: str = "", offset: int = 0
    ) -> dict[str, Any]:
        limit = THREADS_SHOWN + 1
        if text := search.strip():
            found = await services.threads.saying(principal, text, limit=limit, offset=offset)
        else:
            counted = await services.threads.newest(principal, limit=limit, offset=offset)
            found = [thread for thread, _ in counted]
        more = offset + THREADS_SHOWN if len(found) > THREADS_SHOWN else None
        listed = found[:THREADS_SHOWN]
        return {"conversations": listed, "search": search, "offset": offset, "more": more}

    @router.get("/console")
    async def chat(
        request: Request, thread: str = "", agent: str = "", whole: bool = False
    ) -> Response:
        principal = principal_of(request)
        opened = await services.threads.get(principal, thread) if thread else None
        exchanges = await exchanges_of(principal, opened) if opened else []
        name = (opened and opened.agent) or agent or None
        retired = (
            opened is not None and name is not None and not services.assistants.is_served(name)
        )
        picked = await services.assistants.get(principal, None if retired else name)
        return await page(
            request,
            "chat.html",
            thread=opened,
            thread_id=thread or new_id(),
            exchanges=exchanges if whole else exchanges[-TURNS_SHOWN:],
            earlier=0 if whole else max(len(exchanges) - TURNS_SHOWN, 0),
            retired=retired,
            agent=picked,
            agents=await services.assistants.search(principal),
            sub_agents=services.assistants.sub_agent_names,
            files_in=files_in,
            **_choices(services, picked, exchanges),
            **await conversations(principal),
        )

    @router.get("/console/conversations")
    async def conversation_list(
        request: Request, search: str = "", offset: Number = 0, thread: str = ""
    ) -> Response:
        listed = await conversations(principal_of(request), search, offset)
        return await page(request, "conversations.html", thread_id=thread, **listed)

    @router.get("/console/runs/{run_id}/turn")
    async def turn(request: Request, run_id: str) -> Response:
        """The run's turn as it stands now: a later run may have taken it over."""
        principal = principal_of(request)
        run = await services.runs.get(principal, run_id)
        thread = await services.threads.get(principal, run.thread_id)
        found = exchanges_in(await services.threads.transcript(principal, thread, run.turn))
        if not found:
            raise NotFound("The message was withdrawn before it was answered.")
        context: dict[str, Any] = {
            "sub_agents": services.assistants.sub_agent_names,
            "files_in": files_in,
        }
        return await page(request, "turn.html", exchange=found[-1], **context)

    @router.get("/console/files/{file_id}")
    async def attachment(request: Request, file_id: str) -> Response:
        file, data = await services.files.content(principal_of(request), file_id)
        return file_response(file, data)

    @router.get("/console/export")
    async def export(request: Request, thread: str) -> Response:
        principal = principal_of(request)
        opened = await services.threads.get(principal, thread)
        title = opened.title or "Conversation"
        text = "\n\n".join(_as_markdown(title, await exchanges_of(principal, opened)))
        name = quote("-".join(re.findall(r"\w+", title))[:60] or "conversation")
        headers = HEADERS | {"Content-Disposition": f"attachment; filename*=UTF-8''{name}.md"}
        return Response(text + "\n", 200, headers, "text/markdown")


def _choices(services: Services, agent: Agent, exchanges: list[Exchange]) -> dict[str, Any]:
    """What the composer offers. A conversation goes on with the model and mode that it had."""
    settings, run = services.settings, exchanges[-1].run if exchanges else None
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
