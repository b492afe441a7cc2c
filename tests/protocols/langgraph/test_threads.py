"""Threads, assistants, owners, and what is not supported."""

from contextlib import ExitStack

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import (
    AuthenticationError,
    BadRequestError,
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
)

from tailrace.testing import Reply, script
from tests.protocols.langgraph.talk import asking, data_of, kinds, refund, said, words
from tests.support.server import new_id
from tests.support.tokens import issue
from tests.support.versions import needs


@pytest.fixture
def connect():
    with ExitStack() as clients:
        yield lambda url, key: clients.enter_context(get_sync_client(url=url, api_key=key))


@pytest.fixture
def client_for(connect, server):
    return lambda *kind, **fields: connect(server.url, issue(server, *kind, **fields))


@pytest.fixture
def client_on_each_database(connect, client_for, database_url, serve, server, shop):
    if database_url is None:
        return client_for("admin", owner=new_id())
    env = {"TAILRACE_DATABASE_URL": database_url, "SHOP_URL": shop.url}
    files = {name: (server.folder / name).read_text() for name in ("tailrace.toml", "graphs.py")}
    served = serve(files=files, env=env)
    return connect(served.url, None)


def test_a_threads_life(client):
    thread = new_id()
    created = client.threads.create(thread_id=thread, metadata={"a": 1})
    assert created == client.threads.get(thread)
    assert created == client.threads.create(thread_id=thread, if_exists="do_nothing")
    with pytest.raises(ConflictError):
        client.threads.create(thread_id=thread)
    assert client.threads.update(thread, metadata={"b": 2})["metadata"] == {"a": 1, "b": 2}
    client.runs.wait(thread, "agent", input=said("Hi"))
    assert client.threads.get(thread)["metadata"]["graph_id"] == "agent"
    with pytest.raises(ConflictError, match="belongs to the agent"):
        client.runs.create(thread, "tally", input={})
    client.threads.delete(thread)
    with pytest.raises(NotFoundError):
        client.threads.get_state(thread)


def test_a_thread_starts_from_supersteps(client):
    steps = [{"updates": [{"values": {"steps": [n]}, "as_node": n}]} for n in ("first", "last")]
    created = client.threads.create(graph_id="tally", supersteps=steps)
    assert (created["values"], created["status"]) == ({"steps": ["first", "last"]}, "idle")
    assert len(client.threads.get_history(created["thread_id"])) == 2


@pytest.mark.parametrize("name", ["chat 7", "team/é?#%41", "nul\0"])
@needs("langgraph-sdk", "0.4")
def test_a_conversation_from_another_protocol_goes_on(client, server, name):
    server.ask(script(Reply("A1"), text="Q1 ?"), name)
    parts = [*client.runs.stream(name, "agent", input=asking(Reply("A2"), text="Q2"))]
    assert words(client.threads.get(name)["values"]) == ["Q1", "A1", "Q2", "A2"]
    assert [*client.runs.join_stream(name, parts[0].data["run_id"])] == parts
    assert len(client.runs.list(name)) == 2


@needs("langgraph-sdk", "0.4")
def test_search(client_on_each_database):
    client = client_on_each_database
    for name, metadata in ("a", {"n": 1}), ("b", {"n": True}), ("c", {"tags": ["x", "y"]}):
        client.threads.create(thread_id=name, metadata=metadata | {"user": 'é_"%\0'})
    client.runs.wait("b", "tally", input={"ask": True})
    client.threads.update_state("b", {"note": "changed"}, as_node="first")
    assert len(client.runs.list("b", status="interrupted")) == 1
    client.runs.wait("a", "agent", input=asking(Reply("Found")))

    def found(**filters):
        ids = [thread["thread_id"] for thread in client.threads.search(**filters)]
        if not filters.keys() - {"metadata", "values", "status"}:
            assert client.threads.count(**filters) == len(ids)
        return "".join(ids)

    assert found() == found(metadata={"user": 'é_"%\0'}) == "abc"
    assert found(sort_by="created_at") == "cba"
    assert found(sort_by="status", sort_order="asc", ids=["b", "c"]) == "cb"
    assert found(limit=1, offset=1) == found(limit=1, offset=1, metadata={"user": 'é_"%\0'}) == "b"
    assert found(metadata={"n": 1}) == found(metadata={"graph_id": "agent"}) == "a"
    assert found(status="interrupted") == found(values={"steps": ["first"]}) == "b"
    assert found(metadata={"tags": ["y"]}) == "c"
    assert found(metadata={"user": "é"}) == found(status="busy") == ""
    paths = {"last": "values.messages[-1].type", "none": "values.x[0]"}
    assert client.threads.search(ids=["a"], select=["status"], extract=paths) == [
        {"status": "idle", "extracted": {"last": "ai", "none": None}}
    ]


