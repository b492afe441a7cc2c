"""State, history, updates, forks, and clients that resend their history."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import BadRequestError, ConflictError, NotFoundError

from tailrace.testing import Reply, script
from tests.protocols.langgraph.talk import asking, held, kinds, refund, said, transcript, words
from tests.support.server import new_id
from tests.support.versions import needs


def turn(client, thread, question, answer, **options):
    return client.runs.wait(thread, "agent", input=asking(Reply(answer), text=question), **options)


def question(text, answer):
    return {"role": "user", "content": script(Reply(answer), text=f"{text} ?")}


@pytest.fixture
def shown(client, server, thread):
    """The conversation, which the graph's state and the transcript must agree on."""

    def conversation():
        in_state = words(client.threads.get_state(thread)["values"])
        assert in_state == transcript(server, thread)
        return in_state

    return conversation


def test_a_new_thread_has_an_empty_state(client, thread):
    state = client.threads.get_state(thread)
    assert (state["values"], state["next"], state["checkpoint"]["checkpoint_id"]) == ({}, [], None)
    assert client.threads.get_history(thread) == []


@needs("langgraph-sdk", "0.4")
def test_history_has_parents_and_pages(client, thread):
    client.runs.wait(thread, "tally", input={"note": ""}, metadata={"job": 7})
    history = client.threads.get_history(thread)
    assert [state["next"] for state in history] == [
        [],
        ["last"],
        ["nested"],
        ["first"],
        ["__start__"],
    ]
    checkpoints = [state["checkpoint"] for state in history]
    assert [state["parent_checkpoint"] for state in history] == [*checkpoints[1:], None]
    for before in checkpoints[1], checkpoints[1]["checkpoint_id"]:
        assert client.threads.get_history(thread, before=before, limit=2) == history[2:4]
    assert client.threads.get_history(thread, metadata={"step": 2, "job": 7}) == [history[1]]
    assert client.threads.get_state(thread, checkpoints[2]) == history[2]
    picked = client.threads.get_state(
        thread, checkpoint_id=checkpoints[2]["checkpoint_id"], select=["next", "values.steps"]
    )
    assert picked == {"next": ["nested"], "values": {"steps": ["first"]}}
    with pytest.raises(NotFoundError, match="no checkpoint"):
        client.threads.get_state(thread, checkpoint_id=new_id())


def test_a_paused_subgraph_is_read_and_updated(client, thread):
    client.runs.wait(thread, "tally", input={"ask": True})
    (task,) = client.threads.get_state(thread, subgraphs=True)["tasks"]
    assert task["state"]["next"] == ["inner"]
    inside = client.threads.get_state(thread)["tasks"][0]["checkpoint"]
    assert client.threads.get_state(thread, inside)["values"]["ask"] is True
    with pytest.raises(NotFoundError, match="no subgraph"):
        client.threads.get_state(thread, {"checkpoint_ns": "nowhere"})
    client.threads.update_state(thread, {"note": "set"}, as_node="inner", checkpoint=inside)
    values = client.runs.wait(thread, "tally")
    assert (values["note"], values["steps"]) == ("set", ["first", "last"])


def test_an_edit_and_a_regeneration_fork_the_thread(client, thread, shown):
    turn(client, thread, "Q1", "A1")
    first_end = client.threads.get_state(thread)["checkpoint"]
    old_answer = turn(client, thread, "Q2", "A2")["messages"][-1]
    second_end = client.threads.get_state(thread)

    turn(client, thread, "Q3", "A3", checkpoint=first_end)
    assert shown() == ["Q1", "A1", "Q3", "A3"]
    again = client.runs.wait(thread, "agent", checkpoint=second_end["parent_checkpoint"])
    assert shown() == ["Q1", "A1", "Q2", "A2"]
    assert again["messages"][-1]["id"] != old_answer["id"]
    turn(client, thread, "Q4", "A4", checkpoint_id=second_end["checkpoint_id"])
    assert shown() == ["Q1", "A1", "Q2", "A2", "Q4", "A4"]


def test_an_update_adds_edits_and_removes_messages(client, thread, shown):
    seeded = {"messages": [("user", "Q0"), ("assistant", "A0")]}
    client.threads.update_state(thread, seeded, as_node="model")
    q0, a0, _, a1 = turn(client, thread, "Q1", "A1")["messages"]
    assert shown() == ["Q0", "A0", "Q1", "A1"]
    changes = [{"type": "remove", "id": each["id"]} for each in (q0, a0)]
    updated = client.threads.update_state(thread, {"messages": [*changes, a1 | {"content": "B1"}]})
    assert updated["checkpoint"] == client.threads.get_state(thread)["checkpoint"]
    turn(client, thread, "Q2", "A2")
    assert shown() == ["Q1", "B1", "Q2", "A2"]
    assert len(client.runs.list(thread)) == 2


def test_an_update_of_an_earlier_checkpoint_forks(client, thread, shown):
    turn(client, thread, "Q1", "A1")
    asked = turn(client, thread, "Q2", "A2")["messages"][2]
    end = client.threads.get_state(thread)
    edit = {"messages": [question("Q3", "A3") | {"id": asked["id"]}]}
    client.threads.update_state(
        thread, edit, checkpoint=end["parent_checkpoint"], as_node="__start__"
    )
    assert shown() == ["Q1", "A1", "Q3"]
    client.runs.wait(thread, "agent")
    assert shown() == ["Q1", "A1", "Q3", "A3"]
    turn(client, thread, "Q4", "A4", checkpoint=end["checkpoint"])
    assert shown() == ["Q1", "A1", "Q2", "A2", "Q4", "A4"]


