"""The one streaming response. It only reads: the run goes on without it."""

import asyncio
import time
from collections.abc import Iterable

from fastapi import Response
from starlette.types import Receive, Scope, Send

from tailrace.errors import StorageError, Unauthorized
from tailrace.events import Event, Failure, RunFinished, Usage
from tailrace.http.auth import on_token_lapse
from tailrace.http.encoder import Encoder
from tailrace.runs.reader import Reader


class RunStream(Response):
    def __init__(
        self, reader: Reader, encoder: Encoder, heartbeat_seconds: float, *, skip: int = 0
    ) -> None:
        self.status_code = 200
        self.background = None
        self.media_type = encoder.media_type
        common = {"X-Run-Id": reader.run.id, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        self.init_headers(common | encoder.headers())
        self.holds_status = encoder.holds_status
        self._reader = reader
        self._encoder = encoder
        self._skip = skip
        self._heartbeat_seconds = heartbeat_seconds
        self._beat_due = False
        self._client_left = False
        self._lapse: Failure | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch(receive))
        self._schedule_beat()
        try:
            with on_token_lapse(scope, self._shut_out):
                # In a task of its own, or each token would wake every middleware's frame too.
                await asyncio.create_task(self._stream(scope, receive, send))
        finally:
            self._timer.cancel()
            watcher.cancel()
            self._reader.close()

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
        # Past the wrappers below the gate, which only watch for a response to start.
        send_body: Send = scope.get("tailrace.send", send)
        read, frames = self._reader.read, self._encoder.frames
        if not (held := self.holds_status):
            await send(start)
        while not self._client_left:
            try:
                events = await read(self._encoder.events_per_write)
            except StorageError as error:
                failure = Failure(error.code, error.message)
                events = [RunFinished(time.time(), "failed", Usage(), failure)]
            last = events[-1] if events else None
            finished = last if type(last) is RunFinished else None
            chunk: list[bytes] = []
            for event in events[:-1] if finished else events:
                chunk += self._unseen(event) if self._skip else frames(event)
            if finished:
                if held and not chunk and (refusal := self._encoder.refusal(finished)):
                    refusal.headers["X-Run-Id"] = self._reader.run.id
                    return await refusal(scope, receive, send)
                chunk += self._last_frames(finished)
            elif self._beat_due:
                self._beat_due = False
                chunk.append(self._encoder.heartbeat)
            elif not chunk:
                continue
            if held:
                held = False
                await send(start)
            body = b"".join(chunk)
            await send_body({"type": "http.response.body", "body": body, "more_body": not finished})
            if finished:
                if not self._client_left:
                    self._reader.confirm_delivery()
                return None
        if self._lapse:
            if held:
                await send(start)
            body = b"".join(frames(RunFinished(time.time(), "failed", Usage(), self._lapse)))
            await send_body({"type": "http.response.body", "body": body})
        return None

    def _shut_out(self, error: Unauthorized) -> None:
        """To the run, this is a reader that has left."""
        self._lapse = Failure(error.code, error.message)
        self._client_left = True
        self._reader.wake()

    def _unseen(self, event: Event) -> Iterable[bytes]:
        frames = [*self._encoder.frames(event)]
        skipped = min(self._skip, len(frames))
        self._skip -= skipped
        return frames[skipped:]

    def _last_frames(self, finished: RunFinished) -> Iterable[bytes]:
        # A client may have had more events than a crashed server stored. It must still hear why.
        if finished.error and finished.error.code == "interrupted":
            self._skip = 0
        return self._unseen(finished)

    def _schedule_beat(self) -> None:
        """A steady beat, tokens or not: LangGraph's JS client times the gaps between beats."""
        self._timer = asyncio.get_running_loop().call_later(self._heartbeat_seconds, self._beat)

    def _beat(self) -> None:
        self._beat_due = True
        self._reader.wake()
        self._schedule_beat()

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._client_left = True
        self._reader.wake()
