"""What a turn costs on each protocol, beside a plain FastAPI server."""

import asyncio
from statistics import median
from typing import NamedTuple

from benchmarks.client import Client
from benchmarks.processes import Lab, Server, cpu_seconds
from benchmarks.table import Table
from tailrace.testing import Call, Reply

SEARCH = Reply(calls=[Call("TavilySearch", query="tides")])


class Load(NamedTuple):
    replies: list[Reply]
    users: int
    turns_each: int


LOADS = {
    "short": Load([Reply(tokens=10)], users=1, turns_each=200),
    "ordinary": Load([SEARCH, Reply(tokens=300, pace=1 / 50)], users=20, turns_each=1),
    "burst": Load([Reply(tokens=1000)], users=4, turns_each=8),
}


class Cost(NamedTuple):
    cpu_ms: float
    first_token_ms: float


async def report(lab: Lab, loads: list[str], wires: list[str], *, quick: bool) -> None:
    figures = ["CPU per turn, ms", "Times less CPU", "Median first token, ms"]
    table = Table({"Workload": 8, "Server": 23}, figures)
    with lab.baseline() as baseline, lab.tailrace() as tailrace:
        for name in loads:
            load = LOADS[name]._replace(users=1, turns_each=5) if quick else LOADS[name]
            plain = await _cost(baseline, "stream_agent", load)
            table.add(name, "plain FastAPI", plain.cpu_ms, "", plain.first_token_ms)
            for wire in wires:
                cpu_ms, first_token_ms = await _cost(tailrace, wire, load)
                table.add(name, f"Tailrace, {wire}", cpu_ms, plain.cpu_ms / cpu_ms, first_token_ms)


async def _cost(server: Server, wire: str, load: Load) -> Cost:
    first_tokens: list[float] = []

    async def user(number: int) -> None:
        await asyncio.sleep(number / load.users)  # people do not all ask in the same instant
        for _ in range(load.turns_each):
            first_tokens.append((await client.ask(*load.replies, wire=wire)).first_token_seconds)

    async with Client.of(server.url) as client:
        for _ in range(3):  # imports, connections and caches
            await client.ask(SEARCH, Reply(tokens=10), wire=wire)
        before = cpu_seconds(server.process)
        await asyncio.gather(*map(user, range(load.users)))
        spent = cpu_seconds(server.process) - before
    return Cost(1000 * spent / len(first_tokens), 1000 * median(first_tokens))
