"""Describes a built-in agent, and tries each of its parts. No report holds a secret."""

import asyncio
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING

from langchain_core.messages import HumanMessage

from tailrace.agents.agent import Agent
from tailrace.agents.report import Description, Finding, Health, ToolInfo
from tailrace.config.file import WEB
from tailrace.db.tables import skills
from tailrace.errors import ModelError, TailraceError, ToolError
from tailrace.models import failures
from tailrace.models.base import Tuning
from tailrace.tools.filling import Values
from tailrace.tools.http import HttpTool
from tailrace.tools.mcp import McpServer, McpSession
from tailrace.tools.redaction import redact
from tailrace.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from tailrace.agents.builtin.agent import BuiltinAgent, Resources

PATIENCE_SECONDS = 10
Verdict = tuple[Health, str]


def describe(agent: "BuiltinAgent") -> Description:
    try:
        model = str(agent.model_id())
    except ModelError:
        model = None
    config = agent.config
    return Description(
        agent.name,
        agent.description,
        "built-in",
        model,
        config.instructions,
        [*_tools_of(agent)],
        config.sub_agents,
        config.skills,
        [*config.environment],
    )


def _tools_of(agent: "BuiltinAgent") -> Iterator[ToolInfo]:
    if agent.uses_web:
        yield ToolInfo(WEB, "web", "Search, extract and crawl, through Tavily.")
    for http in agent.toolbox.http_tools:
        yield ToolInfo(http.name, "http", http.config.description, http.config.approval)
    for server in agent.toolbox.servers:
        tools = McpSession(server, Values({})).offer(server.listed)
        yield from (ToolInfo(tool.name, "mcp", tool.description, tool.approval) for tool in tools)
        if not tools:
            config = server.config
            yield ToolInfo(server.name, "mcp", config.description, bool(config.approval))


async def check_health(agent: "BuiltinAgent") -> list[Finding]:
    """Make one small model call and one search. No HTTP or MCP tool is called."""
    toolbox, resources = agent.toolbox, agent.resources
    checks: dict[str, Awaitable[Verdict]] = {"model": _check_model(agent)}
    if agent.uses_web:
        checks["tools.web"] = _check_tavily(resources)
    checks |= {f"tools.{t.name}": _check_http(t, toolbox) for t in toolbox.http_tools}
    checks |= {f"tools.{s.name}": _check_mcp(s, agent) for s in toolbox.servers}
    checks |= {f"skills.{name}": _check_skill(name, resources) for name in agent.config.skills}
    checks |= {f"sub_agents.{other.name}": _check_sub_agent(other) for other in agent.sub_agents}
    tavily_key = resources.settings.key_for("tavily") or ""
    hidden = [*resources.models.own_keys, tavily_key, *toolbox.secrets]
    return await asyncio.gather(*(_finding(*check, hidden) for check in checks.items()))


async def _finding(subject: str, check: Awaitable[Verdict], hidden: list[str]) -> Finding:
    try:
        status, detail = await check
    except TailraceError as error:
        status, detail = "failed", error.message
    except TimeoutError:
        status, detail = "failed", f"There was no answer within {PATIENCE_SECONDS} s."
    return Finding(subject, status, redact(detail, hidden))


async def _check_model(agent: "BuiltinAgent") -> Verdict:
    model_id = agent.model_id()
    model = (await agent.resources.models.get(model_id, {})).model_copy(update={"attempts": 1})
    options = model.call_options(Tuning(reasoning_effort="low", shows_reasoning=False))
    async with asyncio.timeout(PATIENCE_SECONDS):
        try:
            await model.ainvoke([HumanMessage("Say OK.")], **options)
        except Exception as error:
            provider = agent.resources.models.provider_of(model_id)
            failure = failures.explain(error, provider.title)
            key = next(iter(provider.key_variables), f"providers.{model_id.provider}.api_key")
            return "failed", f"{failure.message} (The model is {model_id}, and its key {key}.)"
    return "ok", f"{model_id} answers."


async def _check_tavily(resources: "Resources") -> Verdict:
    if not (key := resources.settings.key_for("tavily")):
        return "warning", "Set TAVILY_API_KEY. Until then, a request must bring its own key."
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await resources.tavily.call("search", {"query": "tailrace", "max_results": 1}, key)
    except ToolError as error:
        return "failed", f"{error.message} Check TAVILY_API_KEY and TAVILY_BASE_URL."
    return "ok", "Tavily accepts the key."


async def _check_http(tool: HttpTool, toolbox: Toolbox) -> Verdict:
    async with asyncio.timeout(PATIENCE_SECONDS):
        await tool.knock(toolbox.stored)
    variables = {slot.name for slot in tool.config.slots("variable")}
    return _unset(variables, toolbox) or ("ok", "Its host accepts connections.")


async def _check_mcp(server: McpServer, agent: "BuiltinAgent") -> Verdict:
    if unset := _unset(server.variables, agent.toolbox):
        return unset
    await server.refresh()
    if server.problem:
        return "failed", server.problem
    if unknown := server.unknown_names():
        listed = ", ".join(tool.name for tool in server.listed)
        return "failed", f"It has no tool {', '.join(unknown)}. Use one of: {listed}."
    names = [tool.name for tool in McpSession(server, Values({})).offer(server.listed)]
    every = [*(tool.name for tool in _tools_of(agent)), *agent.config.sub_agents]
    if shared := [name for name in names if every.count(name) > 1]:
        return "failed", f"Another tool is called {', '.join(shared)} too. Set `prefix`."
    return "ok", f"It offers {', '.join(names) or 'no tools'}."


def _unset(variables: set[str], toolbox: Toolbox) -> Verdict | None:
    if not (names := sorted(variables - toolbox.stored.keys())):
        return None
    return "warning", (
        f"The agent's `environment` has no {', '.join(names)}. "
        "Add it there, unless each request sends it in `environment_overrides`."
    )


async def _check_skill(name: str, resources: "Resources") -> Verdict:
    if published := (await resources.database.read(skills.get, name)).published:
        return "ok", f"Version {published.version} is published."
    return "warning", f"It is only a draft. Run `tailrace skill publish {name}`."


async def _check_sub_agent(agent: Agent) -> Verdict:
    if agent.chats:
        return "ok", "It can take a task."
    return "failed", "Its graph cannot take a task. Give its state `messages`."
