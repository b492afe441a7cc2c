"""The fast lane: deltas go from the provider's socket straight to whoever listens.

Passing one token through an SDK, LangChain and LangGraph costs hundreds of microseconds.
The lane holds plain deltas back from them, and hands them over as one merged frame, so they
build the same message as ever from a handful of frames.
"""

import asyncio
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Protocol
from uuid import UUID

import msgspec
from langchain_core.callbacks import BaseCallbackHandler

from tailrace.models.dialects import REDUNDANT, Dialect, Kind, Slot, replace_at


class Listener(Protocol):
    """Follows one model call."""

    spoke: bool  # whether anyone may have seen a part of the answer

    def hear(self, kind: Kind, text: str) -> None:
        """This text will come again in `on_llm_new_token`. Arguments are of the latest call."""

    def restart(self) -> None:
        """The call failed before it spoke, and is made again."""


class LaneHandler(BaseCallbackHandler):
    """A callback handler that does not need each token as a callback."""

    def listener(self, run_id: UUID) -> Listener | None:
        return None


current: ContextVar[tuple[Dialect, Listener] | None] = ContextVar("lane", default=None)


async def diverted(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A provider's stream, as its SDK is to see it."""
    if lane := current.get():
        chunks = _filtered(chunks, *lane)
    # In a task of its own, or each token would wake all of the SDK's frames above this.
    while (chunk := await asyncio.ensure_future(anext(chunks, None))) is not None:
        yield chunk


async def _filtered(
    chunks: AsyncIterator[bytes], dialect: Dialect, listener: Listener
) -> AsyncIterator[bytes]:
    """The stream with each series of plain deltas merged into one frame.

    Frames that came before a delta are yielded before it is heard. The SDK asks for more only
    when it has dealt with them, so the listener gets everything in the provider's order.
    """
    unfinished: list[bytes] = []
    passing: list[bytes] = []
    held = _Held()
    hear = listener.hear
    opened = False
    async for chunk in chunks:
        if unfinished:
            unfinished.append(chunk)
            if b"\n" not in chunk:
                continue
            chunk, unfinished = b"".join(unfinished), []
        frames = chunk.replace(b"\r\n", b"\n").split(b"\n\n")
        if rest := frames.pop():
            unfinished.append(rest)
        for frame in frames:
            head, _, data = frame.partition(b"data:")
            try:
                delta = dialect(data)
            except ValueError:
                delta = None
            if isinstance(delta, bytes):
                frame, delta = head + b"data: " + delta, None
            if delta is REDUNDANT:
                continue
            if delta is None or delta[0] != held.slot:
                passing += held.release()
                held.slot, held.frame = delta and delta[0], frame
                # The SDK must see the first frame, which names the message.
                if delta is None or not opened:
                    passing.append(frame)
                    opened = opened or b"data:" in frame
                    continue
                # This one names the call. Given its arguments in two parts, LangChain would go
                # through the second a character at a time, since that is not valid JSON.
                if delta[0][0] == "arguments":
                    passing.append(held.frame_with(""))
            if passing:
                yield _joined(passing)
            if text := delta[1]:
                held.pieces.append(text)
                hear(delta[0][0], text)
        if passing:
            yield _joined(passing)
    yield _joined(held.release()) + b"".join(unfinished)


class _Held:
    def __init__(self) -> None:
        self.slot: Slot | None = None
        self.frame = b""
        self.pieces: list[str] = []

    def release(self) -> list[bytes]:
        text = "".join(self.pieces)
        self.pieces.clear()
        return [self.frame_with(text)] if text else []

    def frame_with(self, text: str) -> bytes:
        assert self.slot
        head, _, data = self.frame.partition(b"data:")
        document = msgspec.json.decode(data)
        replace_at(document, self.slot[1], text)
        return head + b"data: " + msgspec.json.encode(document)


def _joined(frames: list[bytes]) -> bytes:
    """Empties the list."""
    data = b"\n\n".join([*frames, b""])
    frames.clear()
    return data
