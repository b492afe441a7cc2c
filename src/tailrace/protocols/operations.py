"""What probes and scrapers ask for."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from tailrace.http.auth import principal_of
from tailrace.http.bodies import HEALTHY
from tailrace.http.openapi import replies
from tailrace.http.protocol import WireProtocol
from tailrace.services import Services


def routes(services: Services) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/health", summary="Check that the server is up")
    async def health() -> dict[str, str]:
        """Whether the process answers. It needs no token."""
        return HEALTHY

    @router.get("/ready", summary="Check that the server takes runs")
    async def ready(request: Request) -> dict[str, str]:
        """Whether a new run would be taken: 503 while shutting down, or without the database."""
        await services.server.check_ready(principal_of(request))
        return {"status": "ready"}

    @router.get(
        "/metrics",
        summary="Get metrics for Prometheus",
        response_class=Response,
        responses=replies("The metrics.", "text/plain"),
    )
    async def metrics(request: Request) -> Response:
        """In Prometheus' text format."""
        report = await services.server.metrics(principal_of(request))
        return Response(report, media_type=CONTENT_TYPE_LATEST)

    return router


PROTOCOL = WireProtocol(routes, public_paths=("/health",))
