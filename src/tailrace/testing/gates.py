"""Named places where a reply waits until a test lets it go on."""

import asyncio
from collections import defaultdict


class Gates:
    """Used only from the simulator's event loop. A gate that was opened stays open."""

    def __init__(self) -> None:
        self._events: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def open(self, name: str) -> None:
        self._events[name].set()

    async def wait(self, name: str) -> None:
        await self._events[name].wait()
