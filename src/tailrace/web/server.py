"""Puts the database, the agents and the engine behind the services."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from tailrace.access.local import LocalAccess
from tailrace.access.policy import Policy
from tailrace.agents.builtin.agent import Resources
from tailrace.agents.registry import load_agents, prepare_graphs
from tailrace.config import Settings
from tailrace.config.loading import load_config
from tailrace.models import lane
from tailrace.models.prices import load_prices
from tailrace.runs.engine import Engine
from tailrace.runs.maintenance import Maintenance
from tailrace.services import Services


class Server:
    """Owns the pools, which belong to one event loop and are closed when the server stops.

    So a second start, as by a second `TestClient`, opens them anew behind the same `services`.
    """

    def __init__(
        self, settings: Settings, graphs: Mapping[str, object] | None = None, *, owns_socket: bool
    ) -> None:
        self.settings = settings
        self.local_access = LocalAccess(settings, owns_socket=owns_socket)
        self.services = Services(settings, Policy())
        self._graphs = graphs
        self._has_started = False
        if settings.fast_lane:
            lane.install()
        self._open()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._has_started:
            await asyncio.to_thread(self._open)
        self._has_started = True
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.resources.close)
            await prepare_graphs(self.agents, self.resources)
            await asyncio.gather(*(agent.prepare() for agent in self.agents.by_name.values()))
            await stack.enter_async_context(self.local_access.watching(self.database))
            await stack.enter_async_context(self._maintenance.running())
            yield

    def _open(self) -> None:
        self.resources = Resources.open(self.settings, load_config(self.settings.config))
        self.database = self.resources.database
        self.agents = load_agents(self.resources, self._graphs)
        workers = self.database.backend.workers()
        self.engine = Engine(self.settings, self.database, self.agents, workers.worker)
        self._maintenance = Maintenance(self.engine, workers)
        self.services.connect(self.engine, self.resources)
        # Now, so that the first run does not wait for an SDK or the prices to load.
        load_prices()
        for agent in self.agents.by_name.values():
            agent.import_libraries()
