"""Turns a token into its principal, and holds it to its rate limit."""

import hmac
import math

from tailrace.access.principal import Principal
from tailrace.access.token_watch import TokenWatch, refusal_of
from tailrace.config import Settings
from tailrace.db import Database
from tailrace.db.tables import tokens
from tailrace.errors import RateLimited, Unauthorized
from tailrace.records import DEFAULT_OWNER


class TokenAuthenticator:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.watch = TokenWatch(database)
        self._database = database
        self._admin_token = settings.token.get_secret_value() if settings.token else None

    def could_be_token(self, key: str) -> bool:
        return key.startswith(tokens.PREFIX) or self._is_admin_token(key)

    async def authenticate(self, text: str) -> Principal:
        """Look the token up every time, so that a revocation holds at once on every server."""
        text = text.strip()
        if self._is_admin_token(text):
            return Principal(owner=DEFAULT_OWNER, role="admin")
        token = await self._database.read(tokens.find, text)
        if token is None:
            raise Unauthorized(
                "The token is not valid on this server. Make it with the server's own --data or "
                "--database."
            )
        if token.status != "active":
            raise refusal_of(token)
        if limit := token.rate_limit:
            await self._spend(token.id, limit)
        return Principal(
            owner=token.owner,
            role=token.kind,
            agents=tuple(token.agents) or None,
            allowed=tuple(token.allowed),
            token_id=token.id,
        )

    async def _spend(self, token_id: str, per_minute: int) -> None:
        # A flood of refused requests only reads, so it does not hold up everyone's writes.
        wait = await self._database.read(tokens.wait_for_request, token_id, per_minute)
        if not wait:
            wait = await self._database.write(tokens.spend_request, token_id, per_minute)
        if wait:
            raise RateLimited(
                f"This token may make {per_minute} requests a minute. "
                f"Try again in {math.ceil(wait)} s.",
                retry_after=wait,
            )

    def _is_admin_token(self, key: str) -> bool:
        own = self._admin_token
        return own is not None and hmac.compare_digest(key.encode(errors="replace"), own.encode())
