"""A metadata filter from `authorize` holds for threads, and for their runs."""

from dataclasses import replace

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from tailrace import Settings
from tailrace.access.policy import Policy
from tailrace.access.principal import Principal
from tailrace.errors import NotFound
from tailrace.records import ThreadQuery
from tailrace.runs.request import RunRequest
from tailrace.services import Services
from tailrace.web.server import Server

ADA, BO = (Principal(owner="team", role="owner", token_id=name) for name in ("ada", "bo"))


class OwnThreadsOnly(Policy):
    async def authorize(self, principal, resource, action, value):
        within = await super().authorize(principal, resource, action, value)
        return replace(within, metadata={"user": principal.token_id})


async def ask(services, principal, thread_id):
    input = {"messages": [HumanMessage("Hi")]}
    request = RunRequest(
        principal=principal, agent="agent", protocol="v3", thread_id=thread_id, input=input
    )
    reader = await services.runs.start(request)
    async for _ in reader.events():
        pass
    return reader.run


async def test_users_of_one_owner_are_kept_apart(tmp_path, database_url, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = StateGraph(MessagesState).add_edge(START, "answer")
    graph.add_node("answer", lambda _: {"messages": ("ai", "Hello")})
    server = Server(Settings(database_url=database_url), {"agent": graph}, owns_socket=False)
    services = Services(server.settings, OwnThreadsOnly())
    services.connect(server.engine, server.resources)
    async with server.running():
        assert await services.runs.search(BO, {}, {}, before=None, limit=10) == []
        run, own = await ask(services, ADA, "ada's"), await ask(services, BO, "bo's")
        thread = await services.threads.get(ADA, "ada's")

        for attempt in (
            lambda: ask(services, BO, "ada's"),
            lambda: services.threads.get(BO, "ada's"),
            lambda: services.threads.delete(BO, "ada's"),
            lambda: services.threads.state(BO, thread),
            lambda: services.threads.history_for_run(BO, "ada's"),
            lambda: services.sessions.get(BO, "ada's"),
            lambda: services.runs.get(BO, run.id),
            lambda: services.runs.join(BO, run),
            lambda: services.runs.cancel(BO, run),
        ):
            with pytest.raises(NotFound):
                await attempt()
        assert await services.runs.last(BO, "ada's") is None
        assert await services.threads.count(BO, ThreadQuery()) == 1
        assert [each.thread_id for each, _ in await services.threads.newest(BO)] == ["bo's"]
        found = await services.runs.search(BO, {}, {}, before=None, limit=10)
        assert [each.id for each in found] == [own.id]
        tallies = await services.reports.tally(BO, {}, since=0, period=2**31)
        assert sum(tally.runs for tally in tallies) == 1
