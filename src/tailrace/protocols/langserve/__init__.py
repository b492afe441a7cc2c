"""LangServe's API: `/NAME/invoke`, `/NAME/stream_log` and the rest, for every agent."""

from tailrace.http.protocol import Protocol
from tailrace.protocols.langserve import calls
from tailrace.protocols.langserve.replies import LangServeError
from tailrace.protocols.langserve.routes import routes
from tailrace.protocols.langserve.stream import StreamEncoder
from tailrace.protocols.langserve.stream_events import StreamEventsEncoder
from tailrace.protocols.langserve.stream_log import StreamLogEncoder

PROTOCOL = Protocol(
    routes,
    {
        calls.INVOKE.protocol: StreamEncoder,
        calls.STREAM.protocol: StreamEncoder,
        calls.STREAM_LOG.protocol: StreamLogEncoder,
        calls.STREAM_EVENTS.protocol: StreamEventsEncoder,
    },
    error_model=LangServeError,
)
