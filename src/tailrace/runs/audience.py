"""Who reads a run, and whether it should go on without them."""

import time
from collections.abc import Callable
from weakref import WeakMethod, WeakSet

from tailrace.runs.outcome import UNREAD, Ending
from tailrace.runs.request import OnDisconnect

PRESENCE_SECONDS = 3  # for which a reader on another server counts, each time it says so


class Audience:
    def __init__(self, on_disconnect: OnDisconnect, stop: Callable[[Ending], None]) -> None:
        self.on_disconnect = on_disconnect
        self.readers: WeakSet[object] = WeakSet()
        self._stop = WeakMethod(stop)  # a cycle would keep the whole log until a full collection
        self._superseded = False
        self._read_at: float | None = None
        self._read_elsewhere_until = 0.0
        self._last_present = time.monotonic()

    @property
    def present(self) -> bool:
        return bool(self.readers) or time.monotonic() < self._read_elsewhere_until

    @property
    def waits_elsewhere(self) -> bool:
        """Whether another server may want to hear of the run's progress at once."""
        return self._superseded or time.monotonic() < self._read_elsewhere_until

    def leave(self, reader: object) -> None:
        self.readers.discard(reader)
        self._last_present = time.monotonic()
        self._stop_if_unwanted(waited_enough=False)

    def hear(self, *, superseded: bool, read_at: float | None) -> None:
        self._superseded |= superseded
        if read_at != self._read_at:  # only the change counts: that server's clock is not ours
            self._read_at = read_at
            self._read_elsewhere_until = time.monotonic() + PRESENCE_SECONDS
        self._stop_if_unwanted(waited_enough=False)

    def check(self, now: float, grace: float) -> None:
        if self.present:
            self._last_present = now
        self._stop_if_unwanted(waited_enough=now - self._last_present > grace)

    def _stop_if_unwanted(self, *, waited_enough: bool) -> None:
        if self.present or self.on_disconnect == "continue":
            return
        is_overdue = waited_enough and self.on_disconnect == "grace"
        stop = self._stop()
        if stop and (is_overdue or self._superseded or self.on_disconnect == "cancel"):
            stop(UNREAD)
