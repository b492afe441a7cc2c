"""The HTTP and MCP tools that the configuration gives one agent."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from tailrace.config import AgentConfig, Config
from tailrace.config.template import Template
from tailrace.config.tools import HttpToolConfig, ToolConfig
from tailrace.tools.filling import Values
from tailrace.tools.http import HttpTool
from tailrace.tools.outgoing import Outgoing
from tailrace.tools.tool import Tool

_SECRET_NAME = re.compile("key|token|secret|pass|auth|cookie|credential", re.IGNORECASE)


class Toolbox:
    def __init__(self, agent: AgentConfig, file: Config, outgoing: Outgoing) -> None:
        configs = {name: file.tools[name] for name in agent.tools if name in file.tools}
        self.stored = {name: value.text for name, value in agent.environment.items()}
        self.secrets = {*_secrets(agent.environment, [*configs.values()])}
        self.http_tools = [
            HttpTool(name, config, outgoing)
            for name, config in configs.items()
            if isinstance(config, HttpToolConfig)
        ]

    @asynccontextmanager
    async def opened(self, overrides: Mapping[str, str]) -> AsyncIterator[list[Tool]]:
        """The tools of one run."""
        values = Values(self.stored, overrides)
        yield [tool.bound_to(values) for tool in self.http_tools]


def _secrets(environment: Mapping[str, Template], tools: list[ToolConfig]) -> Iterator[str]:
    """What has a secret's name, and what is from the server's environment and is not a host."""
    origins = [tool.url.split_url()[0] for tool in tools if tool.url]
    hosts = {s.name for o in origins for s in [*o.slots("fixed"), *o.slots("variable")]}
    in_tools = [pair for tool in tools for pair in tool.templates() if pair[0] != "command"]
    for key, template in [*environment.items(), *in_tools]:
        if key in hosts:
            continue
        yield from (slot.value for slot in template.slots("fixed") if slot.name not in hosts)
        if _SECRET_NAME.search(key) and not template.slots("variable"):
            yield re.sub(r"^(Bearer|Basic|Token) ", "", template.text)
