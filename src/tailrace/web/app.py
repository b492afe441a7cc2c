"""Makes the app: every protocol's routes, behind the gate."""

from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI

from tailrace.config import Settings
from tailrace.http.auth import Authenticate, Authenticator
from tailrace.http.errors import ErrorResponder
from tailrace.http.gate import guarded
from tailrace.http.large_bodies import parse_large_bodies_in_thread
from tailrace.http.openapi import error_replies
from tailrace.web.lifetime import Lifetime
from tailrace.web.openapi import App
from tailrace.web.protocols import PROTOCOLS, PUBLIC_PATHS
from tailrace.web.server import Server


def create_app(
    settings: Settings | None = None,
    *,
    graphs: Mapping[str, object] | None = None,
    authenticate: Authenticate | None = None,
) -> FastAPI:
    """The whole server as an ASGI app, to serve or to mount in another.

    By default its settings come from the environment. `graphs` are served by their names: each is
    a graph, a builder, a Runnable, a factory of one, or a `file.py:attr` that names one.

    A request needs a token, unless `authenticate(request)` gives the id of its user. That
    function may be sync or async, and refuses with None. Each user has data of their own.
    """
    return app_for(Server(settings or Settings(), graphs, owns_socket=False), authenticate)


def app_for(server: Server, authenticate: Authenticate | None = None) -> FastAPI:
    lifetime = Lifetime(server)
    app = App(
        title="Tailrace",
        summary="A LangGraph agent behind a streaming API.",
        version=version("tailrace"),
        lifespan=lifetime.lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.server = server
    for protocol in PROTOCOLS:
        router = protocol.routes(server.services)
        parse_large_bodies_in_thread(router)
        app.include_router(router, responses=error_replies(protocol.error_model))
    bodies = {path: body for each in PROTOCOLS for path, body in each.error_bodies.items()}
    errors = ErrorResponder(bodies)
    errors.install(app)
    authenticator = Authenticator(server.services, server.local_access, authenticate)
    app.add_middleware(guarded, server.services, authenticator, errors, PUBLIC_PATHS)
    app.add_middleware(lifetime.middleware)
    return app