def test_a_waiting_call_is_edited_and_then_approved(client, shop, thread):
    call = client.runs.wait(thread, "agent", input=refund(f"{thread}-old"))["messages"][-1]
    call["tool_calls"][0]["args"] = {"order_id": f"{thread}-new"}
    client.threads.update_state(thread, {"messages": [call]})
    assert client.threads.get(thread)["status"] == "interrupted"
    (asked_again,) = client.runs.wait(thread, "agent")["__interrupt__"]
    values = client.runs.wait(thread, "agent", command={"resume": {asked_again["id"]: True}})
    assert kinds(values) == ["human", "ai", "tool", "ai"]
    assert [request["path"] for request in shop.seen(thread)] == [f"/refunds/{thread}-new"]


@pytest.mark.parametrize(
    ("values", "node", "told"),
    [({"note": ""}, "nowhere", "nowhere"), ({"steps": 5}, "first", "TypeError")],
)
def test_a_refused_update_changes_nothing(client, thread, values, node, told):
    client.runs.wait(thread, "tally", input={"note": ""})
    before = client.threads.get_history(thread)
    with pytest.raises(BadRequestError, match=told):
        client.threads.update_state(thread, values, as_node=node)
    assert client.threads.get_history(thread) == before


def test_updates_race_nothing_on_another_replica(client, serve, server, shop, sim, thread):
    replica = serve(folder=server.folder, env={"SHOP_URL": shop.url})
    run = client.runs.create(thread, "agent", input=held(thread))
    with get_sync_client(url=replica.url, api_key=None) as other:
        with pytest.raises(ConflictError, match="busy"):
            other.threads.update_state(thread, said("Psst"))
        sim.release(thread)
        other.runs.join(thread, run["run_id"])

        tally = client.threads.create(graph_id="tally")["thread_id"]

        def act(number):
            via = (client, other)[number % 2]
            if number % 3 == 0:
                via.runs.wait(tally, "tally", input={"note": ""}, multitask_strategy="enqueue")
                return ["first", "last"]
            try:
                via.threads.update_state(tally, {"steps": [str(number)]}, as_node="last")
            except ConflictError:
                return []
            return [str(number)]

        with ThreadPoolExecutor(4) as pool:
            done = [step for steps in pool.map(act, range(1, 25)) for step in steps]
    replica.stop()
    assert sorted(client.threads.get_state(tally)["values"]["steps"]) == sorted(done)


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_resent_history_is_not_doubled_and_an_edited_one_forks(client, thread, shown, with_ids):
    def send(*messages):
        values = client.runs.wait(thread, "agent", input={"messages": [*messages]})
        return [m if with_ids else {**m, "id": None} for m in values["messages"]]

    history = send(*send(*send(question("Q1", "A1")), question("Q2", "A2")), question("Q3", "A3"))
    assert shown() == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
    send(*history[:5])
    assert shown() == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
    history = send(*history[:2], question("Q4", "A4"))
    assert shown() == ["Q1", "A1", "Q4", "A4"]
    send(history[0], history[1] | {"content": "B1"}, question("Q5", "A5"))
    assert shown() == ["Q1", "B1", "Q5", "A5"]


def test_messages_that_only_look_like_a_history_are_added(client, thread, shown):
    for _ in range(2):
        client.runs.wait(thread, "agent", input={"messages": [question("Yes", "Fine")]})
    examples = [("user", "Q2"), ("assistant", "A2"), question("Q3", "A3")]
    client.runs.wait(thread, "agent", input={"messages": examples})
    assert shown() == ["Yes", "Fine", "Yes", "Fine", "Q2", "A2", "Q3", "A3"]


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_history_may_lack_another_protocols_turns(client, server, thread, shown, with_ids):
    history = turn(client, thread, "Q1", "A1")["messages"]
    server.ask(question("Q2", "A2")["content"], thread)
    history = [m if with_ids else {**m, "id": None} for m in history]
    client.runs.wait(thread, "agent", input={"messages": [*history, question("Q3", "A3")]})
    assert shown() == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]


def test_a_graph_without_a_reducer_gets_the_whole_history(client, thread):
    history = client.runs.wait(thread, "unreduced", input=said("Q1"))["messages"]
    values = client.runs.wait(thread, "unreduced", input={"messages": [*history, "Q2"]})
    assert words(values) == ["Q1", "1", "Q2", "3"]


def test_an_imported_conversation_has_a_state(serve):
    at = "2026-01-01T00:00:00"
    messages = [{"role": "user", "content": "Q1"}, {"role": "assistant", "content": "A1"}]
    session = {"session_id": "old", "created_at": at, "updated_at": at, "messages": messages}
    server = serve(files={"data/sessions/old.json": json.dumps(session)})
    with get_sync_client(url=server.url, api_key=None) as client:
        assert [words(s["values"]) for s in client.threads.get_history("old")] == [["Q1", "A1"]]
        added = {"messages": [("user", "Q2"), ("ai", "A2")]}
        client.threads.update_state("old", added, as_node="model")
        values = turn(client, "old", "Q3", "A3")
    assert words(values) == transcript(server, "old") == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
