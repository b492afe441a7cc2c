"""One server process, several, or one that is restarted on change. They share one socket."""

import gc
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import typer

from tailrace.cli.options import explained, load_settings
from tailrace.config import Settings
from tailrace.errors import ConfigError

BACKLOG = 4096
WATCHED = (".py", ".toml", ".env", "langgraph.json")
RELOAD_GRACE_SECONDS = 1


@dataclass
class Job:
    options: dict[str, Any]  # from the command line. Each process reads `.env` afresh
    demo: bool

    def run(self, listener: socket.socket, *, greets: bool = True) -> None:
        gc.disable()  # until the imports are done, which it would slow by a third
        from tailrace.cli.server import run_server

        run_server(load_settings(**self.options), listener, demo=self.demo, greets=greets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None


def run_workers(job: Job, listener: socket.socket, count: int) -> None:
    """A worker that is killed is replaced. One that cannot start stops them all."""
    stopping = _stop_event()
    with tempfile.TemporaryDirectory(prefix="tailrace-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        workers = [_spawn(job, listener, greets=number == 0) for number in range(count)]
        while not stopping.is_set() and all((w.exitcode or 0) <= 0 for w in workers):
            wait([worker.sentinel for worker in workers], timeout=0.1)
            for number, worker in enumerate(workers):
                if (code := worker.exitcode) is not None and code <= 0 and not stopping.is_set():
                    for gauges in Path(folder).glob(f"gauge_live*_{worker.pid}.db"):
                        gauges.unlink()
                    workers[number] = _spawn(job, listener, greets=False)
        _stop(workers)
    if not stopping.is_set():
        raise typer.Exit(1)


def run_reloading(job: Job, listener: socket.socket, settings: Settings) -> None:
    """Requests wait at the socket during a restart, and also while the code is broken."""
    import watchfiles

    job.options["shutdown_grace_seconds"] = RELOAD_GRACE_SECONDS
    files = [Path(target.rpartition(":")[0]) for target in settings.graphs.values()]
    folders = {
        file.resolve().parent for file in [*files, settings.config] if file and file.is_file()
    }
    changes = watchfiles.watch(
        *folders | {Path.cwd()},
        watch_filter=watchfiles.PythonFilter(extra_extensions=WATCHED),
        stop_event=_stop_event(),
        ignore_permission_denied=True,
    )
    server = _spawn(job, listener, greets=True)
    for changed in changes:
        typer.echo(f"{min(path for _, path in changed)} changed. Restarting.")
        _stop([server])
        server = _spawn(job, listener, greets=True)
    _stop([server])


def _stop_event() -> threading.Event:
    stopping = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def _spawn(job: Job, listener: socket.socket, *, greets: bool) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(
        target=_child, args=(job, listener, greets)
    )
    process.start()
    return process


def _stop(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()


def _child(job: Job, listener: socket.socket, greets: bool) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            with explained():
                job.run(listener, greets=greets)
        except typer.Exit as failed:
            raise SystemExit(failed.exit_code) from None


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
