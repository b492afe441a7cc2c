"""What every request passes before it reaches a route, so that no route can forget it."""

from collections.abc import Collection
from urllib.parse import urlencode

from fastapi import Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import RedirectResponse
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from tailrace.errors import TailraceError, Unauthorized
from tailrace.http.auth import Authenticator
from tailrace.http.bodies import route_path
from tailrace.http.body_limits import Budget, LimitedBody
from tailrace.http.errors import ErrorResponder
from tailrace.pacing import Turnstile
from tailrace.services import Services

REQUESTS_AT_ONCE = 20
CONSOLE = "/console"
SIGN_IN = f"{CONSOLE}/sign-in"
EXPOSED_HEADERS = ("X-Run-Id", "Location", "Content-Location", "Retry-After", "Content-Disposition")


def guarded(
    app: ASGIApp,
    services: Services,
    authenticator: Authenticator,
    errors: ErrorResponder,
    public: Collection[str],
) -> ASGIApp:
    settings = services.settings
    gate = Gate(app, services, authenticator, errors, public)
    if not settings.cors_origins:
        return gate
    # Outside the gate: a preflight has no token, and a page must be able to read a 401.
    return CORSMiddleware(
        gate,
        allow_origins=[origin.rstrip("/").lower() for origin in settings.cors_origins],
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=EXPOSED_HEADERS,
    )


class Gate:
    """`public` paths need no principal. One that ends in `*` covers all that begin with it."""

    def __init__(
        self,
        app: ASGIApp,
        services: Services,
        authenticator: Authenticator,
        errors: ErrorResponder,
        public: Collection[str],
    ) -> None:
        self._app = app
        self._services = services
        self._authenticator = authenticator
        self._errors = errors
        self._public = frozenset(public)
        self._public_prefixes = tuple(path[:-1] for path in public if path.endswith("*"))
        self._budget = Budget(services.settings)
        self._turnstile = Turnstile(REQUESTS_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":  # nothing below would authenticate it
            return await WebSocketClose(WS_1008_POLICY_VIOLATION)(scope, receive, send)
        scope["tailrace.token_watch"] = self._services.tokens.watch
        await self._turnstile.enter()
        request, path = Request(scope), route_path(scope)
        media_type = request.headers.get("content-type", "").partition(";")[0]
        body = LimitedBody(receive, self._budget, is_json="json" in media_type.lower())
        try:
            if path not in self._public and not path.startswith(self._public_prefixes):
                scope["tailrace.principal"] = await self._authenticator.authenticate(request)
            body.check_size(int(request.headers.get("content-length", 0)))
        except Unauthorized as error:
            return await self._ask_for_token(request, error)(scope, receive, send)
        except TailraceError as error:
            return await self._errors.respond(request, error)(scope, receive, send)
        scope["tailrace.send"], scope["tailrace.body"] = send, body
        try:
            return await self._app(scope, body.receive, send)
        finally:
            # They are cycles, which would keep the request until a collection.
            del scope["tailrace.send"], scope["tailrace.body"]
            body.release()

    def _ask_for_token(self, request: Request, error: Unauthorized) -> Response:
        path = route_path(request.scope)
        is_page = path in ("/docs", CONSOLE) or path.startswith(f"{CONSOLE}/")
        if is_page and request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            back = urlencode({"next": f"{path}?{query}" if query else path})
            return RedirectResponse(f"{request.scope.get('root_path', '')}{SIGN_IN}?{back}", 303)
        response = self._errors.respond(request, error)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
