"""One connection pool, on aiohttp, for the model calls whose HTTP client is a default one.

httpx takes twice as long for each token, and a model that is made for one call would make a
connection for it too. Requests, responses and errors are still those of `library`, which is httpx
or httpx2. The pool keeps no cookies, since all callers would share them.
"""

import asyncio
import atexit
import concurrent.futures
import os
import socket
import ssl
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from io import BytesIO
from types import ModuleType
from typing import Any, TypeVar

import aiohttp
import httpx
import httpx2
from yarl import URL

from tailrace.models.lane.stream import StreamFilter
from tailrace.proxies import proxy_for

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

KEEP_ALIVE_SECONDS = 30
PROBE_SECONDS = 60  # of silence, after which TCP asks whether the other end is still there
SENT_IN_PIECES_BYTES = 2**20  # aiohttp would copy all of a larger body at once
_SET_BY_AIOHTTP = {"connection", "content-length", "accept-encoding"}
_ERRORS: list[tuple[type[Exception], str]] = [
    (aiohttp.ConnectionTimeoutError, "ConnectTimeout"),
    (TimeoutError, "ReadTimeout"),
    (aiohttp.ClientHttpProxyError, "ProxyError"),
    (aiohttp.ClientConnectorError, "ConnectError"),
    (aiohttp.ClientOSError, "ReadError"),
    (aiohttp.ClientError, "RemoteProtocolError"),
]

T = TypeVar("T")
FilterFor = Callable[[Any], StreamFilter | None]  # it is given the response
# A session belongs to one event loop, and a node may run a loop of its own.
_sessions: dict[object, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}
_offers: dict[aiohttp.StreamReader, Callable[[bytes], bool]] = {}
_starting = threading.Lock()


def can_reach(request: Any) -> bool:
    """Whether the request needs no proxy, or a kind that aiohttp speaks."""
    _, proxy = _route(request)
    return proxy is None or proxy.startswith("http://")


def tls_context(library: ModuleType) -> ssl.SSLContext:
    """The context that a default client of `library` would make."""
    return _tls_context(library, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


async def send(library: ModuleType, request: Any, filter_for: FilterFor) -> Any:
    """Send a request, and return the response with its body still to be read."""
    url, proxy = _route(request)
    limits = request.extensions["timeout"]
    content = await request.aread()
    headers = [pair for pair in request.headers.multi_items() if pair[0] not in _SET_BY_AIOHTTP]
    session = await _session()
    with _raising_errors_of(library, request):
        async with asyncio.timeout(_time_for_headers(limits)):
            reply = await session.request(
                request.method,
                url,
                data=BytesIO(content) if len(content) > SENT_IN_PIECES_BYTES else content,
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    sock_connect=limits["connect"], sock_read=limits["read"]
                ),
                proxy=proxy,
                ssl=tls_context(library),
            )
    body = _body_class(library)(library, request, reply)
    decoded = [pair for pair in reply.raw_headers if pair[0].lower() != b"content-encoding"]
    response = library.Response(reply.status, headers=decoded, stream=body, request=request)
    body.stream_filter = filter_for(response)
    return response


def send_sync(library: ModuleType, request: Any, filter_for: FilterFor) -> Any:
    """Do the same from a thread that can wait."""
    return _wait_for(send(library, request, filter_for))


class AnyLoopClient:
    """Marks an async client that sends through the pool, and so works on any event loop."""


class Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Makes any client of httpx or httpx2 send through the pool."""

    def handle_request(self, request: Any) -> Any:
        return _wait_for(self.handle_async_request(request))

    async def handle_async_request(self, request: Any) -> Any:
        library = httpx2 if isinstance(request, httpx2.Request) else httpx
        return await send(library, request, lambda _: None)


@cache
def any_loop_client(library: ModuleType) -> Any:
    """The client for a model that may outlive its event loop, as one of httpx's may not."""
    client = type("Client", (AnyLoopClient, library.AsyncClient), {})
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return client(transport=Transport(), follow_redirects=True, cookies=no_cookies)


def on_the_pool(client: httpx.AsyncClient) -> httpx.AsyncClient:
    """Copy an SDK's client, so that it works on any event loop."""
    return httpx.AsyncClient(
        base_url=client.base_url,
        headers=client.headers,
        timeout=client.timeout,
        follow_redirects=client.follow_redirects,
        transport=Transport(),
    )


