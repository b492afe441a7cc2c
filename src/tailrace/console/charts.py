"""The geometry of a chart, in percent of its plot, so that it fits any width with no script."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple


class Series(NamedTuple):
    name: str
    values: Sequence[float | None]  # one for each period


class Mark(NamedTuple):
    series: int
    x: float  # the middle of its period
    y: float  # from the top
    height: float = 0


@dataclass
class Chart:
    title: str
    kind: Literal["bars", "lines"]
    labels: list[str]
    series: list[Series]
    show: Callable[[float], str]

    @property
    def step(self) -> float:
        return 100 / len(self.labels)

    @cached_property
    def peak(self) -> float:
        combine = sum if self.kind == "bars" else max
        periods = zip(*(series.values for series in self.series), strict=True)
        return max((combine([value or 0 for value in period]) for period in periods), default=0)

    @cached_property
    def top(self) -> float:
        """A round number above every value, whose half is round too."""
        if self.peak <= 0:
            return 2
        size = 10.0 ** math.floor(math.log10(self.peak))
        top = next(n * size for n in (1, 2, 4, 6, 8, 10) if n * size >= self.peak)
        return 2 if top == 1 else top

    def bars(self) -> Iterator[Mark]:
        for period in range(len(self.labels)):
            y = 100.0
            for number, series in enumerate(self.series):
                if height := self._height(series.values[period] or 0):
                    y -= height
                    yield Mark(number, self._x(period), y, height)

    def lines(self) -> Iterator[list[Mark]]:
        for number, series in enumerate(self.series):
            known = [(n, value) for n, value in enumerate(series.values) if value is not None]
            yield [Mark(number, self._x(n), 100 - self._height(value)) for n, value in known]

    def reading(self, period: int) -> str:
        values = [(series.name, series.values[period]) for series in self.series]
        lines = [f"{name}: {self.show(value)}" for name, value in values if value]
        return "\n".join([f"{self.labels[period]} UTC", *lines])

    def _x(self, period: int) -> float:
        return (period + 0.5) * self.step

    def _height(self, value: float) -> float:
        return 100 * value / self.top
