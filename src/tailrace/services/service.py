"""What all services share: each of their methods authorizes its principal before it acts."""

from typing import Any

from tailrace.access.policy import Policy
from tailrace.access.principal import Action, Principal, Resource
from tailrace.db.tables import threads
from tailrace.errors import Forbidden, no_such_run, no_such_thread
from tailrace.records import Filter, Run, Thread, ThreadKey
from tailrace.runs.engine import Engine
from tailrace.runs.request import check_id


class Service:
    def __init__(self, policy: Policy, engine: Engine) -> None:
        self._policy = policy
        self._engine = engine
        self._database = engine.database
        self._settings = engine.settings

    async def _authorize(
        self, principal: Principal, resource: Resource, action: Action, **value: Any
    ) -> Filter:
        return await self._policy.authorize(principal, resource, action, value)

    async def _authorize_thread(self, principal: Principal, action: Action, thread: Thread) -> None:
        within = await self._authorize(principal, "threads", action, thread_id=thread.thread_id)
        check_thread(within, thread)

    async def _authorize_run(self, principal: Principal, action: Action, run: Run) -> None:
        within = await self._authorize(principal, "runs", action, run_id=run.id)
        await self._check_run(within, run)

    async def _check_run(self, within: Filter, run: Run) -> None:
        if within.owner not in (None, run.owner) or not within.admits_agent(run.agent):
            raise no_such_run(run.id)
        if within.metadata:
            thread = await self._database.read(threads.find, run.thread)
            if thread is None or not within.admits_thread(thread):
                raise no_such_run(run.id)


def thread_key(principal: Principal, thread_id: str) -> ThreadKey:
    return ThreadKey(principal.owner, check_id("thread id", thread_id))


def check_thread(within: Filter, thread: Thread) -> Thread:
    if not within.admits_thread(thread):
        raise no_such_thread(thread.thread_id)
    return thread


def check_agent(within: Filter, name: str | None) -> None:
    if not within.admits_agent(name):
        own = " and ".join(map(repr, within.agents or ()))
        raise Forbidden(f"This token is for the agent {own}, not {name!r}.")
