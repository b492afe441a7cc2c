"""Sends a reply over HTTP: its pace, its pause and its fault."""

import asyncio
import time

from aiohttp import web

from tailrace.testing.dialects.base import Dialect, dumps
from tailrace.testing.gates import Gates
from tailrace.testing.replies import Fault, Reply

_BATCH_BYTES = 16_384


class Playback:
    def __init__(
        self,
        request: web.Request,
        dialect: Dialect,
        reply: Reply,
        fault: Fault | None,
        gates: Gates,
    ) -> None:
        self._request = request
        self._dialect = dialect
        self._seen = dialect.seen
        self._reply = dialect.reply = reply
        self._fault = fault
        self._gates = gates
        self._response = web.StreamResponse(
            headers={"Content-Type": dialect.content_type, "Cache-Control": "no-cache"}
        )
        self._buffer = bytearray()
        self._tokens = 0

    async def run(self) -> web.StreamResponse:
        reply, fault = self._reply, self._fault
        streaming = self._dialect.streams
        if reply.gate is not None and (reply.pause_at is None or not streaming):
            await self._gates.wait(reply.gate)
        if fault and (fault.kind == "status" or (fault.kind == "error" and not streaming)):
            raise self._dialect.refusal_for(fault)
        return await (self._stream() if streaming else self._whole())

    async def _whole(self) -> web.StreamResponse:
        self._tokens = sum(is_token for _, is_token in self._dialect.frames(self._reply))
        self._dialect.closing()
        await asyncio.sleep(self._tokens * self._reply.pace)
        body = dumps(self._dialect.whole())
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await self._begin()
        if self._fault:
            self._buffer += body[: len(body) // 2]
            return await self._fail(self._fault)
        return await self._finish(body)

    async def _stream(self) -> web.StreamResponse:
        pace, pause_at, fault = self._reply.pace, self._reply.pause_at, self._fault
        await self._begin()
        self._buffer += self._dialect.opening()
        frames = self._dialect.frames(self._reply)
        due = time.monotonic()
        while True:
            if self._tokens == pause_at:
                await self._pause()
                pause_at, due = None, time.monotonic()
            if fault and self._tokens >= fault.after:
                break
            if (item := next(frames, None)) is None:
                break
            frame, is_token = item
            if pace and is_token and self._tokens:
                await self._flush()
                # Deadlines keep the rate exact where repeated sleeps would drift.
                due += pace
                await asyncio.sleep(due - time.monotonic())
            elif len(self._buffer) >= _BATCH_BYTES:
                await self._flush()
                await asyncio.sleep(0)
            self._buffer += frame
            self._tokens += is_token
        if pause_at is not None and pause_at > self._tokens and not fault:
            await self._pause()
        return await (self._fail(fault) if fault else self._finish(self._dialect.closing()))

    async def _begin(self) -> None:
        self._seen.status = 200
        await self._response.prepare(self._request)

    async def _pause(self) -> None:
        await self._flush()
        await self._gates.wait(self._reply.gate or "")

    async def _flush(self) -> None:
        self._seen.sent_tokens = self._tokens
        if self._buffer:
            data, self._buffer = self._buffer, bytearray()
            await self._response.write(data)

    async def _finish(self, last: bytes) -> web.StreamResponse:
        # Recorded first, so a client that has the last byte never finds its request still open.
        self._seen.sent_tokens = self._tokens
        self._seen.ended = time.monotonic()
        await self._response.write_eof(bytes(self._buffer) + last)
        return self._response

    async def _fail(self, fault: Fault) -> web.StreamResponse:
        if fault.kind == "error":
            refusal = self._dialect.refusal_for(fault)
            self._seen.error = refusal.message
            return await self._finish(self._dialect.error_frames(refusal))
        if fault.kind == "end":
            return await self._finish(b"")
        await self._flush()
        if fault.kind == "silence":
            await asyncio.Event().wait()
        # aiohttp's client discards what it has not yet read once the connection is lost.
        await asyncio.sleep(0.1)
        self._seen.ended = time.monotonic()
        if self._request.transport:
            self._request.transport.close()
        return self._response
