"""How cost grows with size, and whether one user's work stalls another's tokens."""

from benchmarks import start_up, writes
from benchmarks.bystander import Bystander
from benchmarks.client import Client
from benchmarks.meter import Meter, Reading
from benchmarks.processes import Lab
from benchmarks.table import Table
from benchmarks.workloads import WORKLOADS, Workload

START_UP, WRITES = "start-up", "writes"
NAMES = [*WORKLOADS, START_UP, WRITES]
LEAST_FOR_A_RATIO = 0.025  # seconds; a process's CPU clock ticks every 10 ms


async def report(lab: Lab, names: list[str], *, quick: bool) -> None:
    if chosen := [name for name in names if name in WORKLOADS]:
        figures = ["CPU, ms", "Growth", "Wall, ms", "Peak MB", "Stall, ms", "Stall CPU, ms"]
        table = Table({"Workload": 14, "Step": 48}, figures)
        for name in chosen:
            for steps in zip(*await _readings(lab, WORKLOADS[name], quick), strict=True):
                (label, usual), *larger = steps
                table.add(name, label, *_figures(usual))
                for label, reading in larger:
                    table.add("", label, *_figures(reading, usual))
    if START_UP in names:
        await start_up.report(lab)
    if WRITES in names and lab.postgres:
        await writes.report(lab, lab.postgres, quick=quick)


async def _readings(lab: Lab, workload: Workload, quick: bool) -> list[list[tuple[str, Reading]]]:
    """The steps at each size, on a new server."""
    run, usual = workload
    warm_up = max(usual // 10, 1)
    by_size = []
    with lab.tailrace() as server, Bystander.on(server) as bystander:
        await bystander.longest_stall()  # its stream has begun
        async with Client.of(server.url) as client:
            for size in [warm_up] if quick else [warm_up, usual, 10 * usual]:
                meter = Meter(server.process, bystander)
                await run(client, meter, size)
                by_size.append(meter.readings)
    return by_size[-2:]


def _figures(reading: Reading, usual: Reading | None = None) -> list[str | float]:
    cpu, wall, peak, stall = reading
    base = usual.cpu_seconds if usual else 0
    growth = f"{cpu / base:.1f}x" if base > LEAST_FOR_A_RATIO else ""
    times = [f"{1000 * seconds:,.0f}" for seconds in (cpu, wall, *stall)]
    return [times[0], growth, times[1], peak / 1e6, *times[2:]]
