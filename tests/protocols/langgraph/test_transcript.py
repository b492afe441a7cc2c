"""The transcript follows whatever a LangGraph client does to the graph's state."""

import pytest

from tailrace.testing import Reply
from tests.protocols.langgraph.talk import asking, held, kinds, refund, said, transcript, until_text


def two_turns(client, thread):
    """Their checkpoints, newest first."""
    for n in "12":
        client.runs.wait(thread, "agent", input=asking(Reply(f"A{n}"), text=f"Q{n}"))
    return [state["checkpoint"] for state in client.threads.get_history(thread)]


def test_a_fork_that_is_rolled_back_returns_to_the_old_branch(client, server, thread):
    first_end = two_turns(client, thread)[3]
    stream = client.runs.stream(
        thread, "agent", input=held(thread), checkpoint=first_end, stream_mode="messages-tuple"
    )
    run_id = until_text(stream, "w1")[0].data["run_id"]
    client.runs.cancel(thread, run_id, wait=True, action="rollback")
    assert transcript(server, thread) == ["Q1", "A1", "Q2", "A2"]


def test_a_fork_within_a_turn_keeps_its_question(client, server, thread):
    _, asked, about_to_be_asked, *_ = two_turns(client, thread)
    client.runs.wait(thread, "agent", checkpoint=about_to_be_asked)
    assert transcript(server, thread) == ["Q1", "A1", "Q2", "A2"]
    client.runs.wait(thread, "agent", input=asking(Reply("A3"), text="Q3"), checkpoint=asked)
    assert transcript(server, thread) == ["Q1", "A1", "Q2", "Q3", "A3"]


def test_a_clients_own_tool_result_is_the_only_one(client, shop, thread):
    (call,) = client.runs.wait(thread, "agent", input=refund(thread))["messages"][-1]["tool_calls"]
    result = {"type": "tool", "content": "Done by hand.", "tool_call_id": call["id"]}
    values = client.runs.wait(thread, "agent", input={"messages": [result]})
    assert kinds(values) == ["human", "ai", "tool", "ai"]
    assert not shop.seen(thread)


def test_a_commands_messages_are_shown(client, server, thread):
    two_turns(client, thread)
    client.runs.wait(thread, "agent", command={"update": said("Q3"), "goto": "model"})
    assert transcript(server, thread)[:5] == ["Q1", "A1", "Q2", "A2", "Q3"]


def test_a_thread_made_for_an_agent_gets_its_title(client, server):
    thread = client.threads.create(graph_id="agent")["thread_id"]
    client.runs.wait(thread, "agent", input=said("Tides"))
    assert server.http.get(f"/api/sessions/{thread}").json()["title"] == "Tides"


def test_going_to_the_end_denies_what_is_pending(client, server, shop, thread):
    """As agent-chat-ui's "Mark as resolved" does."""
    client.runs.wait(thread, "agent", input=refund(thread))
    values = client.runs.wait(thread, "agent", input={}, command={"goto": "__end__"})

    assert (kinds(values), "__interrupt__" in values) == (["human", "ai", "tool"], False)
    assert client.threads.get(thread)["status"] == "idle"
    values = client.runs.wait(thread, "agent", input=asking(Reply("A2"), text="Q2"))
    assert kinds(values) == ["human", "ai", "tool", "human", "ai"]
    assert transcript(server, thread) == ["Hello", "Q2", "A2"]
    assert not shop.seen(thread)


def test_going_to_the_end_leaves_a_users_graph_with_nothing_to_run(client, thread):
    client.runs.wait(thread, "tally", input={"ask": True})
    client.runs.wait(thread, "tally", command={"goto": "__end__", "update": {"steps": ["told"]}})

    state = client.threads.get_state(thread)
    assert (state["next"], state["values"]["steps"]) == ([], ["first", "told"])


@pytest.mark.parametrize(("id", "again"), [(None, ["Context"]), ("pinned", [])])
def test_context_sent_with_each_question_loses_no_turn(client, server, thread, id, again):
    for n in "12":
        question = asking(Reply(f"A{n}"), text=f"Q{n}")["messages"]
        messages = said("Context", id=id)["messages"] + question
        client.runs.wait(thread, "agent", input={"messages": messages})
    assert transcript(server, thread) == ["Context", "Q1", "A1", *again, "Q2", "A2"]


@pytest.mark.parametrize("bad", [{"input": {"steps": 1}}, {"command": {"update": {"steps": 1}}}])
def test_a_value_that_a_reducer_refuses_does_not_break_the_thread(client, thread, bad):
    client.runs.wait(thread, "tally", input={"note": ""})
    failed = client.runs.wait(thread, "tally", **bad, raise_error=False)

    assert "__error__" in failed
    assert client.threads.get_state(thread)["values"]["steps"] == ["first", "last"]
    assert client.threads.get_history(thread)
    assert len(client.runs.wait(thread, "tally", input={"note": "b"})["steps"]) == 4
