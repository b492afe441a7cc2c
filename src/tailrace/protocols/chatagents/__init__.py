"""ChatAgents' API: `/stream_agent`, `/api/sessions` and the session files."""

from fastapi import APIRouter

from tailrace.http.protocol import Protocol, Server
from tailrace.protocols.chatagents import sessions, stream_agent
from tailrace.protocols.chatagents.encoder import NAME, StreamAgentEncoder
from tailrace.protocols.chatagents.mirror import Mirror


def routes(server: Server) -> APIRouter:
    wanted = server.settings.mirror_sessions
    mirror = None
    if wanted or (wanted is None and not server.database.backend.shared):
        mirror = Mirror(server.database, server.settings.data / "sessions")
        mirror.import_once()
        server.engine.hooks.append(mirror)
    router = APIRouter(tags=["ChatAgents"])
    stream_agent.add_route(router, server)
    sessions.add_routes(router, server, mirror)
    return router


PROTOCOL = Protocol(routes, {NAME: StreamAgentEncoder})
