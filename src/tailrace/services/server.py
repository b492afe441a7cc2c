"""The server itself: whether it is ready, its metrics, and who may open its pages."""

import asyncio

from tailrace.access.policy import Policy
from tailrace.access.principal import Action, Principal
from tailrace.errors import StorageError, Unavailable
from tailrace.runs.engine import Engine
from tailrace.services.metrics import Metrics
from tailrace.services.service import Service

READY_SECONDS = 2


class ServerService(Service):
    def __init__(self, policy: Policy, engine: Engine) -> None:
        super().__init__(policy, engine)
        self._metrics = Metrics()
        engine.hooks.append(self._metrics)

    async def require(self, principal: Principal, action: Action) -> None:
        """Authorize a route that shows something of the server, and nothing that is stored."""
        await self._authorize(principal, "server", action)

    async def check_ready(self, principal: Principal) -> None:
        """Raise unless a new run would be taken."""
        await self._authorize(principal, "server", "read")
        if self._engine.draining:
            raise Unavailable("The server is shutting down.", retry_after=1)
        try:
            async with asyncio.timeout(READY_SECONDS):
                await self._database.ping()
        except TimeoutError:
            raise StorageError("The database does not answer, or its writer is stuck.") from None

    async def metrics(self, principal: Principal) -> bytes:
        await self._authorize(principal, "server", "read_metrics")
        return await asyncio.to_thread(self._metrics.report)
