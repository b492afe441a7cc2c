"""What every request passes before it reaches a route, so that no route can forget it."""

from collections.abc import Collection

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.config import Settings
from tailrace.errors import TailraceError, TooLarge
from tailrace.http.auth import Auth
from tailrace.http.bodies import route_path
from tailrace.http.errors import ErrorResponder


def guarded(
    app: ASGIApp, settings: Settings, auth: Auth, errors: ErrorResponder, public: Collection[str]
) -> ASGIApp:
    return Gate(app, auth, errors, public, settings.max_body_bytes)


class Gate:
    """`public` paths need no caller. One that ends in `*` covers all that begin with it."""

    def __init__(
        self,
        app: ASGIApp,
        auth: Auth,
        errors: ErrorResponder,
        public: Collection[str],
        max_body_bytes: int,
    ) -> None:
        self._app = app
        self._auth = auth
        self._errors = errors
        self._public = frozenset(public)
        self._public_prefixes = tuple(path[:-1] for path in public if path.endswith("*"))
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = Request(scope), route_path(scope)
        try:
            if path not in self._public and not path.startswith(self._public_prefixes):
                scope["tailrace.caller"] = await self._auth.identify(request)
            self._check_size(int(request.headers.get("content-length", 0)))
        except TailraceError as error:
            return await self._errors.respond(request, error)(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return await self._app(scope, receive_within_limit, send)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise TooLarge(
                f"The request's body is over the limit of {self._max_body_bytes:,} bytes "
                "(TAILRACE_MAX_BODY_BYTES)."
            )
