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


class SessionService(Service):
    def __init__(self, policy: Policy, engine: Engine) -> None:
        super().__init__(policy, engine)
        self._files: SessionFiles | None = None
        keeps_files = self._settings.mirror_sessions
        if keeps_files is None:
            keeps_files = not self._database.backend.shared
        if keeps_files:
            self._files = SessionFiles(self._database, self._settings.data / "sessions")
            self._files.import_once()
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
            if self._files:
                self._files.claim_file(connection, key)

        await self._database.write(create)
        await self._engine.thread_changed(key)
        return await self.get(principal, session_id)