def test_assistants(client, server):
    assert server.http.get("/info").json()["flags"]["crons"] is False
    page = client.assistants.search(limit=3, response_format="object")
    assert [each["graph_id"] for each in page["assistants"]] == ["agent", "researcher", "tally"]
    assert (page["next"], client.assistants.count(name="T")) == ("3", 3)
    assert client.assistants.search(graph_id="agent") == [client.assistants.get("agent")]
    assert client.assistants.get("agent")["description"] == "Looks after orders."
    nodes = {node["id"] for node in client.assistants.get_graph("tally", xray=True)["nodes"]}
    assert {"first", "nested:inner", "last"} <= nodes
    schemas = client.assistants.get_schemas("tally")
    assert [*schemas["context_schema"]["properties"]] == ["user"]
    assert "steps" in schemas["state_schema"]["properties"]
    assert "messages" in client.assistants.get_schemas("agent")["input_schema"]["properties"]
    assert client.assistants.get_graph("agent")["edges"]
    assert [*client.assistants.get_subgraphs("tally")] == ["nested"]
    with pytest.raises(NotFoundError):
        client.assistants.get("nobody")


@needs("langgraph-sdk", "0.4")
def test_another_owner_finds_nothing(client_for, server):
    mine, theirs = client_for("owner", owner=new_id()), client_for("owner", owner=new_id())
    thread = mine.threads.create()["thread_id"]
    run = mine.runs.create(thread, "agent", input=said("Hi"))["run_id"]
    for attempt in (
        lambda: theirs.threads.get(thread),
        lambda: theirs.threads.get_state(thread),
        lambda: theirs.threads.get_history(thread),
        lambda: theirs.threads.update(thread, metadata={}),
        lambda: theirs.threads.update_state(thread, said("Hi")),
        lambda: theirs.threads.delete(thread),
        lambda: theirs.runs.create(thread, "agent", input=said("Hi")),
        lambda: theirs.runs.list(thread),
        lambda: theirs.runs.get(thread, run),
        lambda: theirs.runs.cancel(thread, run),
        lambda: theirs.runs.cancel_many(run_ids=[run]),
        lambda: [*theirs.runs.join_stream(thread, run)],
    ):
        with pytest.raises(NotFoundError):
            attempt()
    assert theirs.threads.search() == []
    assert [each["name"] for each in theirs.assistants.search()] == ["agent"]
    with pytest.raises(PermissionDeniedError):
        theirs.runs.create(None, "tally", input={})
    stranger = get_sync_client(url=server.url, api_key=issue(server) + "x")
    with stranger, pytest.raises(AuthenticationError):
        stranger.threads.search()


def test_a_shared_token_runs_but_reads_nothing_back(client_for):
    page = client_for("shared")
    thread = page.threads.create()["thread_id"]
    page.runs.wait(thread, "agent", input=said("PRIVATE"))
    parts = [*page.runs.stream(thread, "agent", input=refund(thread))]
    assert kinds(data_of(parts, "values")[-1]) == ["human", "ai"]
    run = parts[0].data["run_id"]
    again = page.threads.create(thread_id=thread, if_exists="do_nothing")
    readable = [parts, again, page.runs.join(thread, run), [*page.runs.join_stream(thread, run)]]
    assert "PRIVATE" not in str(readable)
    for attempt in (
        lambda: page.threads.get(thread),
        lambda: page.threads.get_state(thread),
        lambda: page.threads.search(),
        lambda: page.threads.delete(thread),
        lambda: page.runs.list(thread),
        lambda: page.runs.create(thread, "agent", command={"resume": True}),
        lambda: page.runs.create(thread, "agent", input=said("Hi"), stream_mode="debug"),
    ):
        with pytest.raises(PermissionDeniedError):
            attempt()


def test_what_is_not_supported_says_so(client, server, thread):
    for attempt in (
        lambda: client.store.put_item(["a"], "key", {}),
        lambda: client.store.get_item(["a"], "key"),
        lambda: client.crons.create("agent", schedule="* * * * *"),
        lambda: client.crons.create_for_thread(thread, "agent", schedule="* * * * *"),
        lambda: client.crons.search(),
        lambda: client.assistants.create("agent"),
        lambda: client.threads.create(ttl=5),
        lambda: client.runs.delete(thread, new_id()),
        lambda: [*client.threads.join_stream(thread)],
    ):
        with pytest.raises(BadRequestError, match="not supported") as caught:
            attempt()
        assert caught.value.code == "not_supported"
    for path in "commands", "stream/events":
        assert "v2" in server.http.post(f"/threads/{thread}/{path}", json={}).json()["detail"]
