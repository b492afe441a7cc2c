"""Takes the plain deltas out of a provider's stream, and gives its SDK each series as one."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from itertools import chain
from typing import Protocol

import msgspec

from tailrace.models.lane.dialects import REDUNDANT, Dialect, Kind, Slot, replace_at

HEARTBEATS_PER_TIMEOUT = 10


class Listener(Protocol):
    """Follows one model call."""

    abandoned: bool  # its run has stopped, and it is in a thread, which cannot be cancelled

    def hear(self, kind: Kind, text: str) -> None:
        """Take a delta. It comes again in `on_llm_new_token`. Arguments are of the latest call."""


class StreamFilter:
    """Filters one stream of server-sent events. It does no I/O.

    LangChain gives up on a stream that has had no chunk for `chunk_timeout` seconds. So while
    deltas are held back, it gets an empty one now and then: a heartbeat.
    """

    def __init__(self, dialect: Dialect, listener: Listener, chunk_timeout: float | None) -> None:
        self._dialect = dialect
        self._listener = listener
        self._heartbeat_seconds = chunk_timeout / HEARTBEATS_PER_TIMEOUT if chunk_timeout else None
        self._unfinished: list[bytes] = []  # the start of a frame
        self._passing: list[bytes] = []  # frames for the SDK
        self._opened = False
        self._slot: Slot | None = None  # of the series that is being held
        self._first_frame = b""  # of that series
        self._held: list[str] = []
        self._held_at_heartbeat = 0
        self._owes_heartbeat = False
        self._is_waiting = False  # for the next chunk, with the SDK done with all before it
        self._begun: tuple[int, Iterator[bytes]] | None = None  # an offered chunk's size and frames

    def offer(self, chunk: bytes) -> bool:
        """Take a chunk as it arrives, without waking a task. False if it must still be read."""
        if not self._is_waiting or self._listener.abandoned:
            self._is_waiting = False
            return False
        frames = self._feed(chunk)
        for first in frames:
            self._begun, self._is_waiting = (len(chunk), chain([first], frames)), False
            return False
        return True

    def sync(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield from self._feed(chunk)
        yield self._rest()

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        async with aclosing(self._filtered(chunks)) as frames:
            while True:
                # In a task of its own, or each token would wake all of the SDK's frames above this.
                reading = asyncio.ensure_future(anext(frames, None))
                try:
                    while not await _ends_within(reading, self._heartbeat_seconds):
                        if heartbeat := self._heartbeat():
                            yield heartbeat
                finally:
                    await _cancel(reading)
                data = reading.result()
                if data is None:
                    return
                yield data

    async def _filtered(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        async for chunk in chunks:
            self._is_waiting = False
            size, begun = self._begun or (0, ())
            self._begun = None
            for data in chain(begun, self._feed(chunk[size:])):
                yield data
            self._is_waiting = True
        self._is_waiting = False
        yield self._rest()

    def _feed(self, chunk: bytes) -> Iterator[bytes]:
        """Hear the deltas in a chunk, and yield what the SDK is to read.

        Frames that came before a delta are yielded before it is heard. The SDK asks for more only
        when it has dealt with them, so the listener gets everything in the provider's order.
        """
        if self._listener.abandoned:
            raise asyncio.CancelledError
        if self._unfinished:
            self._unfinished.append(chunk)
            if b"\n" not in chunk:
                return
            chunk = b"".join(self._unfinished)
            self._unfinished.clear()
        frames = chunk.replace(b"\r\n", b"\n").split(b"\n\n")
        if rest := frames.pop():
            self._unfinished.append(rest)
        for frame in frames:
            head, _, data = frame.partition(b"data:")
            try:
                delta = self._dialect(data)
            except ValueError:
                delta = None
            if delta is REDUNDANT:
                continue
            if isinstance(delta, bytes):
                self._pass(head + b"data: " + delta)
            elif delta is None or not self._opened:  # the first frame names the message
                self._pass(frame)
            else:
                slot, text = delta
                if slot != self._slot:
                    self._start_series(slot, frame)
                if self._passing:
                    yield self._take_passing()
                if text:
                    self._held.append(text)
                    self._listener.hear(slot[0], text)
        if self._held and self._owes_heartbeat:
            self._owes_heartbeat = False
            self._passing.append(self._frame_with(""))
        if self._passing:
            yield self._take_passing()

    def _rest(self) -> bytes:
        self._end_series()
        return self._take_passing() + b"".join(self._unfinished)

    def _heartbeat(self) -> bytes | None:
        """Make a heartbeat. If the provider has been silent, put it off until its next delta."""
        if len(self._held) == self._held_at_heartbeat:
            self._owes_heartbeat = True
            return None
        self._held_at_heartbeat = len(self._held)
        return self._frame_with("") + b"\n\n"

    def _pass(self, frame: bytes) -> None:
        self._end_series()
        self._passing.append(frame)
        self._opened = self._opened or b"data:" in frame

    def _start_series(self, slot: Slot, frame: bytes) -> None:
        self._end_series()
        self._slot, self._first_frame = slot, frame
        # This frame names the call. Given its arguments in two parts, LangChain would go through
        # the second a character at a time, since that is not valid JSON.
        if slot[0] == "arguments":
            self._passing.append(self._frame_with(""))

    def _end_series(self) -> None:
        if self._held:
            self._passing.append(self._frame_with("".join(self._held)))
            self._held.clear()
        self._slot, self._held_at_heartbeat = None, 0

    def _frame_with(self, text: str) -> bytes:
        assert self._slot
        head, _, data = self._first_frame.partition(b"data:")
        document = msgspec.json.decode(data)
        replace_at(document, self._slot[1], text)
        return head + b"data: " + msgspec.json.encode(document)

    def _take_passing(self) -> bytes:
        data = b"\n\n".join([*self._passing, b""])
        self._passing.clear()
        return data


async def _ends_within(task: asyncio.Future[bytes | None], seconds: float | None) -> bool:
    await asyncio.wait([task], timeout=seconds)
    return task.done()


async def _cancel(task: asyncio.Future[bytes | None]) -> None:
    if task.cancel():
        await asyncio.wait([task])
