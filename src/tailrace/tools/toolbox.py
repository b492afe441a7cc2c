"""The HTTP and MCP tools that the configuration gives one agent."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from tailrace.config import AgentConfig, Config
from tailrace.config.tools import HttpToolConfig
from tailrace.errors import ToolError
from tailrace.tools.filling import Values
from tailrace.tools.http import HttpTool
from tailrace.tools.mcp import McpServer, McpSession
from tailrace.tools.outgoing import Outgoing
from tailrace.tools.redaction import redact, stored_secrets
from tailrace.tools.tool import Tool

logger = logging.getLogger(__name__)


class Opened(NamedTuple):
    tools: list[Tool]
    unavailable: list[str]  # MCP servers
    instructions: dict[str, str]  # by the MCP server that gave them


class Toolbox:
    def __init__(self, agent: AgentConfig, file: Config, outgoing: Outgoing) -> None:
        configs = {name: file.tools[name] for name in agent.tools if name in file.tools}
        self.stored = {name: value.text for name, value in agent.environment.items()}
        self.secrets = {*stored_secrets(agent.environment, [*configs.values()])}
        self.http_tools: list[HttpTool] = []
        self.servers: list[McpServer] = []
        hide = partial(redact, secrets=self.secrets)
        for name, config in configs.items():
            if isinstance(config, HttpToolConfig):
                self.http_tools.append(HttpTool(name, config, outgoing))
            else:
                self.servers.append(McpServer(name, config, file.folder, Values(self.stored), hide))

    async def prepare(self) -> None:
        await asyncio.gather(*(server.prepare() for server in self.servers))

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))

    @asynccontextmanager
    async def opened(self, overrides: Mapping[str, str]) -> AsyncIterator[Opened]:
        """The tools of one run."""
        values = Values(self.stored, overrides)
        opened = Opened([tool.bound_to(values) for tool in self.http_tools], [], {})
        sessions = [McpSession(server, values) for server in self.servers]

        async def tools_of(session: McpSession) -> list[Tool]:
            try:
                return await session.tools()
            except ToolError as error:
                opened.unavailable.append(name := session.server.name)
                if error.message != session.server.problem:
                    why = redact(error.message, [*self.secrets, *overrides.values()])
                    logger.warning("A run goes on without tools.%s. %s", name, why)
                return []

        try:
            for tools in await asyncio.gather(*map(tools_of, sessions)):
                opened.tools.extend(tools)
            for session in sessions:
                if session.instructions:
                    hidden = [*self.secrets, *overrides.values()]
                    opened.instructions[session.server.name] = redact(session.instructions, hidden)
            yield opened
        finally:
            for session in sessions:
                session.close()
