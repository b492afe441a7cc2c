"""What each agent can do, whether it works, and how to call it."""

from fastapi import APIRouter, Request, Response

from tailrace.console import snippets
from tailrace.console.pages import base_url, page
from tailrace.http.caller import Caller
from tailrace.http.protocol import Server


def add_routes(router: APIRouter, server: Server) -> None:
    @router.get("/console/agents")
    async def agent_page(request: Request, agent: str = "") -> Response:
        caller = Caller.trusted(request)
        picked = caller.pick_agent(server.agents, agent or None)
        is_default = picked is caller.pick_agent(server.agents)
        return await page(
            request,
            "agents.html",
            names=[name for name in server.agents.by_name if caller.may_use(name)],
            agent=picked.describe(),
            chats=picked.chats,
            is_default=is_default,
            snippets=snippets.examples(
                picked, base_url(request), token=caller.has_token, is_default=is_default
            ),
        )

    @router.post("/console/agents/{name}/check")
    async def check(request: Request, name: str) -> Response:
        """A POST, because it starts the agent's MCP servers and calls its providers."""
        agent = Caller.trusted(request).pick_agent(server.agents, name)
        return await page(request, "health.html", findings=await agent.check_health())
