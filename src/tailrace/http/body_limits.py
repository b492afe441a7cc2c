"""Measures a request's body as it arrives, and refuses it before it is parsed."""

import asyncio
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import Message, Receive

from tailrace.config import Settings
from tailrace.errors import InvalidRequest, TooLarge, Unavailable

VALUE_WEIGHT = 128  # a parsed value takes about as much memory as this many bytes of text
SMALL_WEIGHT = 256 * 2**10  # so much of each body is outside the budget: a chat goes on in a flood
LARGEST_BODIES_AT_ONCE = 8
LONGEST_NUMBER = 32
STALL_SECONDS = 60
NOT_UTF_8 = "The body is not UTF-8 text. Send JSON in UTF-8."


def has_large_body(request: Request) -> bool:
    """Whether work on all of the body, which has been read, would hold up other users."""
    body: LimitedBody = request.scope["tailrace.body"]
    return body.is_large


class ValueCounter:
    """Counts the commas and opening brackets of JSON, which may be cut anywhere, outside strings.

    That is one for each item of a list or an object, and one for each that is empty.
    """

    def __init__(self) -> None:
        self._marks = 0
        self._bare = 0
        self._in_string = False
        self._escape = b""

    @property
    def count(self) -> int:
        """Huge numbers count for several: the time to parse one is the square of its length."""
        return max(self._marks, self._bare // LONGEST_NUMBER)

    def feed(self, chunk: bytes) -> None:
        text = self._escape + chunk
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        first_outside = 1 if self._in_string else 0
        outside = b"".join(pieces[first_outside::2])
        self._bare += len(outside.translate(None, b" \t\r\n"))
        self._marks += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if len(pieces) % 2 == 0:  # an odd number of quotes
            self._in_string = not self._in_string


@dataclass
class Budget:
    """What the large bodies of all requests weigh. A stream keeps its body until it ends."""

    settings: Settings
    stall_seconds: float = STALL_SECONDS
    used: int = 0


class LimitedBody:
    def __init__(self, receive: Receive, budget: Budget, *, is_json: bool) -> None:
        self._receive = receive
        self._budget = budget
        self._values = ValueCounter() if is_json else None
        self._size = 0
        self._held = 0
        self._is_whole = False

    @property
    def is_large(self) -> bool:
        return self._held > 0

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()
        message = await (self._receive_in_time() if self._held else self._receive())
        self._is_whole = not message.get("more_body")
        chunk = message.get("body", b"")
        self._size += len(chunk)
        self.check_size(self._size)
        self._hold(self._size + VALUE_WEIGHT * self._count_values(chunk) - SMALL_WEIGHT)
        return message

    def check_size(self, size: int) -> None:
        if size > (most := self._budget.settings.max_body_bytes):
            raise TooLarge(
                f"The request's body is over the limit of {most:,} bytes (TAILRACE_MAX_BODY_BYTES)."
            )

    def release(self) -> None:
        self._budget.used -= self._held
        self._held = 0

    async def _receive_in_time(self) -> Message:
        """A client that has gone silently must not keep its share of the budget."""
        seconds = self._budget.stall_seconds
        try:
            return await asyncio.wait_for(self._receive(), seconds)
        except TimeoutError:
            raise InvalidRequest(
                f"The request's body stopped coming for {seconds:g} s. Send it again.",
                code="body_timeout",
            ) from None

    def _count_values(self, chunk: bytes) -> int:
        if self._values is None:
            return 0
        if b"\0" in chunk:  # Python would read UTF-16 too, in which nothing here can be counted
            raise InvalidRequest(NOT_UTF_8)
        self._values.feed(chunk)
        if self._values.count > (most := self._budget.settings.max_body_values):
            raise TooLarge(
                f"The request's body is over the limit of {most:,} JSON values "
                "(TAILRACE_MAX_BODY_VALUES). Send large data as a file or a string."
            )
        return self._values.count

    def _hold(self, weight: int) -> None:
        if weight <= self._held:
            return
        budget = self._budget
        others = budget.used - self._held
        if others and others + weight > LARGEST_BODIES_AT_ONCE * budget.settings.max_body_bytes:
            raise Unavailable("The server is busy with large requests. Try again.", retry_after=2)
        budget.used, self._held = others + weight, weight
