"""`/health`, for ChatAgents' UI and for whatever restarts a dead process."""

from fastapi import APIRouter

from tailrace.http.protocol import Protocol, Server


def routes(server: Server) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"message": "Tailrace is running.", "status": "healthy"}

    return router


PROTOCOL = Protocol(routes, public_paths=("/health",))
