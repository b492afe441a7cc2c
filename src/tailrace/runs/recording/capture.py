"""Logs the costly detail that a run asked for, so that it takes little room in storage."""

import asyncio
from collections.abc import Callable
from threading import get_ident
from typing import Any

from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.values import encode, is_stored_whole
from tailrace.events import Detail, Event, Namespace
from tailrace.jsontext import dumps, plain

# A smaller value takes less room in the compressed log than as a row of its own.
PACKED_FROM_BYTES = 1500


class Capture:
    """Logs costly detail. Without a `packer`, the run has no thread to share values with."""

    def __init__(self, emit: Callable[[Event], None], packer: Packer | None) -> None:
        self._emit = emit
        self._packer = packer
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()

    def __call__(self, kind: str, namespace: Namespace, value: object) -> None:
        """May be called from a sync node's thread."""
        data = plain(value)
        if self._packer is None or len(dumps(data)) < PACKED_FROM_BYTES:
            self._emit(Detail(kind, namespace, data))
            return
        to_pack = kind, namespace, data, plain(value, keep=is_stored_whole)
        if get_ident() == self._loop_thread:
            self._pack(*to_pack)
        else:
            self._loop.call_soon_threadsafe(self._pack, *to_pack)

    def _pack(self, kind: str, namespace: Namespace, data: Any, with_messages: object) -> None:
        assert self._packer
        self._emit(Detail(kind, namespace, data, encode(self._packer.pack(with_messages))))
