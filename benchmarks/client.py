"""A user who asks scripted questions, and checks every answer word for word."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
import msgspec

from benchmarks.processes import TOKEN
from benchmarks.wires import WIRES, Json, new_id
from tailrace.testing import Reply, script


class WrongAnswer(Exception):
    """A figure for work that was not done would mean nothing."""


def check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise WrongAnswer(f"{what} ends {str(got)[-300:]!r}, not {str(expected)[-300:]!r}.")


class Turn(NamedTuple):
    run_id: str
    first_token_seconds: float


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @staticmethod
    @asynccontextmanager
    async def of(url: str) -> AsyncIterator["Client"]:
        async with aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=120),
            read_bufsize=2**25,  # also bounds the length of a line
        ) as session:
            yield Client(session)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self._session.request(method, path, **options) as response:
            if not response.ok:
                raise WrongAnswer(f"{path} gave {response.status}: {await response.text()}")
            yield response

    async def text(self, method: str, path: str, **options: Any) -> str:
        async with self.open(method, path, **options) as response:
            return await response.text()

    async def json(self, method: str, path: str, **options: Any) -> Any:
        return msgspec.json.decode(await self.text(method, path, **options))

    @asynccontextmanager
    async def asking(
        self,
        *replies: Reply,
        wire: str = "stream_agent",
        thread: str | None = None,
        text: str | None = None,
        fields: Json | None = None,
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The open response to a message that the model answers with these replies."""
        thread = thread or new_id()
        path = WIRES[wire].path.format(thread=thread)
        body = WIRES[wire].body(thread, script(*replies, text=text or new_id())) | (fields or {})
        headers = {"X-Thread-Id": thread} | (headers or {})
        async with self.open("POST", path, json=body, headers=headers) as response:
            yield response

    async def ask(self, *replies: Reply, wire: str = "stream_agent", **options: Any) -> Turn:
        """Takes what `asking` takes. Only the last reply may have text."""
        started = time.perf_counter()
        async with self.asking(*replies, wire=wire, **options) as response:
            first_token_at = await read_answer(response, replies[-1], wire)
            return Turn(response.headers.get("X-Run-Id", ""), first_token_at - started)

    async def rejoin(self, run_id: str, reply: Reply, wire: str = "stream_agent") -> None:
        async with self.open("GET", f"/api/runs/{run_id}/stream") as response:
            await read_answer(response, reply, wire)


async def frames(response: aiohttp.ClientResponse) -> AsyncIterator[Any]:
    """JSON lines, or the data of server-sent events."""
    async for line in response.content:
        data = line.removeprefix(b"data:").strip()
        if data.startswith((b"{", b"[")) and data != b"[DONE]":
            yield msgspec.json.decode(data)


def tokens(response: aiohttp.ClientResponse, wire: str = "stream_agent") -> AsyncIterator[str]:
    text_of = WIRES[wire].text
    return (text async for frame in frames(response) if (text := text_of(frame)))


async def read_answer(
    response: aiohttp.ClientResponse, reply: Reply, wire: str = "stream_agent"
) -> float:
    """When the first token came."""
    arriving = tokens(response, wire)
    first, first_at = await anext(arriving, ""), time.perf_counter()
    check(f"The answer on {wire}", first + "".join([t async for t in arriving]), reply.answer)
    return first_at
