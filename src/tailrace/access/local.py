"""Decides whether callers on the server's own machine need a token."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

from tailrace.config import Settings
from tailrace.db import Database
from tailrace.db.tables import tokens
from tailrace.errors import StorageError

CHECK_SECONDS = 0.5
logger = logging.getLogger(__name__)


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class LocalAccess:
    """Open from the start until the first token is made, by whichever process.

    A background task looks for that token, so that no request has to.
    """

    def __init__(self, settings: Settings, *, owns_socket: bool) -> None:
        """Without its own socket, the server cannot know who reaches it, and is never open."""
        is_private = owns_socket and is_loopback(settings.host)
        self.is_open = is_private and not (settings.token or settings.require_token)
        self._closes = settings.require_token is None

    @asynccontextmanager
    async def watching(self, database: Database) -> AsyncIterator[None]:
        if self.is_open and self._closes:
            self.is_open = not await database.read(tokens.any_issued)
        watcher = asyncio.create_task(self._close_at_first_token(database))
        try:
            yield
        finally:
            watcher.cancel()
            await asyncio.wait([watcher])

    async def _close_at_first_token(self, database: Database) -> None:
        while self.is_open and self._closes:
            await asyncio.sleep(CHECK_SECONDS)
            with suppress(StorageError):
                if await database.read(tokens.any_issued):
                    self.is_open = False
                    logger.info("A token has been made, so local callers now need one too.")
