import re

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id
from tests.support.tokens import bearer


@pytest.fixture(scope="module")
def server(serve_for_module, new_database):
    env = {"TAILRACE_DATABASE_URL": new_database()}
    return serve_for_module(env=env)


def found(server, search, headers=None, **query):
    params = {"search": search} | query
    page = server.http.get("/console/conversations", params=params, headers=headers)
    return re.findall(r"thread=([\w-]+)", page.raise_for_status().text)


def test_search_finds_what_was_said_and_nothing_else(server):
    server.ask("First", asked := new_id())
    server.ask("And the ÄRGER in 100% of 斑马?", asked)
    search = Reply(calls=[Call("TavilySearch", query="moon")])
    server.ask(script(search, Reply(tokens=3), text="Hello"), answered := new_id())
    answer = server.history(answered)[-1][1]

    assert found(server, " ärger in 100% of 斑 ") == [asked]
    assert answered in found(server, answer.upper())
    assert found(server, "tool_call_id") == found(server, "100_") == found(server, "\0") == []
    stranger = server.command("token", "create", "--owner", "stranger").stdout.strip()
    assert found(server, "ärger", bearer(stranger)) == []


def test_results_come_newest_first_a_page_at_a_time(server):
    made = [new_id() for _ in range(65)]
    for thread in made:
        server.http.post("/threads", json={"thread_id": thread}).raise_for_status()
        server.http.put(f"/api/sessions/{thread}", json={"title": "Okapi"}).raise_for_status()
    first = found(server, "okapi")
    assert len(first) == 60
    assert first + found(server, "okapi", offset=60) == made[::-1]
