"""How long the command and the server take to start."""

import subprocess
import time
from statistics import median

from benchmarks.client import Client
from benchmarks.processes import TAILRACE, Lab, cpu_seconds
from benchmarks.table import Table
from tailrace.testing import Reply

HELP_RUNS = 5


async def report(lab: Lab) -> None:
    table = Table({"Start-up": 36}, ["Wall, ms", "CPU, ms", "Memory, MB"])
    table.add("`tailrace --help`", 1000 * median(_help() for _ in range(HELP_RUNS)), "", "")
    with lab.tailrace() as server:
        process = server.process

        def add(label: str, seconds: float, cpu_before: float) -> None:
            cpu = cpu_seconds(process) - cpu_before
            table.add(label, 1000 * seconds, 1000 * cpu, process.memory_info().rss / 1e6)

        add("`tailrace serve`, until it listens", server.start_seconds, 0)
        async with Client.of(server.url) as client:
            before = cpu_seconds(process)
            turn = await client.ask(Reply(tokens=10))
            add("the first turn's first token", turn.first_token_seconds, before)


def _help() -> float:
    started = time.perf_counter()
    subprocess.run([*TAILRACE, "--help"], check=True, capture_output=True)
    return time.perf_counter() - started
