"""The usage page: totals and charts over time."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from fastapi import APIRouter, Query, Request, Response

from tailrace.console import formats
from tailrace.console.charts import Chart, Series
from tailrace.console.pages import page
from tailrace.console.runs import Scope, filter_choices
from tailrace.http.auth import principal_of
from tailrace.records import Tally
from tailrace.services import Services

K = TypeVar("K")
MAX_SERIES = 6
HOUR, DAY = 3600, 86400


class Window(NamedTuple):
    label: str
    period: int  # in seconds
    periods: int
    pattern: str  # for a period's start


WINDOWS = {
    "1h": Window("1 hour", 120, 30, "%H:%M"),
    "24h": Window("24 hours", HOUR, 24, "%H:%M"),
    "7d": Window("7 days", 6 * HOUR, 28, "%a %H:%M"),
    "30d": Window("30 days", DAY, 30, "%d %b"),
    "90d": Window("90 days", 3 * DAY, 30, "%d %b"),
}


class Choice(Scope):
    window: Literal["1h", "24h", "7d", "30d", "90d"] = "24h"
    by: Literal["agent", "model"] = "agent"


@dataclass
class Total:
    runs: int = 0
    failed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced: int = 0
    durations: list[int] = field(default_factory=list)
    first_tokens: list[int] = field(default_factory=list)

    @staticmethod
    def of(tallies: Iterable[Tally]) -> "Total":
        total = Total()
        for tally in tallies:
            total.runs += tally.runs
            total.failed += tally.failed
            total.input_tokens += tally.input_tokens
            total.output_tokens += tally.output_tokens
            total.cost += tally.cost
            total.unpriced += tally.unpriced
            total.durations += tally.durations
            total.first_tokens += tally.first_tokens
        total.durations.sort()
        total.first_tokens.sort()
        return total

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced and not self.cost else self.cost

    def duration(self, percentile: int) -> float | None:
        return _seconds_at(self.durations, percentile)

    def first_token(self, percentile: int) -> float | None:
        return _seconds_at(self.first_tokens, percentile)


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/console/usage")
    async def usage_page(request: Request, choice: Annotated[Choice, Query()]) -> Response:
        principal, window = principal_of(request), WINDOWS[choice.window]
        since = (int(time.time()) // window.period + 1 - window.periods) * window.period
        tallies = await services.reports.tally(
            principal, choice.columns(principal), since=since, period=window.period
        )
        report = await asyncio.to_thread(_report, tallies, window, since, choice.by)
        choices = await filter_choices(services, principal)
        return await page(
            request, "usage.html", filters=choice, windows=WINDOWS, **report, **choices
        )


def _report(tallies: list[Tally], window: Window, since: int, by: str) -> dict[str, Any]:
    periods = range(window.periods)
    labels = [formats.moment(since + n * window.period, window.pattern) for n in periods]
    in_period = _grouped(tallies, lambda tally: tally.period)
    totals = [Total.of(in_period[n]) for n in periods]
    groups = _largest(_grouped(tallies, lambda tally: getattr(tally, by) or "No model"))

    def bars(title: str, value: Callable[[Tally], float], show: Callable[[float], str]) -> Chart:
        series = []
        for name, group in groups.items():
            parts = _grouped(group, lambda tally: tally.period)
            series.append(Series(name, [sum(map(value, parts[n])) for n in periods]))
        return Chart(title, "bars", labels, series, show)

    def lines(title: str, value: Callable[[Total, int], float | None]) -> Chart:
        series = [Series(f"p{p}", [value(total, p) for total in totals]) for p in (50, 95, 99)]
        return Chart(title, "lines", labels, series, formats.duration)

    pairs = _grouped(tallies, lambda tally: (tally.agent, tally.model))
    rows = [(*pair, Total.of(group)) for pair, group in pairs.items()]
    return {
        "total": Total.of(tallies),
        "rows": sorted(rows, key=lambda row: -row[2].runs),
        "charts": [
            bars("Runs", lambda tally: tally.runs, formats.count),
            bars("Errors", lambda tally: tally.failed, formats.count),
            lines("Duration", Total.duration),
            lines("Time to first token", Total.first_token),
            bars("Tokens", lambda tally: tally.input_tokens + tally.output_tokens, formats.count),
            bars("Cost", lambda tally: tally.cost, formats.money),
        ],
    }


def _grouped(tallies: Iterable[Tally], key: Callable[[Tally], K]) -> dict[K, list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[key(tally)].append(tally)
    return groups


def _largest(groups: dict[str, list[Tally]]) -> dict[str, list[Tally]]:
    """The largest groups, as many as a chart has colours, with all the rest as the last."""
    ranked = sorted(groups.items(), key=lambda item: -sum(tally.runs for tally in item[1]))
    if len(ranked) <= MAX_SERIES:
        return dict(ranked)
    rest = [tally for _, group in ranked[MAX_SERIES - 1 :] for tally in group]
    return dict(ranked[: MAX_SERIES - 1]) | {"All others": rest}


def _seconds_at(milliseconds: list[int], percentile: int) -> float | None:
    """A percentile by nearest rank, so it is always a time that some run took."""
    rank = math.ceil(len(milliseconds) * percentile / 100)
    return milliseconds[rank - 1] / 1000 if milliseconds else None
