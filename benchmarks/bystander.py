"""Another user, whose steady stream shows what a workload does to everyone else.

It runs in a process of its own, so that the workload's client cannot delay it.
"""

import asyncio
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil

from benchmarks.client import Client, check, tokens
from benchmarks.processes import Server, cpu_seconds
from tailrace.testing import Reply

PACE = 0.01
_ENDLESS = Reply(tokens=10**6, pace=PACE)


class Stall(NamedTuple):
    seconds: float = 0
    # The most CPU that the server used between two tokens. Other programs cannot inflate this.
    cpu_seconds: float = 0


class Bystander:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    @staticmethod
    @contextmanager
    def on(server: Server) -> Iterator["Bystander"]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_run, args=(server.url, server.process.pid, theirs))
        process.start()
        theirs.close()
        try:
            yield Bystander(ours)
        finally:
            process.terminate()
            process.join()

    async def longest_stall(self) -> Stall:
        """Since the last call. The answer comes with the stream's next token."""
        self._pipe.send(None)
        return Stall(*await asyncio.to_thread(self._pipe.recv))


def _run(url: str, pid: int, pipe: Connection) -> None:
    asyncio.run(_listen(url, psutil.Process(pid), pipe))


async def _listen(url: str, server: psutil.Process, pipe: Connection) -> None:
    model = {"llm_provider": "compatible", "llm_model": "bystander"}
    expected, worst = _ENDLESS.pieces(), Stall()
    async with (
        Client.of(url) as client,
        client.asking(_ENDLESS, fields=model, headers={"X-On-Disconnect": "cancel"}) as response,
    ):
        then, cpu_then = time.perf_counter(), cpu_seconds(server)
        async for token in tokens(response):
            check("The bystander's token", token, next(expected))
            now, cpu = time.perf_counter(), cpu_seconds(server)
            worst = Stall(*map(max, worst, (now - then - PACE, cpu - cpu_then)))
            then, cpu_then = now, cpu
            if pipe.poll():
                pipe.recv()
                pipe.send(worst)
                worst = Stall()
