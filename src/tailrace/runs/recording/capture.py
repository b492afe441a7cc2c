"""Logs the costly detail that a run asked for, so that the log grows only with what is new.

Large values that are alike, such as the state at each step, form a series. The first is stored
as references to the thread's values, and each later one as an edit of the one before it.
"""

import asyncio
from collections.abc import Callable, Hashable
from threading import get_ident
from typing import Any

from msgspec.structs import replace

from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.values import encode, is_stored_whole
from tailrace.events import Detail, Event, Namespace
from tailrace.json_edits import difference, edited
from tailrace.jsontext import dumps, plain

# A smaller value takes less room in the compressed log than as a row of its own.
PACKED_FROM_BYTES = 1500
REBUILT_BYTES_PER_READ = 2**20
_LABELS = "type", "event", "name"  # tell apart the items of a kind that has several sorts


class Capture:
    """Logs costly detail. Without a `packer`, the run has no thread to share values with."""

    def __init__(self, emit: Callable[[Event], None], packer: Packer | None) -> None:
        self._emit = emit
        self._packer = packer
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._latest: dict[Hashable, tuple[int, Any]] = {}  # each series' number and last value

    def __call__(self, kind: str, namespace: Namespace, value: object) -> None:
        """May be called from a sync node's thread."""
        data = plain(value)
        size = len(dumps(data))
        if size < PACKED_FROM_BYTES:
            self._emit(Detail(kind, namespace, data))
            return
        detail = Detail(kind, namespace, data, size=size)
        sort = _sort_of(detail)
        with_messages = None
        if self._packer and sort not in self._latest:
            with_messages = plain(value, keep=is_stored_whole)
        if get_ident() == self._loop_thread:
            self._add(sort, detail, with_messages)
        else:
            self._loop.call_soon_threadsafe(self._add, sort, detail, with_messages)

    def _add(self, sort: Hashable, detail: Detail, with_messages: object) -> None:
        series, previous = self._latest.get(sort, (len(self._latest), None))
        self._latest[sort] = series, detail.data
        if previous is not None:
            detail = replace(detail, data=None, edit=difference(previous, detail.data))
        elif self._packer:
            detail = replace(detail, packed=encode(self._packer.pack(with_messages)))
        self._emit(replace(detail, series=series))


class Playback:
    """Rebuilds the values of each series, for one reader that is given a log from its start."""

    def __init__(self) -> None:
        self._latest: dict[int, Any] = {}

    def rebuild(self, events: list[Event]) -> list[Event]:
        """Rebuild in place the first of these events, as many as are safe to encode at once."""
        size = 0
        for position, event in enumerate(events):
            if type(event) is Detail and event.series is not None:
                data = event.data
                if event.edit:
                    data = edited(self._latest[event.series], event.edit)
                    events[position] = Detail(event.kind, event.namespace, data)
                self._latest[event.series] = data
                size += event.size
                if size > REBUILT_BYTES_PER_READ:
                    return events[: position + 1]
        return events


def _sort_of(detail: Detail) -> Hashable:
    """What the values of a series have in common. A poor guess costs only room."""
    nodes = tuple(part.partition(":")[0] for part in detail.namespace)
    if detail.kind == "values" or not isinstance(detail.data, dict):
        return detail.kind, nodes
    labels = (detail.data.get(name) for name in _LABELS)
    return detail.kind, nodes, *detail.data, *(each for each in labels if isinstance(each, str))
