"""Runs the app under uvicorn, tuned for many open streams."""

import asyncio
import gc
import socket
import sys
from contextlib import suppress
from types import FrameType

import uvicorn

from tailrace.cli.banner import banner
from tailrace.cli.logs import configure_logging
from tailrace.config import Settings
from tailrace.errors import ConfigError
from tailrace.http.protocol import Server
from tailrace.web.app import create_app

BACKLOG = 4096
CLOSING_SECONDS = 3


def run_server(settings: Settings, *, demo: bool = False) -> None:
    configure_logging(settings)
    listener = _listen(settings.host, settings.port)
    app = create_app(settings)
    _tune_process()
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    greeting = banner(app.state.server, listener.getsockname()[1], demo=demo)
    _Uvicorn(config, app.state.server, greeting).run([listener])


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, server: Server, greeting: str) -> None:
        super().__init__(config)
        self._engine = server.engine
        self._greeting = greeting
        self._hurry = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            print(self._greeting, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would die of the signal in the end. A second one cuts the grace short."""
        self._hurry = self.should_exit
        self.should_exit = self._engine.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep listening while runs finish, so that they can be rejoined and new ones get 503."""
        draining = asyncio.create_task(self._engine.drain())
        while not (draining.done() or self._hurry):
            await asyncio.wait([draining], timeout=0.1)
        draining.cancel()
        await self._engine.interrupt()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None


def _tune_process() -> None:
    # Collecting the start-up heap again and again stalls every stream for over 100 ms.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    # A database thread needs the interpreter for a moment between statements.
    sys.setswitchinterval(0.001)
    with suppress(ImportError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
