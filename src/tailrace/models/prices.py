from collections.abc import Iterable

from tailrace.events import ModelCalled


def cost_of(calls: Iterable[ModelCalled]) -> float | None:
    return None
