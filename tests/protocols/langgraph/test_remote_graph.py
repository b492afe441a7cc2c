"""`RemoteGraph`, alone and as a node of a local graph."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from tailrace.testing import Call, Fault, Reply
from tests.protocols.langgraph.talk import asking, held, kinds, refund, transcript
from tests.support.server import new_id


@pytest.fixture
async def remote(server):
    remote = RemoteGraph("agent", url=server.url)
    yield remote
    remote.sync_client.close()
    await remote.client.aclose()


@pytest.fixture
def config():
    return {"configurable": {"thread_id": new_id()}}


def test_a_tool_call_and_its_state(remote, config):
    input = asking(Reply(calls=[Call("TavilySearch", query="tides")]), Reply("The Moon."))
    chunks = [chunk for chunk, _ in remote.stream(input, config, stream_mode="messages")]
    assert "".join(c["content"] for c in chunks if c["type"] != "tool") == "The Moon."
    state = remote.get_state(config)
    assert kinds(state.values) == ["human", "ai", "tool", "ai"]
    history = [*remote.get_state_history(config)]
    assert history[0] == state
    assert [*remote.get_state_history(config, before=state.config)] == history[1:]
    updated = remote.update_state(config, {"messages": [("ai", "And the Sun.")]})
    assert remote.get_state(updated).values["messages"][-1]["content"] == "And the Sun."
    assert "model" in remote.get_graph().nodes


def test_an_error_is_raised(remote):
    with pytest.raises(RemoteException, match="provider"):
        remote.invoke(asking(Reply(fault=Fault(status=400))))


def test_a_stop_is_raised(client, remote, config):
    thread = config["configurable"]["thread_id"]
    stream = remote.stream(held(thread), config, stream_mode="messages")
    client.runs.cancel(thread, next(stream)[1]["run_id"])
    with pytest.raises(RemoteException, match="stopped"):
        list(stream)


def test_an_approval(remote, shop, config):
    (interrupt,) = remote.invoke(refund(order := new_id()), config)["__interrupt__"]
    assert remote.get_state(config).interrupts[0].id == interrupt["id"]
    assert kinds(remote.invoke(Command(resume=True), config)) == ["human", "ai", "tool", "ai"]
    assert len(shop.seen(order)) == 1


def test_as_a_node_it_resends_the_history_without_doubling_it(remote, server, config):
    parent = StateGraph(MessagesState).add_node("remote", remote).add_edge(START, "remote")
    graph = parent.compile(checkpointer=InMemorySaver())
    for number in "123":
        values = graph.invoke(asking(Reply(f"A{number}"), text=f"Q{number}"), config)
    expected = ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
    assert [message.text.split()[0] for message in values["messages"]] == expected
    assert transcript(server, config["configurable"]["thread_id"]) == expected
