"""One session with an MCP server, through the official SDK, which only this module imports."""

import asyncio
import json
import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import Context, ContextVar
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TextIO, TypeVar, cast

import anyio
import httpcore2  # noqa: F401  (its loggers must exist before they are muted)
import httpx2
from mcp import (
    Client,
    ConnectionClosedError,
    MCPError,
    SessionNotFoundError,
    StdioServerParameters,
    stdio_client,
    types,
)
from mcp.client.streamable_http import streamable_http_client

from tailrace.config.tools import McpToolConfig
from tailrace.errors import ToolError
from tailrace.jsontext import Json, dumps
from tailrace.tools.filling import Values
from tailrace.tools.tool import MAY_HAVE_HAPPENED

T = TypeVar("T")
CLOSING_SECONDS = 3
STDERR_BYTES = 20_000
MAX_PAGES = 100
_in_session = ContextVar("in_mcp_session", default=False)


class Connection:
    """It lives in a task of its own: the SDK must be entered and left by one task, and it
    cancels that task when the transport fails."""

    def __init__(
        self, config: McpToolConfig, folder: Path, values: Values, slots: asyncio.Semaphore
    ) -> None:
        self._config = config
        self._folder = folder
        self._values = values
        self._slots = slots
        self._client: Client | None = None
        self._problem = "The connection was closed."
        self._refusal: int | None = None  # the status of the last response, if it was an error
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        # An empty context, so that the task does not keep its run in memory.
        self.task = asyncio.create_task(self._live(), context=Context())

    def close(self) -> None:
        """Returns at once. `task` ends when the server has been told, or its process is gone."""
        self._closing.set()
        self._scope.deadline = anyio.current_time() + (CLOSING_SECONDS if self._client else 0)

    async def ready(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise ToolError(self._problem)
        return self._client

    async def is_lost(self) -> bool:
        """Asked before a call: afterwards nobody could tell whether the call had arrived."""
        if not self._settled.is_set():
            return False
        try:
            await _muted((await self.ready()).session.send_ping)
        except (ToolError, ConnectionClosedError, SessionNotFoundError):
            return True
        except MCPError:
            return self._refusal is not None and self._refusal != 404  # newer revisions lack ping
        return False

    async def list_tools(self) -> list[types.Tool]:
        client, cursor = await self.ready(), None
        tools: list[types.Tool] = []
        for _ in range(MAX_PAGES):
            page = await self._ask(partial(client.list_tools, cursor=cursor))
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    async def call(self, name: str, arguments: Json) -> str:
        client = await self.ready()
        result = await self._ask(partial(client.call_tool, name, arguments), MAY_HAVE_HAPPENED)
        texts, structured = [*map(_text_of, result.content)], result.structured_content
        if structured is not None and not _is_said_by(structured, texts):
            texts.append(dumps(structured).decode())
        text = "\n".join(texts)
        if result.is_error:
            raise ToolError(text or "The tool failed.")
        return text

    async def _ask(self, request: Callable[[], Awaitable[T]], if_cut_off: str = "") -> T:
        try:
            return await _muted(request)
        except ConnectionClosedError:
            raise ToolError(f"The MCP server went away. {if_cut_off}".strip()) from None
        except Exception as error:
            raise ToolError(self._explain(error)) from None

    async def _live(self) -> None:
        _in_session.set(True)
        try:
            with self._scope, TemporaryFile() as stderr:
                async with self._slots:
                    try:
                        await self._hold(stderr)
                    except Exception as error:
                        self._problem = self._explain(error) + _last_words(stderr)
        finally:
            self._client = None
            self._settled.set()

    async def _hold(self, stderr: IO[bytes]) -> None:
        async with AsyncExitStack() as stack:
            try:
                # The handshake first: the revisions without one keep no state between calls.
                self._client = await self._connect(stack, stderr, "legacy")
            except Exception as error:
                if type(_cause(error)) is not MCPError:
                    raise
                self._client = await self._connect(stack, stderr, "auto")
            self._settled.set()
            await self._closing.wait()

    async def _connect(self, stack: AsyncExitStack, stderr: IO[bytes], mode: str) -> Client:
        config, values = self._config, self._values
        if config.url:
            http = await stack.enter_async_context(self._http_client())
            transport = streamable_http_client(
                values.url(config.url), http_client=http, keep_open_on_network_error=True
            )
        else:
            program, *args = map(values.operators_text, config.command)
            env = values.environment(config.env)
            process = StdioServerParameters(command=program, args=args, env=env, cwd=self._folder)
            transport = stdio_client(process, cast(TextIO, stderr))
        client = Client(transport, mode=mode, cache=None, validate_tool_results=False)
        return await stack.enter_async_context(client)

    def _http_client(self) -> httpx2.AsyncClient:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._refusal = response.status_code if response.is_error else None

        headers = self._values.headers(self._config.headers)
        return httpx2.AsyncClient(
            headers={name.encode(): value.encode() for name, value in headers.items()},
            verify=_certificates(),
            timeout=None,
            event_hooks={"response": [note_status]},
        )

    def _explain(self, error: BaseException) -> str:
        """A library's own text may quote the URL or a header, so it is not passed on."""
        error = _cause(error)
        if isinstance(error, ToolError):
            return error.message
        if isinstance(error, OSError) and self._config.command:
            program = self._config.command[0].source
            return f"`{program}` cannot be started: {error.strerror}. Check `command`."
        if isinstance(error, ConnectionClosedError) and self._config.command:
            return "The MCP server exited. Check `command`."
        if isinstance(error, ConnectionClosedError):
            return "The MCP server cannot be reached. Check `url`, and that it is running."
        if self._refusal:
            return f"The MCP server answered {self._refusal}. Check `url` and `headers`."
        if isinstance(error, MCPError):
            return f"The MCP server said: {error.message}"
        return f"The MCP server cannot be used ({type(error).__name__})."


@cache
def set_up() -> None:
    """Blocks, like the import of this module."""
    _certificates()
    for name in [*logging.root.manager.loggerDict]:
        if name.partition(".")[0] in ("mcp", "client", "httpx2", "httpcore2"):
            logging.getLogger(name).addFilter(_is_not_ours)


def _is_not_ours(_: logging.LogRecord) -> bool:
    """The SDK and its HTTP client log URLs and whole messages, which may hold secrets."""
    return not _in_session.get()


async def _muted(request: Callable[[], Awaitable[T]]) -> T:
    before = _in_session.set(True)
    try:
        return await request()
    finally:
        _in_session.reset(before)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _last_words(stderr: IO[bytes]) -> str:
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - STDERR_BYTES))
    lines = stderr.read().decode(errors="replace").strip().splitlines()
    return f" Its last words: {lines[-1]}" if lines else ""


def _is_said_by(structured: object, texts: list[str]) -> bool:
    """Servers often repeat it as text: whole, or as the value or the items of its `result`."""
    forms = [structured]
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        forms.append(structured["result"])
    values = [*map(_as_json, texts)]
    return any(form in (*texts, *values) or (texts and form in (texts, values)) for form in forms)


def _as_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _text_of(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if isinstance(block, types.EmbeddedResource):
        return getattr(block.resource, "text", f"[{block.resource.uri} is not text.]")
    return f"[The tool also gave {block.mime_type} content, which cannot be shown.]"
