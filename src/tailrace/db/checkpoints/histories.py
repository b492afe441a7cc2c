"""Caches the messages of recent long threads, so that a turn need not rebuild them all.

A history is used only if the stored checkpoint has its digest, so a stale one does no harm.
"""

from cachetools import LRUCache

from tailrace.db.checkpoints.values import KnownList
from tailrace.records import ThreadKey

MAX_BYTES = 16 * 2**20
MESSAGE_OVERHEAD_BYTES = 2000
FEWEST_MESSAGES = 20


class Histories:
    """An LRU cache of threads' message lists.

    Runs share the cached messages, so it is only for an agent that never edits one in place.
    """

    def __init__(self) -> None:
        self._recent: LRUCache[ThreadKey, KnownList] = LRUCache(MAX_BYTES, _weight)

    def get(self, thread: ThreadKey) -> KnownList | None:
        return self._recent.get(thread)

    def keep(self, thread: ThreadKey, history: KnownList) -> None:
        self.forget(thread)
        if len(history.values) >= FEWEST_MESSAGES and _weight(history) <= MAX_BYTES:
            self._recent[thread] = history

    def forget(self, thread: ThreadKey) -> None:
        self._recent.pop(thread, None)


def _weight(history: KnownList) -> int:
    return history.size + MESSAGE_OVERHEAD_BYTES * len(history.values)
