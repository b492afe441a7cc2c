"""The SDKs' HTTP client: httpx to them, and aiohttp underneath, with the fast lane in between.

Their own aiohttp clients take each token through three more layers, serve only one event loop, and
keep cookies, which all callers would share.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from typing import Any

import aiohttp
from yarl import URL

from tailrace.models import lane
from tailrace.proxies import proxy_for

KEEP_ALIVE_SECONDS = 30
CONNECT_SECONDS = 10
SENT_IN_PIECES_BYTES = 2**20  # aiohttp would copy all of a larger body at once
_SET_BY_AIOHTTP = {"host", "connection", "content-length", "accept-encoding"}


def http_client(httpx: Any) -> Any:
    """`httpx` is the module that the SDK is built on. Only connecting has a time limit."""
    client_class = _subclass(_Client, httpx.AsyncClient)
    return client_class(httpx)


@cache
def _subclass(ours: type, theirs: type) -> type:
    """httpx and httpx2 each insist on their own classes."""
    return type(theirs.__name__, (ours, theirs), {})


class _Client:
    def __init__(self, httpx: Any) -> None:
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        httpx.AsyncClient.__init__(self, transport=httpx.AsyncBaseTransport(), timeout=timeout)
        self._httpx = httpx
        self._tls = httpx.create_ssl_context()
        self._sessions: dict[object, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}

    async def send(self, request: Any, *, stream: bool = False, **_: Any) -> Any:
        url, limits = URL(str(request.url), encoded=True), request.extensions["timeout"]
        body = await request.aread()
        with _raising_as(self._httpx):
            reply = await (await self._session()).request(
                request.method,
                url,
                data=BytesIO(body) if len(body) > SENT_IN_PIECES_BYTES else body or None,
                headers=[h for h in request.headers.multi_items() if h[0] not in _SET_BY_AIOHTTP],
                timeout=aiohttp.ClientTimeout(
                    sock_connect=limits["connect"], sock_read=limits["read"]
                ),
                proxy=proxy_for(url.origin()),
            )
        response = self._httpx.Response(
            reply.status,
            headers=[h for h in reply.raw_headers if h[0].lower() != b"content-encoding"],
            stream=_subclass(_Body, self._httpx.AsyncByteStream)(self._httpx, reply),
            request=request,
        )
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        if held := self._sessions.get(asyncio.get_running_loop()):
            await held[1].aclose()

    async def _session(self) -> aiohttp.ClientSession:
        """A pool belongs to one event loop, and a module's model may outlive many."""
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            # No limit here: the engine bounds the number of runs.
            pool = aiohttp.TCPConnector(
                limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=self._tls
            )
            session = aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar())
            self._sessions[loop] = session, self._held_open(loop)
            await anext(self._sessions[loop][1])
        return self._sessions[loop][0]

    async def _held_open(self, loop: object) -> AsyncGenerator[None]:
        # A loop closes its unfinished generators as it ends. It has no other hook for that.
        try:
            yield
        finally:
            await self._sessions.pop(loop)[0].close()


class _Body:
    def __init__(self, httpx: Any, reply: aiohttp.ClientResponse) -> None:
        self._httpx = httpx
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks: AsyncIterator[bytes] = self._reply.content.iter_any()
        if self._reply.content_type == "text/event-stream":
            chunks = lane.diverted(chunks)
        try:
            with _raising_as(self._httpx):
                async for chunk in chunks:
                    yield chunk
        finally:
            self._reply.release()  # Groq's SDK would let a stopped answer run on

    async def aclose(self) -> None:
        self._reply.release()


@contextmanager
def _raising_as(httpx: Any) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx.TimeoutException(str(error)) from error
    except aiohttp.ClientError as error:
        raise httpx.NetworkError(str(error)) from error
