"""Decides who a request is from."""

import hmac
import math
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request

from tailrace.config import Settings
from tailrace.db import Database
from tailrace.db.tables import tokens
from tailrace.errors import RateLimited, Unauthorized
from tailrace.http.bodies import route_path
from tailrace.http.caller import Caller
from tailrace.http.token_watch import TokenWatch, refusal_of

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


class Auth:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self.token_watch = TokenWatch(database)
        self._admin_token = settings.token.get_secret_value() if settings.token else None
        self.open_locally = is_loopback(settings.host) and not (
            settings.token or settings.require_token
        )

    async def identify(self, request: Request) -> Caller:
        sent = _keys_in(request)
        if token := next(filter(self._could_be_token, sent), None):
            return await self.caller_for_token(token)
        if (cookie := request.cookies.get(COOKIE)) and not sent and is_first_party(request):
            # Cookies ignore the port, so this one may be from another server on the host.
            with suppress(Unauthorized):
                return await self.caller_for_token(cookie)
        if self._needs_no_token(request):
            return Caller()
        raise Unauthorized(
            f"{'The token is not valid' if sent else 'This request needs a token'}. Make one with "
            "`tailrace token create`, and send it as `Authorization: Bearer TOKEN`."
        )

    async def caller_for_token(self, text: str) -> Caller:
        """Asks the database every time, so that a revocation holds at once on every server."""
        text = text.strip()
        if self._is_admin_token(text):
            return Caller(admin=True, has_token=True)
        token = await self._database.read(tokens.find, text)
        if token is None:
            raise Unauthorized(
                "The token is not valid on this server. Make it with the server's own --data or "
                "--database."
            )
        if token.status != "active":
            raise refusal_of(token)
        if limit := token.requests_per_minute:
            await self._spend(token.id, limit)
        return Caller.holding(token)

    async def _spend(self, token_id: str, per_minute: int) -> None:
        # A flood of refused requests only reads, so it does not hold up everyone's writes.
        wait = await self._database.read(tokens.wait_for_request, token_id, per_minute)
        if wait := wait or await self._database.write(tokens.spend_request, token_id, per_minute):
            raise RateLimited(
                f"This token may make {per_minute} requests a minute. "
                f"Try again in {math.ceil(wait)} s.",
                retry_after=wait,
            )

    def _could_be_token(self, key: str) -> bool:
        return key.startswith(tokens.PREFIX) or self._is_admin_token(key)

    def _is_admin_token(self, key: str) -> bool:
        own = self._admin_token
        return own is not None and hmac.compare_digest(key.encode(errors="replace"), own.encode())

    def _needs_no_token(self, request: Request) -> bool:
        is_open = self.open_locally and not route_path(request.scope).startswith(ALWAYS_NEEDS_TOKEN)
        return is_open and _is_local(request)


def _keys_in(request: Request) -> list[str]:
    """LangGraph's clients use `x-api-key`, and put a LangSmith key there if they find one."""
    scheme, _, bearer = request.headers.get("authorization", "").strip().partition(" ")
    keys = bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")
    return [key.strip() for key in keys if key.strip()]


def is_first_party(request: Request) -> bool:
    """From one of this server's own pages, or a visit to one.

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
    """From this machine, and neither through a proxy nor on behalf of another site's page."""
    headers = request.headers
    if any(name in headers for name in _FORWARDING_HEADERS):
        return False
    urls = [f"//{headers.get('host', '')}", *headers.getlist("origin")]
    # Both ends of the connection: mounted in another app, Tailrace does not know what is bound.
    ends = [(request.scope.get(end) or [None])[0] for end in ("client", "server")]
    with suppress(ValueError):
        return all(map(is_loopback, [*ends, *(urlsplit(url).hostname for url in urls)]))
    return False
