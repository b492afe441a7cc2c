"""An MCP server's tools. Each run has its own session, opened when it first needs one."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.config.tools import McpToolConfig
from tailrace.errors import ConfigError, ToolError
from tailrace.jsontext import Json, plain, well_formed
from tailrace.tools.filling import Values
from tailrace.tools.tool import MAY_HAVE_HAPPENED, Tool

if TYPE_CHECKING:
    from mcp import types

    from tailrace.tools.mcp_connection import Connection

LOWEST_SDK = 2, 4
MAX_INSTRUCTIONS_LENGTH = 20_000
FRESH_SECONDS = 60
# A server that failed sooner than this is tried again for each run, which waits for it.
QUICK_FAILURE_SECONDS = 0.5
RETRY_SECONDS = 5
logger = logging.getLogger(__name__)


def _require_sdk(server: str) -> None:
    """Refuse to start without the `mcp` extra, which is left out because it excludes older SDKs."""
    try:
        installed = version("mcp")
    except PackageNotFoundError:
        installed = None
    if installed and tuple(map(int, re.findall(r"\d+", installed)[:2])) >= LOWEST_SDK:
        return
    message = (
        f"tools.{server} is an MCP server, which needs Tailrace's `mcp` extra. "
        'In Tailrace\'s folder, run: pip install ".[mcp]"'
    )
    if installed:
        message += f"\nThat replaces mcp {installed}, which langchain-mcp-adapters may need."
    raise ConfigError(message)


async def _load_sdk() -> None:
    await asyncio.to_thread(lambda: import_module("tailrace.tools.mcp_connection").set_up())


class McpServer:
    """Remembers the list of tools, so that a run which calls none pays nothing for them."""

    def __init__(
        self,
        name: str,
        config: McpToolConfig,
        folder: Path,
        stored: Values,
        redact: Callable[[str], str],
    ) -> None:
        _require_sdk(name)
        self.name = name
        self.config = config
        self.listed: list[types.Tool] = []
        self.instructions = ""
        self.problem: str | None = None
        self.variables = {slot.name for slot in config.slots("variable")}
        self._folder = folder
        self._stored = stored
        self._redact = redact
        self._slots = asyncio.Semaphore(config.max_sessions or (16 if config.command else 1000))
        self._connections: set[Connection] = set()
        self._listing: asyncio.Task[None] | None = None
        self._stale_at = 0.0
        self._worth_waiting = True

    @property
    def needs_overrides(self) -> bool:
        return not self.variables <= self._stored.stored.keys()

    async def prepare(self) -> None:
        await (_load_sdk() if self.needs_overrides else self.refresh())

    def refresh(self) -> asyncio.Future[None]:
        """Ask for the tools again, with the agent's stored variables."""
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._list())
        return asyncio.shield(self._listing)

    async def known_tools(self) -> list["types.Tool"]:
        if time.monotonic() >= self._stale_at:
            refreshed = self.refresh()
            if not self.listed and self._worth_waiting:
                await refreshed
        if self.problem and not self.listed:
            raise ToolError(self.problem)
        return self.listed

    def connect(self, values: Values) -> "Connection":
        from tailrace.tools.mcp_connection import Connection

        connection = Connection(self.config, self._folder, values, self._slots)
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    def unknown_names(self) -> list[str]:
        """Those that the configuration mentions and the server does not have."""
        lists = self.config.only, self.config.approval, self.config.idempotent
        named = {name for names in lists if isinstance(names, list) for name in names}
        return sorted(named - {tool.name for tool in self.listed})

    async def close(self) -> None:
        if self._listing:
            self._listing.cancel()
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._connections))

    async def _list(self) -> None:
        await _load_sdk()
        session, began, problem = McpSession(self, self._stored), time.monotonic(), None
        try:
            self.listed = await session.list_tools()
            self.instructions = session.instructions
            self._check_approvals()
        except ToolError as error:
            problem = self._redact(error.message)
        finally:
            session.close()
        if problem and problem != self.problem:
            logger.warning("The MCP server tools.%s is not available. %s", self.name, problem)
        elif not problem and (unknown := self.unknown_names()):
            logger.warning("The MCP server tools.%s has no %s.", self.name, ", ".join(unknown))
        now, self.problem = time.monotonic(), problem
        self._worth_waiting = now - began < QUICK_FAILURE_SECONDS
        retry = 0 if self._worth_waiting else RETRY_SECONDS
        self._stale_at = now + (retry if problem else FRESH_SECONDS)

    def _check_approvals(self) -> None:
        """A misspelt or renamed tool would run unapproved, so then none is offered."""
        named, listed = self.config.approval, [tool.name for tool in self.listed]
        if isinstance(named, list) and (unknown := sorted({*named} - {*listed})):
            self.listed = []
            raise ToolError(
                f"`approval` names {', '.join(unknown)}, which the server does not have. "
                f"Use one of: {', '.join(listed)}."
            )


class McpSession:
    """One run's use of a server."""

    def __init__(self, server: McpServer, values: Values) -> None:
        self.server = server
        self.instructions = ""  # known once the tools are
        self._values = values
        self._connection: Connection | None = None

    async def tools(self) -> list[Tool]:
        """What a server lists for one caller's token is not remembered for any other."""
        server = self.server
        personal = server.needs_overrides or server.variables & self._values.overrides.keys()
        if personal:
            return self.offer(await self.list_tools())
        listed = await server.known_tools()
        self.instructions = server.instructions
        return self.offer(listed)

    def offer(self, listed: list["types.Tool"]) -> list[Tool]:
        only = self.server.config.only
        return [self._tool(tool) for tool in listed if only is None or tool.name in only]

    async def list_tools(self) -> list["types.Tool"]:
        seconds = self.server.config.connect_seconds
        try:
            async with asyncio.timeout(seconds):
                connection = await self._connected()
                given = (await connection.ready()).instructions or ""
                self.instructions = well_formed(given).strip()[:MAX_INSTRUCTIONS_LENGTH]
                return await connection.list_tools()
        except TimeoutError:
            self.close()
            raise ToolError(
                f"The MCP server did not answer within {seconds:g} s. "
                "If it is slow to start, raise `connect_seconds`."
            ) from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _tool(self, listed: "types.Tool") -> Tool:
        def among(some: bool | list[str]) -> bool:
            return some if isinstance(some, bool) else listed.name in some

        config = self.server.config
        # MCP allows longer names than the providers do, and dots in them.
        name = re.sub(r"[^A-Za-z0-9_-]", "_", config.prefix + listed.name)[:64]
        return Tool(
            name,
            plain(listed.description) or name,
            {"type": "object", "properties": {}} | plain(listed.input_schema),
            partial(self._call, listed.name),
            idempotent=among(config.idempotent),
            approval=among(config.approval),
        )

    async def _call(self, name: str, arguments: Json) -> str:
        seconds = self.server.config.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await (await self._connected()).call(name, arguments)
        except TimeoutError:
            raise ToolError(
                f"The MCP server did not answer within {seconds:g} s. {MAY_HAVE_HAPPENED}"
            ) from None

    async def _connected(self) -> "Connection":
        earlier = self._connection
        # While this call asks, a parallel one may have connected again already.
        if earlier and await earlier.is_lost() and earlier is self._connection:
            earlier.close()
            self._connection = None
        self._connection = self._connection or self.server.connect(self._values)
        return self._connection
