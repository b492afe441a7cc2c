"""Puts the store, the agents, the engine and the protocols together."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from tailrace.agents.builtin.agent import Resources
from tailrace.agents.registry import load_agents, prepare_graphs
from tailrace.config import Settings, load_config
from tailrace.db import presence_for
from tailrace.http.auth import Auth
from tailrace.http.errors import ErrorResponder
from tailrace.http.gate import guarded
from tailrace.http.large_bodies import read_large_bodies_aside
from tailrace.http.openapi import error_replies
from tailrace.http.protocol import Server
from tailrace.models import lane
from tailrace.models.prices import load_prices
from tailrace.runs.engine import Engine
from tailrace.runs.maintenance import Maintenance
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
    if settings.fast_lane:
        lane.install()
    resources = Resources.open(settings, load_config(settings.config))
    database = resources.database
    presence = presence_for(database)
    engine = Engine(settings, database, load_agents(resources, graphs), presence.worker)
    encoders = {name: make for protocol in PROTOCOLS for name, make in protocol.encoders.items()}
    server = Server(engine, resources, Auth(settings, database), encoders)
    _import_providers(server)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(resources.close)
            await prepare_graphs(engine.agents, resources)
            await asyncio.gather(*(agent.prepare() for agent in engine.agents.by_name.values()))
            await stack.enter_async_context(Maintenance(engine, presence).running())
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
        read_large_bodies_aside(router := protocol.routes(server))
        app.include_router(router, responses=error_replies(protocol.error_model))
    errors = ErrorResponder({p: b for each in PROTOCOLS for p, b in each.error_bodies.items()})
    errors.install(app)
    app.add_middleware(guarded, settings, server.auth, errors, PUBLIC_PATHS)
    return app


def _import_providers(server: Server) -> None:
    """Now, so that the first run does not wait for an SDK or the prices to load."""
    load_prices()
    for agent in server.agents.by_name.values():
        agent.import_libraries()
