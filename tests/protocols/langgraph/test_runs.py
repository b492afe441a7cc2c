"""Waiting, background runs, stops, busy threads and approvals."""

import pytest
from langgraph_sdk.errors import BadRequestError, ConflictError, NotFoundError

from tailrace.testing import Fault, Reply, script
from tests.protocols.langgraph.talk import (
    asking,
    data_of,
    held,
    kinds,
    refund,
    said,
    transcript,
    until_text,
    words,
)
from tests.support.server import new_id
from tests.support.versions import needs


def answered(client, thread, command):
    return [*client.runs.stream(thread, "agent", command=command)]


@pytest.fixture
def busy(client, thread):
    """The id and the open stream of a run that waits mid-answer at the gate `thread`."""
    stream = client.runs.stream(thread, "agent", input=held(thread), stream_mode="messages-tuple")
    yield until_text(stream, "w1")[0].data["run_id"], stream
    stream.close()


@needs("langgraph-sdk", "0.4")
def test_wait_gives_the_values_or_the_error(client, thread):
    assert words(client.runs.wait(thread, "agent", input=asking(Reply("Yes")))) == ["Hello", "Yes"]
    with pytest.raises(Exception, match="provider_rejected_request: Anthropic"):
        client.runs.wait(thread, "agent", input=asking(Reply(fault=Fault(status=400))))


def test_a_background_run(client, sim, thread):
    run = client.runs.create(thread, "agent", input=held(thread), metadata={"job": 7})
    assert (run["status"], run["metadata"], run["assistant_id"]) == ("running", {"job": 7}, "agent")
    assert client.threads.get(thread)["status"] == "busy"
    sim.release(thread)
    assert kinds(client.runs.join(thread, run["run_id"])) == ["human", "ai"]
    assert client.runs.list(thread, select=["status"]) == [{"status": "success"}]
    assert client.runs.list(thread, status="error") == []
    assert client.threads.get(thread)["status"] == "idle"
    with pytest.raises(NotFoundError):
        client.runs.get("another", run["run_id"])


def test_the_same_background_input_twice_is_two_runs(client, thread):
    created = [client.runs.create(thread, "tally", input={"note": ""}) for _ in range(2)]
    assert client.runs.join(thread, created[1]["run_id"])["steps"] == ["first", "last"] * 2
    assert [run["run_id"] for run in client.runs.list(thread, offset=1)] == [created[0]["run_id"]]


def test_a_threadless_run_leaves_no_thread_unless_asked_to(client):
    run = client.runs.create(None, "agent", input=said("Hi"))
    assert kinds(client.runs.join(run["thread_id"], run["run_id"])) == ["human", "ai"]
    with pytest.raises(NotFoundError):
        client.threads.get(run["thread_id"])
    kept = []
    values = client.runs.wait(
        None, "tally", input={"note": ""}, on_completion="keep", on_run_created=kept.append
    )
    assert client.threads.get(kept[0]["thread_id"])["values"] == values


def test_a_missing_thread_is_created_only_if_asked(client):
    thread = new_id()
    with pytest.raises(NotFoundError):
        client.runs.create(thread, "agent", input=said("Hi"))
    client.runs.wait(thread, "agent", input=said("Hi"), if_not_exists="create")
    assert kinds(client.threads.get(thread)["values"]) == ["human", "ai"]


def test_cancel_keeps_the_text_so_far(client, thread, busy):
    run_id, stream = busy
    client.runs.cancel(thread, run_id, wait=True)
    assert client.runs.get(thread, run_id)["status"] == "interrupted"
    assert [*stream][-1].data["error"] == "stopped"
    assert words(client.threads.get_state(thread)["values"]) == ["Hello", "w0"]
    with pytest.raises(ConflictError, match="has ended"):
        client.runs.cancel(thread, run_id, action="rollback")


def test_cancel_with_rollback_leaves_nothing(client, thread, busy):
    client.runs.cancel(thread, busy[0], wait=True, action="rollback")
    assert client.threads.get_history(thread) == client.runs.list(thread) == []
    with pytest.raises(NotFoundError):
        client.runs.get(thread, busy[0])


@needs("langgraph-sdk", "0.4")
def test_cancel_many_by_status(client, sim, thread, busy):
    queued = client.runs.create(thread, "agent", input=said("Later"))
    client.runs.cancel_many(thread_id=thread, status="pending")
    assert client.runs.join(thread, queued["run_id"])["__error__"]["error"] == "stopped"
    assert client.threads.get(thread)["status"] == "busy"
    sim.release(thread)
    assert [*busy[1]][-1].event == "end"


def test_reject_refuses_a_second_run(client, sim, thread, busy):
    with pytest.raises(ConflictError, match="busy"):
        client.runs.create(thread, "agent", input=said("Second"), multitask_strategy="reject")
    sim.release(thread)
    assert [*busy[1]][-1].event == "end"
    assert words(client.threads.get_state(thread)["values"]) == ["Hello", "w0"]


def test_enqueue_waits_for_the_first_run(client, sim, thread, busy):
    input = asking(Reply("Two"), text="Second")
    second = client.runs.create(thread, "agent", input=input, multitask_strategy="enqueue")
    assert client.runs.get(thread, second["run_id"])["status"] == "pending"
    sim.release(thread)
    assert words(client.runs.join(thread, second["run_id"])) == ["Hello", "w0", "Second", "Two"]
    assert client.runs.get(thread, busy[0])["status"] == "success"


