"""LangServe's API: `/NAME/invoke`, `/NAME/stream_log` and the rest, for every agent."""

from tailrace.http.protocol import WireProtocol
from tailrace.protocols.langserve.replies import LangServeError
from tailrace.protocols.langserve.routes import ENCODERS, routes

PROTOCOL = WireProtocol(
    routes,
    ENCODERS,
    error_model=LangServeError,
)
