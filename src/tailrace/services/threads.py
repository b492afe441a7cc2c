"""Creates, finds, changes and deletes threads, and reads their transcripts and state."""

from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from sqlalchemy import Connection

from tailrace.access.principal import Action, Principal
from tailrace.db.tables import runs, threads, turns, usage
from tailrace.errors import NotFound, no_such_thread
from tailrace.jsontext import Json
from tailrace.records import Filter, Run, Status, Thread, ThreadKey, ThreadQuery, Turn
from tailrace.runs.request import check_metadata
from tailrace.runs.state_update import Supersteps, update_state
from tailrace.services.service import Service, check_agent, check_thread, thread_key
from tailrace.services.shared_tokens import check_unguessable
from tailrace.threads.state import ThreadState

THREADS_PER_READ = 50  # so that a search of their text does not keep a connection for long


class ThreadHistory(NamedTuple):
    """What a decoder compares a resent conversation with. It is never shown to the caller."""

    turns: list[Turn]
    last_run: Run | None
    own_turns: set[int]  # the numbers of those that came through the protocol, if one was named


class ThreadService(Service):
    async def create(
        self, principal: Principal, thread_id: str, agent: str | None, metadata: Json
    ) -> Thread | None:
        """Return the new thread, or None if the id is taken."""
        within = await self._authorize(
            principal, "threads", "create", thread_id=thread_id, metadata=metadata
        )
        check_agent(within, agent)
        key = thread_key(principal, thread_id)
        if principal.is_shared and await self._database.read(threads.find, key) is None:
            check_unguessable("a new conversation's id", thread_id)
        thread = Thread(**key.columns, agent=agent, metadata=metadata | within.metadata)
        return thread if await self._database.write(threads.create, thread) else None

    async def get(self, principal: Principal, thread_id: str, action: Action = "read") -> Thread:
        """Find a thread in order to do `action` with it."""
        within = await self._authorize(principal, "threads", action, thread_id=thread_id)
        thread = await self._database.read(threads.get, thread_key(principal, thread_id))
        return check_thread(within, thread)

    async def exists(self, principal: Principal, thread_id: str) -> bool:
        try:
            await self.get(principal, thread_id)
        except NotFound:
            return False
        return True

    async def require(self, principal: Principal, action: Action) -> None:
        """Refuse a request now, if one of its later steps would be refused."""
        await self._authorize(principal, "threads", action)

    async def search(
        self, principal: Principal, query: ThreadQuery, limit: int, offset: int = 0
    ) -> list[tuple[Thread, Status]]:
        within = await self._authorize(principal, "threads", "search", metadata=query.metadata)
        return await self._database.read(threads.search, within, query, limit, offset)

    async def count(self, principal: Principal, query: ThreadQuery) -> int:
        within = await self._authorize(principal, "threads", "search", metadata=query.metadata)
        return await self._database.read(threads.count, within, query)

    async def status(self, principal: Principal, thread: Thread) -> Status:
        await self._authorize_thread(principal, "read", thread)
        query = ThreadQuery(ids=[thread.thread_id])
        for _, status in await self._database.read(threads.search, Filter(thread.owner), query, 1):
            return status
        raise no_such_thread(thread.thread_id)

    async def newest(
        self, principal: Principal, *, limit: int | None = None, offset: int = 0
    ) -> list[tuple[Thread, int]]:
        """The latest threads first, each with its number of questions and answers."""
        within = await self._authorize(principal, "threads", "search")
        return await self._database.read(
            threads.newest, principal.owner, within=within, limit=limit, offset=offset
        )

    async def saying(
        self, principal: Principal, text: str, *, limit: int, offset: int
    ) -> list[Thread]:
        """The latest threads with this text. It reads no further back than fills the page."""
        listed = [thread for thread, _ in await self.newest(principal)]
        found: list[Thread] = []
        for start in range(0, len(listed), THREADS_PER_READ):
            some = listed[start : start + THREADS_PER_READ]
            found += await self._database.read(turns.threads_saying, some, text)
            if len(found) >= offset + limit:
                break
        return found[offset : offset + limit]

    async def rename(self, principal: Principal, thread_id: str, title: str) -> None:
        thread = await self.get(principal, thread_id, "update")
        await self._engine.change_thread(thread.key, title=title)

    async def merge_metadata(self, principal: Principal, thread_id: str, changes: Json) -> None:
        thread = await self.get(principal, thread_id, "update")
        await self._database.write(_merge_metadata, thread.key, changes)
        await self._engine.thread_changed(thread.key)

    async def delete(self, principal: Principal, thread_id: str) -> None:
        """Delete the thread and its runs, which are stopped."""
        thread = await self.get(principal, thread_id, "delete")
        await self._engine.delete_thread(thread.key)

    async def transcript(
        self, principal: Principal, thread: Thread, number: int | None = None
    ) -> list[tuple[Turn, Run | None]]:
        """The turns that are shown, or the one of that number, each with its last run."""
        await self._authorize_thread(principal, "read", thread)
        return await self._database.read(_turns_with_runs, thread.key, number)

    async def history_for_run(
        self, principal: Principal, thread_id: str, protocol: str | None = None
    ) -> ThreadHistory:
        within = await self._authorize(principal, "threads", "create_run", thread_id=thread_id)
        key = thread_key(principal, thread_id)
        if within.metadata and (thread := await self._database.read(threads.find, key)):
            check_thread(within, thread)
        return await self._database.read(_history, key, protocol)

    async def state(self, principal: Principal, thread: Thread, namespace: str = "") -> ThreadState:
        """The state of the thread's graph, or of the subgraph that `namespace` names."""
        await self._authorize_thread(principal, "read", thread)
        name = thread.agent
        if name is None and principal.agents:
            name = principal.agents[0]
        return ThreadState(self._database, self._engine.agents.get(name), thread.key, namespace)

    async def update_state(
        self,
        principal: Principal,
        thread_id: str,
        supersteps: Supersteps,
        *,
        namespace: str = "",
        checkpoint_id: str | None = None,
    ) -> RunnableConfig:
        """Return the new checkpoint's address. Updating an earlier checkpoint forks the thread."""
        thread = await self.get(principal, thread_id, "update")
        state = await self.state(principal, thread, namespace)
        return await update_state(self._engine, principal, state, supersteps, checkpoint_id)


def _merge_metadata(connection: Connection, key: ThreadKey, changes: Json) -> None:
    thread = threads.get(connection, key, lock=True)
    threads.touch(connection, key, metadata=check_metadata(thread.metadata | changes))


def _turns_with_runs(
    connection: Connection, thread: ThreadKey, number: int | None
) -> list[tuple[Turn, Run | None]]:
    attempts = usage.attempts(connection, thread, number)
    last_runs = {run.turn: run for run in attempts if not run.undone}
    if number is None:
        found = turns.transcript(connection, thread)
    else:
        turn = turns.find(connection, thread, number)
        found = [turn] if turn else []
    return [(turn, last_runs.get(turn.number)) for turn in found]


def _history(connection: Connection, thread: ThreadKey, protocol: str | None) -> ThreadHistory:
    own_turns = runs.turns_through(connection, thread, protocol) if protocol else set()
    return ThreadHistory(
        turns.transcript(connection, thread), runs.last(connection, thread), own_turns
    )
