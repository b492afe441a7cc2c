"""Decides who a request is from."""

from contextlib import AbstractContextManager, nullcontext, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request
from starlette.types import Scope

from tailrace.access.principal import LOCAL, Principal
from tailrace.access.token_watch import Listener, TokenWatch
from tailrace.config import Settings
from tailrace.errors import Unauthorized
from tailrace.http.bodies import route_path
from tailrace.services import Services

COOKIE = "tailrace_token"
ALWAYS_NEEDS_TOKEN = "/v3/"
_FORWARDING_HEADERS = (
    *("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via"),
    *("x-envoy-external-address", "x-envoy-expected-rq-timeout-ms"),  # all that a sidecar may add
)


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def is_open_locally(settings: Settings) -> bool:
    """Whether a caller on this machine needs no token."""
    return is_loopback(settings.host) and not (settings.token or settings.require_token)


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
    def __init__(self, services: Services) -> None:
        self._services = services
        self._open_locally = is_open_locally(services.settings)

    async def authenticate(self, request: Request) -> Principal:
        tokens = self._services.tokens
        sent = _keys_in(request)
        if token := next(filter(tokens.could_be_token, sent), None):
            return await tokens.authenticate(token)
        if (cookie := request.cookies.get(COOKIE)) and not sent and is_first_party(request):
            # Cookies ignore the port, so this one may be from another server on the host.
            with suppress(Unauthorized):
                return await tokens.authenticate(cookie)
        if self._needs_no_token(request):
            return LOCAL
        raise Unauthorized(
            f"{'The token is not valid' if sent else 'This request needs a token'}. Make one with "
            "`tailrace token create`, and send it as `Authorization: Bearer TOKEN`."
        )

    def _needs_no_token(self, request: Request) -> bool:
        is_open = self._open_locally and not route_path(request.scope).startswith(
            ALWAYS_NEEDS_TOKEN
        )
        return is_open and _is_local(request)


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
    if any(name in headers for name in _FORWARDING_HEADERS):
        return False
    urls = [f"//{headers.get('host', '')}", *headers.getlist("origin")]
    # Both ends of the connection: mounted in another app, Tailrace does not know what is bound.
    ends = [(request.scope.get(end) or [None])[0] for end in ("client", "server")]
    with suppress(ValueError):
        return all(map(is_loopback, [*ends, *(urlsplit(url).hostname for url in urls)]))
    return False
