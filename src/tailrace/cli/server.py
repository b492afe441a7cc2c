"""Runs the app under uvicorn, tuned for many open streams."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
import typing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import FrameType

import uvicorn

from tailrace.cli.banner import banner
from tailrace.cli.head_limit import HeadLimit
from tailrace.cli.logs import configure_logging
from tailrace.cli.processes import BACKLOG
from tailrace.config import Settings
from tailrace.errors import ConfigError
from tailrace.runs.blocked_loop import node_running_in
from tailrace.web.app import app_for
from tailrace.web.server import Server

CLOSING_SECONDS = 3
EXIT_SECONDS = 3  # from the server's end, for threads and exit handlers
OVERTIME_SECONDS = 12  # past the grace, for runs to be stored and connections closed
logger = logging.getLogger(__name__)


def run_server(settings: Settings, listener: socket.socket, *, demo: bool, greets: bool) -> None:
    configure_logging(settings)
    app = app_for(Server(settings, owns_socket=True))
    _tune_process()
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http=HeadLimit,
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    greeting = partial(banner, app.state.server, listener.getsockname()[1], demo=demo)
    server = _Uvicorn(config, app.state.server, greeting if greets else None)
    server.run([listener])
    if not server.started:
        raise ConfigError("The server could not start. The cause is above.")


class _Uvicorn(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, server: Server, greeting: Callable[[], str] | None
    ) -> None:
        super().__init__(config)
        self._engine = server.engine
        self._greeting = greeting
        self._ctrl_c_count = 0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Each sync node of a user's graph takes one of these threads, which are made on demand.
        threads = ThreadPoolExecutor(self._engine.settings.max_live_runs)
        asyncio.get_running_loop().set_default_executor(threads)
        await super().startup(sockets)
        if self.started and self._greeting:
            print(self._greeting(), flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would die of the signal in the end."""
        self._ctrl_c_count += sig == signal.SIGINT
        if not self.should_exit:
            _exit_within(self._engine.settings.shutdown_grace_seconds + OVERTIME_SECONDS)
        self.should_exit = self._engine.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep listening while runs finish, so that they can be rejoined and new ones get 503."""
        draining = asyncio.create_task(self._engine.drain())
        while not draining.done() and self._ctrl_c_count < 2:
            await asyncio.wait([draining], timeout=0.1)
        draining.cancel()
        await self._engine.interrupt()
        await super().shutdown(sockets)
        _exit_within(EXIT_SECONDS)


def _exit_within(seconds: float) -> None:
    """Python would wait for ever for a node that is stuck, in a thread or on the loop."""
    timer = threading.Timer(seconds, _exit_now)
    timer.daemon = True
    timer.start()


def _exit_now() -> None:
    try:
        for thread in threading.enumerate():
            node = node_running_in(thread.ident or 0)
            if node:
                logger.warning("Exiting while the node %r is stuck at %s.", node.name, node.line)
        sys.stdout.flush()
    finally:
        os._exit(0)


def _tune_process() -> None:
    typing.clear_overloads()  # the SDKs have thousands, which only a type checker needs
    sys.path_importer_cache.clear()
    gc.collect()
    # Collecting the start-up heap again and again stalls every stream for over 100 ms.
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000, 10, 10)
    # A database thread needs the interpreter for a moment between statements.
    sys.setswitchinterval(0.001)
    with suppress(ImportError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
