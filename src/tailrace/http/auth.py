"""Decides who a request is from."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from http import HTTPStatus
from urllib.parse import urlsplit
from uuid import UUID

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import Scope

from tailrace.access.local import LocalAccess, is_loopback
from tailrace.access.principal import LOCAL, USER_OWNER, Principal
from tailrace.access.token_watch import Listener, TokenWatch
from tailrace.errors import Forbidden, Unauthorized
from tailrace.http.bodies import route_path
from tailrace.services import Services

UserId = str | int | UUID
Authenticate = Callable[[Request], UserId | Awaitable[UserId | None] | None]

COOKIE = "tailrace_token"
ALWAYS_NEEDS_TOKEN = "/v3/"
_FORWARDING_HEADERS = (
    *("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via"),
    *("x-envoy-external-address", "x-envoy-expected-rq-timeout-ms"),  # all that a sidecar may add
)


def principal_of(request: Request) -> Principal:
    """Who the gate found the request to be from."""
    principal: Principal = request.scope["tailrace.principal"]
    return principal


def on_token_lapse(scope: Scope, listener: Listener) -> AbstractContextManager[None]:
    """A context in which `listener` is called if the request's token stops being valid."""
    if token_id := scope["tailrace.principal"].token_id:
        watch: TokenWatch = scope["tailrace.token_watch"]
        return watch.listening(token_id, listener)
    return nullcontext()


class Authenticator:
    def __init__(
        self, services: Services, local: LocalAccess, authenticate: Authenticate | None
    ) -> None:
        self._services = services
        self._local = local
        self._authenticate = authenticate

    async def authenticate(self, request: Request) -> Principal:
        tokens = self._services.tokens
        sent = _keys_in(request)
        if token := next(filter(tokens.could_be_token, sent), None):
            return await tokens.authenticate(token)
        if (cookie := request.cookies.get(COOKIE)) and not sent and is_first_party(request):
            # Cookies ignore the port, so this one may be from another server on the host.
            with suppress(Unauthorized):
                return await tokens.authenticate(cookie)
        if self._authenticate:
            return _user(await _ask_host(self._authenticate, request))
        if self._needs_no_token(request):
            return LOCAL
        raise Unauthorized(
            f"{'The token is not valid' if sent else 'This request needs a token'}. Make one with "
            "`tailrace token create`, and send it as `Authorization: Bearer TOKEN`."
        )

    def _needs_no_token(self, request: Request) -> bool:
        if not self._local.is_open or route_path(request.scope).startswith(ALWAYS_NEEDS_TOKEN):
            return False
        return _is_local(request)


async def _ask_host(authenticate: Authenticate, request: Request) -> object:
    """Call the host's function as FastAPI calls a dependency, which may also refuse by raising."""
    try:
        if inspect.iscoroutinefunction(authenticate):
            return await authenticate(request)
        answer = await run_in_threadpool(authenticate, request)
        if inspect.isawaitable(answer):
            return await answer
        return answer
    except HTTPException as error:
        if error.status_code == HTTPStatus.UNAUTHORIZED:
            raise Unauthorized(str(error.detail)) from None
        if error.status_code == HTTPStatus.FORBIDDEN:
            raise Forbidden(str(error.detail)) from None
        raise


def _user(user_id: object) -> Principal:
    if user_id is None or user_id is False or user_id == "":
        raise Unauthorized("This request is from no user who is signed in.")
    # Anything else, such as True or a user object, could give all users one owner.
    if isinstance(user_id, bool) or not isinstance(user_id, str | int | UUID):
        raise TypeError(
            f"`authenticate` must give a user's id or None, not a {type(user_id).__name__}."
        )
    return Principal(owner=f"{USER_OWNER}{user_id}", role="user")


def _keys_in(request: Request) -> list[str]:
    """LangGraph's clients use `x-api-key`, and put a LangSmith key there if they find one."""
    scheme, _, bearer = request.headers.get("authorization", "").strip().partition(" ")
    keys = bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")
    return [key.strip() for key in keys if key.strip()]


def is_first_party(request: Request) -> bool:
    """Whether a request is from one of this server's own pages, or is a visit to one.

    SameSite=Strict is not enough: a page on another port or subdomain is of the same site.
    """
    headers, only_reads = request.headers, request.method in ("GET", "HEAD")
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin" or (only_reads and headers.get("sec-fetch-dest") == "document")
    # Over plain HTTP, browsers send no Sec-Fetch headers.
    if origin := headers.get("origin"):
        return origin.partition("://")[2] == headers.get("x-forwarded-host", headers.get("host"))
    return only_reads


def _is_local(request: Request) -> bool:
    """Whether a request is from this machine, with no proxy and for no other site's page."""
    headers = request.headers
    # A plain `proxy_pass` in nginx adds no header and rewrites `Host`, but speaks HTTP/1.0.
    if request.scope["http_version"] == "1.0":
        return False
    if any(name in headers for name in _FORWARDING_HEADERS):
        return False
    urls = [f"//{headers.get('host', '')}", *headers.getlist("origin")]
    ends = [(request.scope.get(end) or [None])[0] for end in ("client", "server")]
    with suppress(ValueError):
        return all(map(is_loopback, [*ends, *(urlsplit(url).hostname for url in urls)]))
    return False
