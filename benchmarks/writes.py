"""What PostgreSQL is asked to do. Each figure is the difference between two servers' totals."""

import asyncio

from benchmarks.client import Client
from benchmarks.compare import SEARCH
from benchmarks.postgres import commits_and_row_writes, scratch_database
from benchmarks.processes import Lab
from benchmarks.table import Table
from tailrace.testing import Reply

TOKENS_PER_SECOND = 20


async def report(lab: Lab, postgres: str, *, quick: bool) -> None:
    turns, streams, seconds = (5, 5, 1) if quick else (50, 200, 5)
    table = Table({"PostgreSQL": 36}, ["Commits", "Row writes"])

    async def totals(*replies: Reply, users: int = 1, turns: int = 1) -> tuple[int, int]:
        with scratch_database(postgres) as database:
            with lab.tailrace(database) as server:
                async with Client.of(server.url) as client:
                    for _ in range(turns):
                        await asyncio.gather(*(client.ask(*replies) for _ in range(users)))
            return commits_and_row_writes(database)

    def add(label: str, more: tuple[int, int], less: tuple[int, int], units: int) -> None:
        table.add(label, *((a - b) / units for a, b in zip(more, less, strict=True)))

    def lasting(seconds: int) -> Reply:
        return Reply(tokens=seconds * TOKENS_PER_SECOND, pace=1 / TOKENS_PER_SECOND)

    idle, short = await totals(turns=0), Reply(tokens=10)
    add("a short turn", await totals(short, turns=turns), idle, turns)
    add("a turn with one search", await totals(SEARCH, short, turns=turns), idle, turns)
    for label, users in ("one stream", 1), (f"{streams} streams", streams):
        brief, long = [await totals(lasting(s), users=users) for s in (1, 1 + seconds)]
        add(f"a second of {label}", long, brief, seconds)
