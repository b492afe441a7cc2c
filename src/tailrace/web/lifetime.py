"""Starts and stops the server, also where nobody sends it lifespan events."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.errors import TailraceError
from tailrace.web.server import Server

# When an event loop ends, the tasks that stopping would wait for are cancelled too.
LAST_MOMENT_SECONDS = 10


class Lifetime:
    """A mounted app gets no lifespan, so its first request starts it."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._running = False
        self._keeper: asyncio.Task[None] | None = None
        self._started: asyncio.Future[None] | None = None
        self._stopping: asyncio.Event | None = None

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        async with self._server.running():
            self._running = True
            try:
                yield
            finally:
                self._running = False

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def started_first(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await app(scope, receive, partial(_without_our_traceback, send))
            if not self._running:
                await self._start(host=scope.get("router"))
            return await app(scope, receive, send)

        return started_first

    async def _start(self, host: object) -> None:
        if self._started is None:
            self._started = asyncio.get_running_loop().create_future()
            self._stopping = asyncio.Event()
            # Without the context variables of whichever request happens to be the first.
            keep = self._keep(self._started, self._stopping)
            self._keeper = asyncio.create_task(keep, context=Context())
            # FastAPI calls these unless the host has a lifespan of its own.
            handlers = getattr(host, "on_shutdown", [])
            if self._stop not in handlers:
                handlers.append(self._stop)
        await asyncio.shield(self._started)

    async def _keep(self, started: asyncio.Future[None], stopping: asyncio.Event) -> None:
        """Hold the lifespan open in one task, as the task groups in it require."""
        try:
            async with asyncio.timeout(None) as deadline, self.lifespan():
                started.set_result(None)
                try:
                    await stopping.wait()
                except asyncio.CancelledError:
                    deadline.reschedule(asyncio.get_running_loop().time() + LAST_MOMENT_SECONDS)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
        finally:
            started.cancel()
            self._started = None

    async def _stop(self) -> None:
        if self._started and self._keeper and self._stopping:
            self._stopping.set()
            await self._keeper


async def _without_our_traceback(send: Send, message: Message) -> None:
    """Starlette reports a failed start while it handles the error."""
    if isinstance(error := sys.exception(), TailraceError):
        message["message"] = f"Error: {error.message}"
    await send(message)
