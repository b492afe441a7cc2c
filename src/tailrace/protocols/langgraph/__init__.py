"""The LangGraph SDKs' classic API: assistants, threads, and runs with their streams."""

from fastapi import APIRouter

from tailrace.http.protocol import WireProtocol
from tailrace.protocols.langgraph import assistants, runs, state, threads, unsupported
from tailrace.protocols.langgraph.encoder import NAME, StreamEncoder
from tailrace.runs.state_update import STATE_UPDATE
from tailrace.services import Services


def routes(services: Services) -> APIRouter:
    router = APIRouter(tags=["LangGraph SDK"])
    # A thread's id may hold a slash, so a path's longer forms must be tried first.
    runs.add_starting_routes(router, services)
    unsupported.add_routes(router)
    runs.add_run_routes(router, services)
    state.add_routes(router, services)
    threads.add_routes(router, services)
    assistants.add_routes(router, services)
    return router


PROTOCOL = WireProtocol(routes, {NAME: StreamEncoder, STATE_UPDATE: StreamEncoder})