@pytest.mark.parametrize(
    ("strategy", "kept", "statuses"),
    [("interrupt", ["Hello", "w0"], ["success", "interrupted"]), ("rollback", [], ["success"])],
)
def test_a_second_run_stops_the_first(client, server, thread, busy, strategy, kept, statuses):
    input = asking(Reply("Two"), text="Second")
    values = client.runs.wait(thread, "agent", input=input, multitask_strategy=strategy)
    assert words(values) == transcript(server, thread) == [*kept, "Second", "Two"]
    assert [*busy[1]][-1].data["error"] == "stopped"
    listed = client.runs.list(thread)
    assert [run["status"] for run in listed] == statuses
    assert listed[0]["multitask_strategy"] == strategy


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval(client, shop, thread, approved):
    parts = [*client.runs.stream(thread, "agent", input=refund(thread))]
    (interrupt,) = data_of(parts, "values")[-1]["__interrupt__"]
    assert interrupt["value"]["arguments"] == {"order_id": thread}
    state, info = client.threads.get_state(thread), client.threads.get(thread)
    assert (state["next"], state["interrupts"]) == (["tools"], [interrupt])
    assert (info["status"], [*info["interrupts"].values()]) == ("interrupted", [[interrupt]])
    assert not shop.seen(thread)

    values = data_of(answered(client, thread, {"resume": approved}), "values")[-1]
    assert kinds(values) == ["human", "ai", "tool", "ai"]
    with pytest.raises(ConflictError, match="not waiting"):
        answered(client, thread, {"resume": True})
    assert len(shop.seen(thread)) == approved


def test_a_wait_shows_in_any_mode(client, thread):
    *_, told, end = client.runs.stream(thread, "agent", input=refund("1"), stream_mode="custom")
    assert (told.event, len(told.data["__interrupt__"]), end.event) == ("updates", 1, "end")


def test_several_approvals_are_answered_by_id(client, shop, thread):
    waiting = client.runs.wait(thread, "agent", input=refund(f"{thread}-a", f"{thread}-b"))
    ids = {i["value"]["arguments"]["order_id"][-1]: i["id"] for i in waiting["__interrupt__"]}
    with pytest.raises(BadRequestError, match="by id"):
        answered(client, thread, {"resume": True})
    with pytest.raises(ConflictError, match=ids["a"]):
        answered(client, thread, {"resume": {"0" * 32: True}})
    answered(client, thread, {"resume": {ids["a"]: False, ids["b"]: True}})
    assert [request["path"] for request in shop.seen(thread)] == [f"/refunds/{thread}-b"]


def test_an_approval_that_began_on_another_protocol(client, server, shop, sim):
    thread = new_id()
    server.post(refund(thread)["messages"][0]["content"], thread, llm_provider="groq")
    assert answered(client, thread, {"resume": True})[-1].event == "end"
    assert len(shop.seen(thread)) == 1
    assert [request.service for request in sim.seen(thread)] == ["groq", "groq"]


def test_breakpoints_and_commands(client, thread):
    paused = client.runs.wait(thread, "tally", input={"note": ""}, interrupt_before=["last"])
    assert (paused["steps"], paused["__interrupt__"]) == (["first"], [])
    assert client.runs.wait(thread, "tally")["steps"] == ["first", "last"]
    command = {"update": {"steps": ["told"]}, "goto": [{"node": "last", "input": {}}]}
    assert client.runs.wait(thread, "tally", command=command)["steps"][2:] == ["told", "last"]


def test_a_built_in_agents_model_is_chosen_in_the_context(client, sim, thread):
    client.runs.wait(thread, "agent", input=said(thread), context={"model": "groq"})
    assert [request.service for request in sim.seen(thread)] == ["groq"]


def test_a_system_message_joins_the_instructions(client, sim, thread):
    for turn in "first", "second":
        question = script(Reply("Aye"), text=f"{turn} {thread}")
        client.runs.wait(
            thread, "agent", input={"messages": [("system", "Be a pirate."), question]}
        )
    last = sim.seen(thread)[-1]
    assert (last.status, last.system.count("Be a pirate.")) == (200, 1)


@pytest.mark.parametrize(
    ("fields", "status", "told"),
    [
        ({"assistant_id": "nobody"}, 404, "nobody"),
        ({"input": None}, 400, "no run to go on with"),
        ({"input": {}}, 400, "no new message"),
        ({"input": "Hi"}, 400, "must be an object"),
        ({"context": {"mode": "slow"}}, 422, "context.mode"),
        ({"input": said(" ")}, 400, "empty"),
        ({"input": {"messages": [{"type": "ghost"}]}}, 422, "input.messages.0"),
        ({"command": {"resume": 1}}, 400, "not both"),
        ({"input": None, "command": {}}, 400, "empty"),
        ({"interrupt_before": ["nowhere"]}, 400, "nowhere"),
        ({"checkpoint_id": "missing"}, 404, "no checkpoint"),
        ({"checkpoint": {"checkpoint_id": "\0"}}, 422, "checkpoint_id"),
        ({"multitask_strategy": "race"}, 422, "enqueue"),
        ({"webhook": "/hook"}, 400, "not supported"),
        ({"after_seconds": 5}, 400, "not supported"),
    ],
)
def test_a_bad_request_starts_no_run(client, server, thread, fields, status, told):
    body = {"assistant_id": "agent", "input": said("Hi")} | fields
    response = server.http.post(f"/threads/{thread}/runs/stream", json=body)
    assert response.status_code == status
    assert told in response.json()["detail"]
    assert client.runs.list(thread) == []
