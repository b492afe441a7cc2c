"""Instruments httpx and httpx2, through which the providers' SDKs send their requests."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from functools import partial, wraps
from types import FunctionType, ModuleType
from typing import Any

import httpx
import httpx2

from tailrace import internals
from tailrace.models.lane import dialects, pool
from tailrace.models.lane.calls import MarkedCall, current_call, current_run
from tailrace.models.lane.stream import StreamFilter

# What tracers and test doubles wrap, below a client's `send`. The pool would go around them.
_BELOW_SEND = {
    "httpx": ("HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request"),
    "httpcore": ("ConnectionPool.handle_request", "AsyncConnectionPool.handle_async_request"),
}
_BELOW_SEND |= {f"{package}2": methods for package, methods in _BELOW_SEND.items()}
# A tracer that wraps one of these reads frames that LangChain does not.
_READS_RESPONSES = {
    "openai": ("OpenAI.request", "AsyncOpenAI.request"),
    "openai.resources.responses": ("Responses.create", "AsyncResponses.create"),
}
_GUARDS_REDIRECTS = "openai.lib.azure"  # its hook is for redirects, and the pool follows none


def instrument() -> None:
    for library in httpx, httpx2:
        _instrument_sync_client(library)
        _instrument_async_client(library)
        _share_tls_context(library, library.HTTPTransport)
        _share_tls_context(library, library.AsyncHTTPTransport)


def _instrument_sync_client(library: ModuleType) -> None:
    send = library.Client.send
    is_unwrapped = _is_defined_in(library, send)

    @wraps(send)
    def send_on_the_lane(client: Any, request: Any, **options: Any) -> Any:
        call = _call_that_sent(request)
        if call is None:
            return send(client, request, **options)
        call.chunk_timeout = None  # LangChain applies it only to async calls
        call.pooled = is_unwrapped and _may_use_pool(call, client, request, options)
        if call.pooled:
            response = pool.send_sync(library, request, partial(_filter_for, call, request))
            if not response.is_redirect:
                if not options["stream"]:
                    response.read()
                return response
            call.pooled = False
            response.close()  # the client has its own rules for following it
        response = send(client, request, **options)
        if not response.is_closed and (stream_filter := _filter_for(call, request, response)):
            response.iter_bytes = partial(_read_sync, response, stream_filter)
        return response

    library.Client.send = send_on_the_lane


def _instrument_async_client(library: ModuleType) -> None:
    send = library.AsyncClient.send
    is_unwrapped = _is_defined_in(library, send)

    @wraps(send)
    async def send_on_the_lane(client: Any, request: Any, **options: Any) -> Any:
        call = _call_that_sent(request)
        if call is None:
            return await send(client, request, **options)
        call.pooled = is_unwrapped and _may_use_pool(call, client, request, options)
        if call.pooled:
            response = await pool.send(library, request, partial(_filter_for, call, request))
            if not response.is_redirect:
                if not options["stream"]:
                    await response.aread()
                return response
            call.pooled = False
            await response.aclose()
        response = await send(client, request, **options)
        if not response.is_closed and (stream_filter := _filter_for(call, request, response)):
            response.aiter_bytes = partial(_read, response, stream_filter)
        return response

    library.AsyncClient.send = send_on_the_lane


def _share_tls_context(library: ModuleType, transport_class: Any) -> None:
    """Load the certificates once for all the default clients that are made in runs.

    Many graphs make a model in each call. Loading them takes 25 ms, and stalls every stream.
    """
    init = transport_class.__init__

    @wraps(init)
    def init_with_shared_context(transport: Any, *args: Any, **options: Any) -> None:
        if current_run.get() and not args and _has_default_tls(options):
            options["verify"] = pool.tls_context(library)
        init(transport, *args, **options)

    transport_class.__init__ = init_with_shared_context


def _has_default_tls(options: dict[str, Any]) -> bool:
    if options.get("cert") or options.get("http2"):  # either one changes the context
        return False
    return options.get("verify", True) is True and options.get("trust_env", True) is True


def _call_that_sent(request: Any) -> MarkedCall | None:
    """The marked call that this is the request of. It may make others, as for a token."""
    call = current_call.get()
    if call and call.awaits_stream and dialects.of_path(request.url.path):
        return call
    return None


def _may_use_pool(call: MarkedCall, client: Any, request: Any, options: dict[str, Any]) -> bool:
    """Whether nobody has configured or wrapped the way out that this request would take."""
    is_default = internals.is_default_http_client(client) or isinstance(client, pool.AnyLoopClient)
    if not is_default or call.has_connection_settings or client.auth or [*options] != ["stream"]:
        return False
    for hook in *client.event_hooks["request"], *client.event_hooks["response"]:
        if getattr(hook, "__module__", None) != _GUARDS_REDIRECTS:
            return False
    return pool.can_reach(request) and not _is_wrapped(_BELOW_SEND)


def _filter_for(call: MarkedCall, request: Any, response: Any) -> StreamFilter | None:
    """The filter for a reply, if that is a stream. The call then counts as streamed."""
    dialect = dialects.of_path(request.url.path)
    is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
    if not (dialect and call.listener and is_stream and response.is_success):
        return None
    if dialect is dialects.responses and call.pooled and not _is_wrapped(_READS_RESPONSES):
        dialect = dialects.trimmed_responses
    if dialect is dialects.chat_completions:
        dialect = call.reading.dialect()
    call.lane = "no_plain_deltas"
    return StreamFilter(dialect, call.listener, call.chunk_timeout)


def _read_sync(response: Any, stream_filter: StreamFilter) -> Iterator[bytes]:
    del response.iter_bytes
    with closing(response):
        yield from stream_filter.sync(response.iter_bytes())


def _read(response: Any, stream_filter: StreamFilter) -> AsyncIterator[bytes]:
    del response.aiter_bytes
    return stream_filter.stream(response.aiter_bytes())


def _is_wrapped(methods_by_module: dict[str, tuple[str, str]]) -> bool:
    """Whether another library has replaced one of these methods."""
    for module_name, methods in methods_by_module.items():
        module = sys.modules.get(module_name)
        if module is None:
            continue
        for method in methods:
            class_name, _, name = method.partition(".")
            if not _is_defined_in(module, getattr(getattr(module, class_name), name)):
                return True
    return False


def _is_defined_in(package: ModuleType, function: Callable[..., Any]) -> bool:
    # A wrapper takes the name and the module of what it wraps, but it cannot take its globals.
    if type(function) is not FunctionType:
        return False
    home: str = function.__globals__["__name__"]
    return home.partition(".")[0] == package.__name__.partition(".")[0]
