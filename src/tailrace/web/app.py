"""Puts the store, the agents, the engine and the protocols together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from tailrace.agents.agent import Agents
from tailrace.agents.builtin import BuiltinAgent, Resources
from tailrace.agents.graph import GraphAgent
from tailrace.agents.registry import load_agents
from tailrace.config import Settings, load_config
from tailrace.errors import ModelError
from tailrace.http.auth import Auth
from tailrace.http.errors import ErrorResponder
from tailrace.http.gate import guarded
from tailrace.http.openapi import error_replies
from tailrace.http.protocol import Server
from tailrace.models.pool import Models
from tailrace.runs.engine import Engine
from tailrace.runs.upkeep import Upkeep
from tailrace.store import open_database, presence_for
from tailrace.tools.tavily import Tavily
from tailrace.web.lifetime import Lifetime
from tailrace.web.openapi import App
from tailrace.web.protocols import PROTOCOLS, PUBLIC_PATHS


def create_app(
    settings: Settings | None = None, *, graphs: Mapping[str, object] | None = None
) -> FastAPI:
    """The whole server as an ASGI app, to serve or to mount in another.

    By default its settings come from the environment. `graphs` are served by their names: each is
    a graph, a builder, a Runnable, a factory of one, or a `file.py:attr` that names one.
    """
    assemble = partial(_assemble, settings or Settings(), graphs)
    app = assemble()
    lifetime = Lifetime(app, assemble)
    app.router.lifespan_context = lifetime.lifespan
    app.add_middleware(lifetime.middleware)
    return app


def _assemble(settings: Settings, graphs: Mapping[str, object] | None) -> FastAPI:
    config = load_config(settings.config)
    models = Models(settings, config.models)
    database = open_database(settings)
    resources = Resources(settings, config, database, models, Tavily(settings.tavily_base_url))
    presence = presence_for(database)
    engine = Engine(settings, database, load_agents(resources, graphs), presence.worker)
    encoders = {name: make for protocol in PROTOCOLS for name, make in protocol.encoders.items()}
    server = Server(engine, resources, Auth(settings, database), encoders)
    _import_providers(server)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(resources.close)
            await _prepare(engine.agents, stack)
            await stack.enter_async_context(Upkeep(engine, presence).running())
            yield

    app = App(
        title="Tailrace",
        summary="A LangGraph agent behind a streaming API.",
        version=version("tailrace"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.server = server
    for protocol in PROTOCOLS:
        app.include_router(protocol.routes(server), responses=error_replies(protocol.error_model))
    errors = ErrorResponder({p: b for each in PROTOCOLS for p, b in each.error_bodies.items()})
    errors.install(app)
    app.add_middleware(guarded, settings, server.auth, errors, PUBLIC_PATHS)
    return app


async def _prepare(agents: Agents, stack: AsyncExitStack) -> None:
    """Users' graphs come first, since a built-in agent may delegate to one."""
    everyone = agents.by_name.values()
    for agent in everyone:
        if isinstance(agent, GraphAgent):
            stack.push_async_callback(agent.close)
            await agent.prepare()
    await asyncio.gather(*(a.prepare() for a in everyone if not isinstance(a, GraphAgent)))


def _import_providers(server: Server) -> None:
    """Now, so that the first run does not wait for an SDK to load."""
    for agent in server.agents.by_name.values():
        if isinstance(agent, BuiltinAgent):
            with suppress(ModelError):
                server.resources.models.provider(agent.model_id().provider)
