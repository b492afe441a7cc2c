"""Which tool calls with side effects have started, and what they returned."""

from collections.abc import Awaitable, Callable

from sqlalchemy import Connection, select

from tailrace.db.database import Database
from tailrace.db.outbox import Outbox
from tailrace.db.prepared import Prepared
from tailrace.db.schema import side_effects
from tailrace.db.statements import insert_or_replace
from tailrace.records import ThreadKey

_PUT = Prepared(insert_or_replace(side_effects))


class Journal:
    """Its commits carry the run's outbox, so the checkpoint that asked for a call is safe first."""

    def __init__(
        self,
        database: Database,
        thread: ThreadKey,
        outbox: Outbox,
        commit: Callable[[], Awaitable[None]],
    ) -> None:
        self._database = database
        self._thread = thread
        self._outbox = outbox
        self._commit = commit

    async def once(self, call: str, effect: Callable[[], Awaitable[bytes]]) -> bytes | None:
        """The effect's result, from now or from before. None if it began and never returned."""
        if earlier := await self._database.read(self._find, call):
            return earlier[0]
        await self._record(call, None)
        result = await effect()
        await self._record(call, result)
        return result

    def _find(self, connection: Connection, call: str) -> list[bytes | None]:
        query = select(side_effects.c.result).filter_by(**self._thread.columns, call=call)
        return list(connection.scalars(query))

    async def _record(self, call: str, result: bytes | None) -> None:
        self._outbox.add(_PUT, self._thread.columns | {"call": call, "result": result})
        await self._commit()
