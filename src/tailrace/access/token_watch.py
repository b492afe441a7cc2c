"""Tells replies that are under way when their token has been revoked or has expired."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context

from tailrace.db import Database
from tailrace.db.tables import tokens
from tailrace.db.tables.tokens import Token
from tailrace.errors import StorageError, Unauthorized

CHECK_SECONDS = 2
Listener = Callable[[Unauthorized], None]


def refusal_of(token: Token) -> Unauthorized:
    return Unauthorized(
        f"The token is {token.status}. Ask for a new one.", code=f"token_{token.status}"
    )


class TokenWatch:
    """Checks the tokens of all of a process's open replies with one query, while there are any."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._token_ids: dict[Listener, str] = {}
        self._checker: asyncio.Task[None] | None = None

    @contextmanager
    def listening(self, token_id: str, listener: Listener) -> Iterator[None]:
        self._token_ids[listener] = token_id
        if self._checker is None or self._checker.done():
            self._checker = asyncio.create_task(self._keep_checking(), context=Context())
        try:
            yield
        finally:
            self._token_ids.pop(listener, None)

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if not self._token_ids:
                return
            with suppress(StorageError):
                await self._check()

    async def _check(self) -> None:
        lapsed = await self._database.read(tokens.lapsed, {*self._token_ids.values()})
        for listener, token_id in [*self._token_ids.items()] if lapsed else ():
            if token := lapsed.get(token_id):
                del self._token_ids[listener]
                listener(refusal_of(token))
