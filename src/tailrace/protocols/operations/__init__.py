"""What probes and scrapers ask for."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import select

from tailrace.errors import Forbidden, StorageError, Unavailable
from tailrace.http.bodies import HEALTHY
from tailrace.http.caller import Caller
from tailrace.http.openapi import replies
from tailrace.http.protocol import Protocol, Server
from tailrace.protocols.operations.accounts import Accounts

READY_SECONDS = 2


def routes(server: Server) -> APIRouter:
    router = APIRouter(tags=["Operations"])
    accounts = Accounts()
    server.engine.hooks.append(accounts)

    @router.get("/health", summary="Check that the server is up")
    async def health() -> dict[str, str]:
        """Whether the process answers. It needs no token."""
        return HEALTHY

    @router.get("/ready", summary="Check that the server takes runs")
    async def ready() -> dict[str, str]:
        """Whether a new run would be taken: 503 while shutting down, or without the database."""
        if server.engine.draining:
            raise Unavailable("The server is shutting down.", retry_after=1)
        try:
            async with asyncio.timeout(READY_SECONDS):
                await server.database.read(lambda connection: connection.scalar(select(1)))
        except TimeoutError:
            raise StorageError("The database does not answer.") from None
        return {"status": "ready"}

    @router.get(
        "/metrics",
        summary="Get metrics for Prometheus",
        response_class=Response,
        responses=replies("The metrics.", "text/plain"),
    )
    async def metrics(request: Request) -> Response:
        """In Prometheus' text format."""
        caller = Caller.of(request)
        if caller.has_token and not caller.admin:
            raise Forbidden("The metrics cover every owner, so they need an admin token.")
        return Response(await asyncio.to_thread(accounts.report), media_type=CONTENT_TYPE_LATEST)

    return router


PROTOCOL = Protocol(routes, public_paths=("/health",))
