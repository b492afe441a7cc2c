"""Measures the server during the steps of a workload."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from benchmarks.bystander import Bystander, Stall
from benchmarks.processes import cpu_seconds

SAMPLE_SECONDS = 0.005


class Reading(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_bytes: int
    stall: Stall


@dataclass
class Meter:
    server: psutil.Process
    bystander: Bystander
    readings: list[tuple[str, Reading]] = field(default_factory=list)

    @asynccontextmanager
    async def step(self, label: str) -> AsyncIterator[None]:
        await self.bystander.longest_stall()
        done = threading.Event()
        peak = asyncio.get_running_loop().run_in_executor(None, self._peak_memory, done)
        cpu, started = cpu_seconds(self.server), time.perf_counter()
        try:
            yield
        finally:
            done.set()
        spent = cpu_seconds(self.server) - cpu, time.perf_counter() - started
        reading = Reading(*spent, await peak, await self.bystander.longest_stall())
        self.readings.append((label, reading))

    def _peak_memory(self, done: threading.Event) -> int:
        peak: int = self.server.memory_info().rss
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, self.server.memory_info().rss)
        return peak
