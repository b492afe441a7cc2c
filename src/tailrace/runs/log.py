"""A live run's events, in memory."""

import asyncio

from tailrace.events import Event, RunFinished


class Log:
    def __init__(self, events: list[Event] | None = None) -> None:
        self.events = events or []
        self.waiters: list[asyncio.Future[None]] = []

    @property
    def ended(self) -> bool:
        return bool(self.events) and type(self.events[-1]) is RunFinished

    def append(self, event: Event) -> None:
        self.events.append(event)
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)
