"""Agentman's API: `/v3/agent/stream`, and the models and files that it speaks of."""

from fastapi import APIRouter

from tailrace.http.protocol import WireProtocol
from tailrace.protocols.v3 import files, models, stream
from tailrace.protocols.v3.encoder import NAME, V3Encoder
from tailrace.services import Services


def routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/v3/agent", tags=["v3"])
    for part in stream, models, files:
        part.add_routes(router, services)
    return router


PROTOCOL = WireProtocol(routes, {NAME: V3Encoder})
