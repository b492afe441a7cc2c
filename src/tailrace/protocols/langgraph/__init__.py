"""The LangGraph SDKs' classic API: assistants, threads, and runs with their streams."""

from fastapi import APIRouter

from tailrace.http.protocol import Protocol, Server
from tailrace.protocols.langgraph import assistants, runs, state, threads, unsupported
from tailrace.protocols.langgraph.encoder import NAME, StreamEncoder
from tailrace.runs.state_update import STATE_UPDATE


def routes(server: Server) -> APIRouter:
    router = APIRouter(tags=["LangGraph SDK"])
    # A thread's id may hold a slash, so a path's longer forms must be tried first.
    runs.add_starting_routes(router, server)
    unsupported.add_routes(router)
    runs.add_run_routes(router, server)
    state.add_routes(router, server)
    threads.add_routes(router, server)
    assistants.add_routes(router, server)
    return router


PROTOCOL = Protocol(routes, {NAME: StreamEncoder, STATE_UPDATE: StreamEncoder})
