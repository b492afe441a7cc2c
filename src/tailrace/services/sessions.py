"""Threads in ChatAgents' form, which is also that of the files in `data/sessions/`."""

from sqlalchemy import Connection

from tailrace.access.policy import Policy
from tailrace.access.principal import Principal
from tailrace.db.tables import threads
from tailrace.jsontext import Json
from tailrace.records import Thread
from tailrace.runs.engine import Engine
from tailrace.services import session_format
from tailrace.services.service import Service, check_thread, thread_key
from tailrace.services.session_files import SessionFiles
from tailrace.services.session_import import take_in_at_start


class SessionService(Service):
    def __init__(self, policy: Policy, engine: Engine) -> None:
        super().__init__(policy, engine)
        writes = self._settings.mirror_sessions
        if writes is None:
            writes = not self._database.backend.shared
        folder = self._settings.data / "sessions"
        take_in_at_start(self._database, folder, mirrors_sessions=writes)
        self._files = SessionFiles(self._database, folder, writes=writes)
        engine.hooks.append(self._files)

    async def get(self, principal: Principal, session_id: str) -> Json:
        within = await self._authorize(principal, "threads", "read", thread_id=session_id)
        key = thread_key(principal, session_id)
        thread, session = await self._database.read(session_format.load, key)
        check_thread(within, thread)
        return session

    async def create(self, principal: Principal, session_id: str, title: str | None) -> Json:
        """Return the new session, or the one that has this id already."""
        await self._authorize(principal, "threads", "read", thread_id=session_id)
        within = await self._authorize(principal, "threads", "create", thread_id=session_id)
        key = thread_key(principal, session_id)

        def create(connection: Connection) -> None:
            threads.create(connection, Thread(**key.columns, title=title, metadata=within.metadata))
            check_thread(within, threads.get(connection, key))
            self._files.claim_file(connection, key)

        await self._database.write(create)
        await self._engine.thread_changed(key)
        return await self.get(principal, session_id)
