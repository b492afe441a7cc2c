"""Puts the store, the agents, the engine and the protocols together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI

from tailrace.agents.builtin import BuiltinAgent, Resources
from tailrace.agents.registry import load_agents
from tailrace.config import Settings, load_config
from tailrace.errors import ModelError
from tailrace.http.auth import Auth
from tailrace.http.errors import ErrorResponder
from tailrace.http.gate import guarded
from tailrace.http.protocol import Server
from tailrace.models.pool import Models
from tailrace.runs.engine import Engine
from tailrace.runs.upkeep import Upkeep
from tailrace.store import open_database, presence_for
from tailrace.tools.tavily import Tavily
from tailrace.web.protocols import PROTOCOLS


def create_app(
    settings: Settings | None = None, *, graphs: Mapping[str, object] | None = None
) -> FastAPI:
    """The whole server as an ASGI app. By default its settings come from the environment."""
    settings = settings or Settings()
    config = load_config(settings.config)
    models = Models(settings, config.models)
    database = open_database(settings)
    resources = Resources(settings, config, database, models, Tavily(settings.tavily_base_url))
    presence = presence_for(database)
    engine = Engine(settings, database, load_agents(resources, graphs or {}), presence.worker)
    encoders = {name: make for protocol in PROTOCOLS for name, make in protocol.encoders.items()}
    server = Server(engine, resources, Auth(settings, database), encoders)
    _import_providers(server)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            await asyncio.gather(*(agent.prepare() for agent in engine.agents.by_name.values()))
            async with Upkeep(engine, presence).running():
                yield
        finally:
            await resources.close()

    app = FastAPI(
        title="Tailrace",
        version=version("tailrace"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.server = server
    for protocol in PROTOCOLS:
        app.include_router(protocol.routes(server))
    errors = ErrorResponder({p: b for each in PROTOCOLS for p, b in each.error_bodies.items()})
    errors.install(app)
    public = [path for protocol in PROTOCOLS for path in protocol.public_paths]
    app.add_middleware(guarded, settings, server.auth, errors, public)
    return app


def _import_providers(server: Server) -> None:
    """Now, so that the first run does not wait for an SDK to load."""
    for agent in server.agents.by_name.values():
        if isinstance(agent, BuiltinAgent):
            with suppress(ModelError):
                server.resources.models.provider(agent.model_id().provider)
