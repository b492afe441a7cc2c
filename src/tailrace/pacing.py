"""Long work for one user must not hold up the others' tokens."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
LOOP_PASSES_PER_TOKEN = 3  # from the provider's socket to the client's
SLICE_SECONDS = 0.005
MANY_MESSAGES = 200  # a few milliseconds of work


async def give_way() -> None:
    for _ in range(LOOP_PASSES_PER_TOKEN):
        await asyncio.sleep(0)


class Turnstile:
    """Lets a rush of callers through a few at a time, with live tokens in between."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._arrived = 0  # in this pass of the loop

    async def enter(self) -> None:
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self._start_again)
        self._arrived += 1
        for _ in range((self._arrived - 1) // self._at_once):
            await give_way()

    def _start_again(self) -> None:
        self._arrived = 0


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate with pauses, for a loop that may be long and would otherwise never wait."""
    pause_at = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await give_way()
            pause_at = time.perf_counter() + SLICE_SECONDS


async def in_thread_if(is_long: bool, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do long work in a thread, which the loop can interrupt. Short work is not worth the trip."""
    return await asyncio.to_thread(work, *args, **kwargs) if is_long else work(*args, **kwargs)
