"""What each agent can do, whether it works, and how to call it."""

from fastapi import APIRouter, Request, Response

from tailrace.console import snippets
from tailrace.console.pages import base_url, page
from tailrace.http.auth import principal_of
from tailrace.services import Services


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/console/agents")
    async def agent_page(request: Request, agent: str = "") -> Response:
        principal = principal_of(request)
        picked = await services.assistants.get(principal, agent or None, "inspect")
        is_default = picked is await services.assistants.get(principal)
        return await page(
            request,
            "agents.html",
            names=[each.name for each in await services.assistants.search(principal)],
            agent=picked.describe(),
            chats=picked.chats,
            is_default=is_default,
            snippets=snippets.examples(
                picked, base_url(request), token=principal.has_token, is_default=is_default
            ),
        )

    @router.post("/console/agents/{name}/check")
    async def check(request: Request, name: str) -> Response:
        """A POST, because it starts the agent's MCP servers and calls its providers."""
        agent = await services.assistants.get(principal_of(request), name, "inspect")
        return await page(request, "health.html", findings=await agent.check_health())
