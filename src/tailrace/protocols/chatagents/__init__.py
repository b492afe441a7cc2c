"""ChatAgents' API: `/stream_agent`, `/api/sessions` and the session files."""

from fastapi import APIRouter

from tailrace.http.protocol import WireProtocol
from tailrace.protocols.chatagents import sessions, stream_agent
from tailrace.protocols.chatagents.encoder import StreamAgentEncoder
from tailrace.services import Services
from tailrace.services.session_format import STREAM_AGENT


def routes(services: Services) -> APIRouter:
    router = APIRouter(tags=["ChatAgents"])
    stream_agent.add_route(router, services)
    sessions.add_routes(router, services)
    return router


PROTOCOL = WireProtocol(routes, {STREAM_AGENT: StreamAgentEncoder})
