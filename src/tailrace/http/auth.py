"""Decides who a request is from."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request

from tailrace.config import Settings
from tailrace.errors import Unauthorized
from tailrace.http.caller import Caller
from tailrace.store import Database

_FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Auth:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._admin_token = settings.token.get_secret_value() if settings.token else None
        self.open_locally = is_loopback(settings.host) and not (
            settings.token or settings.require_token
        )

    async def identify(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
        if self._admin_token and scheme.lower() == "bearer":
            if hmac.compare_digest(token.strip().encode(), self._admin_token.encode()):
                return Caller(admin=True, has_token=True)
            raise Unauthorized("The token is not valid.")
        if self.open_locally and _is_local(request):
            return Caller()
        raise Unauthorized(
            "This request needs a token. Set TAILRACE_TOKEN on the server, and send it as "
            "`Authorization: Bearer TOKEN`."
        )


def _is_local(request: Request) -> bool:
    """From this machine, and neither through a proxy nor on behalf of another site's page."""
    headers = request.headers
    if any(name in headers for name in _FORWARDING_HEADERS):
        return False
    urls = [f"//{headers.get('host', '')}", *headers.getlist("origin")]
    with suppress(ValueError):
        hosts = [urlsplit(url).hostname for url in urls]
        return all(map(is_loopback, [*hosts, request.client and request.client.host]))
    return False