class _Body:
    """A response's body, for async and sync readers."""

    def __init__(self, library: ModuleType, request: Any, reply: aiohttp.ClientResponse) -> None:
        self.stream_filter: StreamFilter | None = None
        self._library = library
        self._request = request
        self._reply = reply

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        reply = self._reply
        if reply.connection and reply.connection.protocol:
            # Anthropic's SDK sets another limit for the body, once it has the headers.
            reply.connection.protocol.read_timeout = self._request.extensions["timeout"]["read"]
        chunks: AsyncIterator[bytes] = reply.content.iter_any()
        try:
            with _raising_errors_of(self._library, self._request):
                if self.stream_filter is None:
                    async for chunk in chunks:
                        yield chunk
                    return
                with _Tapped.offering(reply.content, self.stream_filter.offer):
                    async with aclosing(self.stream_filter.stream(chunks)) as frames:
                        async for chunk in frames:
                            yield chunk
        finally:
            reply.release()  # Groq's SDK would let a stopped answer run on

    async def aclose(self) -> None:
        self._reply.release()

    def __iter__(self) -> Iterator[bytes]:
        chunks = self.__aiter__()

        async def read() -> bytes | None:
            return await anext(chunks, None)

        try:
            while (chunk := _wait_for(read())) is not None:
                yield chunk
        finally:
            asyncio.run_coroutine_threadsafe(chunks.aclose(), _background_loop())

    def close(self) -> None:
        _background_loop().call_soon_threadsafe(self._reply.release)


class _Tapped(aiohttp.StreamReader):
    """A body that offers each chunk to a function before it buffers it, and wakes its reader.

    aiohttp makes its readers itself, so one is given this class afterwards. It can have no fields.
    """

    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        if _offers[self](data):
            return False
        return super().feed_data(data)

    @staticmethod
    @contextmanager
    def offering(reader: aiohttp.StreamReader, offer: Callable[[bytes], bool]) -> Iterator[None]:
        if reader.is_eof():
            yield
            return
        _offers[reader], reader.__class__ = offer, _Tapped
        try:
            yield
        finally:
            reader.__class__ = aiohttp.StreamReader
            del _offers[reader]


@cache
def _body_class(library: ModuleType) -> type[_Body]:
    """httpx and httpx2 each insist on their own base classes."""
    return type("Body", (_Body, library.SyncByteStream, library.AsyncByteStream), {})


@cache
def _tls_context(library: ModuleType, *_variables: str | None) -> ssl.SSLContext:
    context: ssl.SSLContext = library.create_ssl_context()
    return context


def _route(request: Any) -> tuple[URL, str | None]:
    url = URL(str(request.url), encoded=True)
    return url, proxy_for(url.origin())


def _time_for_headers(limits: dict[str, float | None]) -> float | None:
    """A bound for writing the request, which aiohttp has no limit of its own for."""
    if limits["write"] is None or limits["read"] is None:
        return None
    return (limits["connect"] or 0) + limits["write"] + limits["read"]


@contextmanager
def _raising_errors_of(library: ModuleType, request: Any) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        name = next(name for kind, name in _ERRORS if isinstance(error, kind))
        raise getattr(library, name)(str(error), request=request) from error


async def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        connector = aiohttp.TCPConnector(
            limit=0,  # the engine bounds the number of runs
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            socket_factory=_probing_socket,
        )
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        _sessions[loop] = session, _close_with(loop)
        await anext(_sessions[loop][1])
    return _sessions[loop][0]


async def _close_session() -> None:
    if held := _sessions.get(asyncio.get_running_loop()):
        await held[1].aclose()


async def _close_with(loop: object) -> AsyncGenerator[None]:
    # A loop closes its unfinished generators as it ends. It has no other hook for that.
    try:
        yield
    finally:
        await _sessions.pop(loop)[0].close()


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket with TCP keep-alive, as the SDKs' own have. A NAT may drop a silent connection."""
    family, kind, protocol, *_ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    if hasattr(socket, "TCP_KEEPIDLE"):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
    return made


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run_coroutine_threadsafe(work, _background_loop()).result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None  # a node's `except Exception` lets only this pass


def _background_loop() -> asyncio.AbstractEventLoop:
    """The loop that sync calls are sent on.

    It is not the server's, because an async node may block that one while it waits for them.
    """
    with _starting:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = new_event_loop()
    threading.Thread(target=loop.run_forever, name="tailrace-lane", daemon=True).start()
    atexit.register(lambda: _wait_for(_close_session()))
    return loop
