"""Wakes whoever waits for more of a run that another server has."""

import asyncio

POLL_SECONDS = 0.25
POLL_SECONDS_IF_ANNOUNCED = 1  # an announcement is lost if a connection is down


class Wakeups:
    def __init__(self, *, announced: bool) -> None:
        self._poll_seconds = POLL_SECONDS_IF_ANNOUNCED if announced else POLL_SECONDS
        self._waiters: dict[str, list[asyncio.Future[None]]] = {}

    def next_of(self, run_id: str) -> asyncio.Future[None]:
        """A future that is done when it is worth looking at the run's rows again."""
        loop = asyncio.get_running_loop()
        if run_id not in self._waiters:
            waiters = self._waiters.setdefault(run_id, [])
            loop.call_later(self._poll_seconds, self._poll, run_id, waiters)
        self._waiters[run_id].append(waiter := loop.create_future())
        return waiter

    def tell(self, run_id: str) -> None:
        for waiter in self._waiters.pop(run_id, ()):
            if not waiter.done():
                waiter.set_result(None)

    def _poll(self, run_id: str, waiters: list[asyncio.Future[None]]) -> None:
        if self._waiters.get(run_id) is waiters:
            self.tell(run_id)
