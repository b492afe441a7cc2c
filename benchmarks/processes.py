"""The processes under test, and the simulated providers that they call."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.postgres import scratch_database

TAILRACE = [sys.executable, "-m", "tailrace"]
TOKEN = "a-token-for-the-benchmark-only"
START_SECONDS = 120
_HERE = Path(__file__).parent
_USERS_OWN = re.compile(r"(TAILRACE|ANTHROPIC|OPENAI|GROQ|TAVILY|COMPATIBLE|LANGSMITH|LANGCHAIN)_")


@dataclass
class Server:
    url: str
    process: psutil.Process
    start_seconds: float


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


@dataclass
class Lab:
    model: str
    postgres: str | None
    environment: dict[str, str]
    server_core: int | None

    @staticmethod
    @contextmanager
    def open(model: str, postgres: str | None) -> Iterator["Lab"]:
        core = _reserve_core()
        # The bystander has a provider to itself, which a workload's large requests cannot stall.
        with _provider() as busy, _provider() as quiet:
            environment = {k: v for k, v in os.environ.items() if not _USERS_OWN.match(k)} | busy
            environment["COMPATIBLE_BASE_URL"] = quiet["COMPATIBLE_BASE_URL"]
            environment |= {"TAILRACE_MODEL": model, "TAILRACE_TOKEN": TOKEN}
            print(
                f"Python {platform.python_version()}, {platform.system()} {platform.machine()},",
                f"{os.cpu_count()} cores, {'PostgreSQL' if postgres else 'SQLite'}, {model}.",
                "The server is not pinned." if core is None else "The server has one core.",
            )
            yield Lab(model, postgres, environment, core)

    @contextmanager
    def tailrace(self, database: str | None = None) -> Iterator[Server]:
        """On an empty database, unless one is given."""
        command = [*TAILRACE, "serve", "--port", "0", "--config", str(_HERE / "tailrace.toml")]
        with ExitStack() as stack:
            if self.postgres:
                database = database or stack.enter_context(scratch_database(self.postgres))
                command += ["--database", database]
            yield stack.enter_context(self._serving(command))

    @contextmanager
    def baseline(self) -> Iterator[Server]:
        with self._serving([sys.executable, str(_HERE / "baseline.py"), self.model]) as server:
            yield server

    @contextmanager
    def _serving(self, command: list[str]) -> Iterator[Server]:
        with TemporaryDirectory(prefix="tailrace-benchmark-") as folder:
            log, started = Path(folder, "server.log"), time.perf_counter()
            with log.open("wb") as output:
                child = subprocess.Popen(
                    command, cwd=folder, env=self.environment, stdout=output, stderr=output
                )
            with _stopping(child):
                process = psutil.Process(child.pid)
                if self.server_core is not None:
                    process.cpu_affinity([self.server_core])
                url = _announced_url(child, log)
                try:
                    yield Server(url, process, time.perf_counter() - started)
                except Exception as error:
                    error.add_note(f"The server's log ends:\n{log.read_text()[-3000:]}")
                    raise


def _reserve_core() -> int | None:
    """Keep this process and its children off one core, and name that core."""
    own = psutil.Process()
    if not hasattr(own, "cpu_affinity") or len(cores := own.cpu_affinity()) < 2:
        return None
    own.cpu_affinity(cores[:-1])
    return int(cores[-1])


@contextmanager
def _provider() -> Iterator[dict[str, str]]:
    """A simulator's variables."""
    command = [sys.executable, "-m", "tailrace.testing"]
    with _stopping(subprocess.Popen(command, stdout=subprocess.PIPE)) as child:
        variables: dict[str, str] = {}
        for line in child.stdout or ():
            name, _, value = line.decode().strip().removeprefix("export ").partition("=")
            variables[name] = value
            if name == "TAVILY_API_KEY":  # the last one
                break
        yield variables


@contextmanager
def _stopping(child: subprocess.Popen[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with child:
        try:
            yield child
        finally:
            child.terminate()


def _announced_url(child: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_SECONDS
    while not (found := re.search(r"listening on (http://\S+:\d+)", log.read_text())):
        if child.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"The server did not start:\n{log.read_text()}")
        time.sleep(0.01)
    return found[1]
