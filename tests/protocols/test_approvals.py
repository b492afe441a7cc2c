from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import events_of, new_id, wait_until
from tests.support.shop import Shop
from tests.support.v3 import V3, text_of

CONFIG = """
[agents.agent]
tools = ["refund"]
sub_agents = ["clerk"]
environment = { REGION = "eu" }

[agents.clerk]
tools = ["refund"]
environment = { REGION = "eu" }

[agents.form]
graph = "form.py:graph"

[tools.refund]
type = "http"
description = "Refund an order."
method = "POST"
url = "${SHOP}/{{REGION}}/refunds/{order}"
parameters = { order = "string" }
approval = true
"""
FORM = """
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt


def ask(state):
    return {"messages": ("ai", repr([interrupt("Name?"), interrupt({"ask": "Age?"})]))}


graph = StateGraph(MessagesState).add_node(ask).set_entry_point("ask")
"""


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def server(serve_for_module, shop):
    return serve_for_module(
        env={"SHOP": shop.url}, files={"tailrace.toml": CONFIG, "form.py": FORM}
    )


@pytest.fixture(scope="module")
def v3(server):
    return V3(server, owner="default")  # so that the server's own client sees its runs


@pytest.fixture
def pause(v3, server, thread):
    """Starts a turn whose steps ask for these refunds. Gives the run and its call ids."""

    def pause(*steps, **fields):
        replies = [Reply(calls=[Call("refund", order=order) for order in step]) for step in steps]
        *_, error, last = v3.ask(script(*replies, Reply("Done")), thread, **fields)
        assert error["data"]["error_code"] == "APPROVAL_REQUIRED"
        run = server.run(last["metadata"]["run_id"])
        calls = {i["value"]["arguments"]["order"]: i["value"]["call_id"] for i in run["interrupts"]}
        return run["id"], [calls[order] for order in steps[0]]

    return pause


def approve(client, run_id, headers=None, **body):
    return client.http.post(f"/api/runs/{run_id}/approve", json=body, headers=headers)


def outcome(server, response):
    assert response.status_code == 200, response.text
    return server.ended(response.json()["id"])


def test_each_call_is_decided_once_across_a_restart(pause, v3, server, shop):
    yes, no = new_id(), new_id()
    run, (first, second) = pause([yes, no], user_id="u1")
    server.restart()
    assert outcome(server, approve(v3, run, decisions={first: True}))["status"] == "waiting"
    assert approve(v3, run, decisions={first: True}).status_code == 409
    last = outcome(server, approve(v3, run, decisions={second: False}))
    assert (last["status"], last["metadata"]) == ("completed", {"user_id": "u1"})
    assert text_of(v3.replay(last["id"])) == "Done"
    assert approve(v3, run, decisions={second: True}).status_code == 409
    assert approve(v3, run, approve=True).status_code == 409
    assert (len(shop.seen(yes)), len(shop.seen(no))) == (1, 0)


def test_decisions_that_race_are_each_carried_out_once(pause, v3, server, shop, thread):
    orders = [new_id() for _ in range(3)]
    run, calls = pause(orders)
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda call: approve(v3, run, decisions={call: True}), calls * 2))
    assert sorted(response.status_code for response in responses) == [200] * 3 + [409] * 3
    wait_until(lambda: server.runs(thread_id=thread, status="completed"))
    assert [len(shop.seen(order)) for order in orders] == [1, 1, 1]


def test_a_repeated_approval_is_refused_at_once_and_never_covers_a_later_call(
    pause, v3, server, shop
):
    held, later = f"hold-{new_id()}", new_id()
    run, _ = pause([held], [later])
    resumed = approve(v3, run, approve=True)
    assert approve(v3, run, approve=True).status_code == 409
    shop.release(f"/eu/refunds/{held}")
    (waiting,) = outcome(server, resumed)["interrupts"]
    assert approve(v3, run, approve=True).status_code == 409
    assert shop.seen(later) == []
    outcome(server, approve(v3, run, decisions={waiting["id"]: True}))
    assert len(shop.seen(later)) == 1


def test_a_sub_agents_call_is_approved_like_any_other(v3, server, shop):
    task = script(Reply(calls=[Call("refund", order=(order := new_id()))]), Reply("Refunded"))
    run = v3.ask(script(Reply(calls=[Call("clerk", task=task)]), Reply("Done")))[-1]["metadata"]
    events = v3.replay(outcome(server, approve(v3, run["run_id"], approve=True))["id"])
    assert (text_of(events, "sub_agent_chunk"), text_of(events)) == ("Refunded", "Done")
    assert len(shop.seen(order)) == 1


def test_a_run_goes_on_in_the_protocol_that_started_it(server):
    message = script(Reply(calls=[Call("refund", order=new_id())]), Reply("Declined"))
    run = server.post(message).headers["X-Run-Id"]
    resumed = approve(server, run, approve=False).json()["id"]
    *_, last = events_of(server.http.get(f"/api/runs/{resumed}/stream"))
    assert last == {"type": "chatbot", "content": "Declined"}


def test_a_breakpoint_is_passed(server, thread):
    body = {"assistant_id": "agent", "input": {"messages": ["Hi"]}, "if_not_exists": "create"}
    server.http.post(f"/threads/{thread}/runs/wait", json=body | {"interrupt_before": ["model"]})
    (run,) = server.runs(thread_id=thread, status="waiting")
    assert approve(server, run["id"], approve=False).status_code == 409
    assert outcome(server, approve(server, run["id"], approve=True))["status"] == "completed"


def test_a_new_message_denies_what_is_pending(pause, v3, shop, thread):
    run, _ = pause([order := new_id()])
    assert text_of(v3.ask(script(Reply("Very well")), thread)) == "Very well"
    assert approve(v3, run, approve=True).status_code == 409
    assert shop.seen(order) == []


def test_keys_and_overrides_must_be_brought_again(pause, v3, server, shop, sim):
    key, overrides = {"X-Claude-Key": new_id()}, {"environment_overrides": {"REGION": "us"}}
    run, _ = pause([order := new_id()], headers=key, **overrides)
    assert "the override REGION" in approve(v3, run, key, approve=True).json()["detail"]
    assert "the anthropic key" in approve(v3, run, approve=True, **overrides).json()["detail"]
    outcome(server, approve(v3, run, key, approve=True, **overrides))
    assert [request["path"] for request in shop.seen(order)] == [f"/us/refunds/{order}"]
    assert {seen.key for seen in sim.seen(order)} == {key["X-Claude-Key"]}


def test_only_a_clear_decision_by_the_owner_or_an_admin_counts(pause, v3, server, shop):
    run, (call,) = pause([order := new_id()])
    assert approve(V3(server, owner="other"), run, approve=True).status_code == 404
    assert approve(V3(server, agent="form", owner="default"), run, approve=True).status_code == 404
    assert approve(V3(server, "shared"), run, approve=True).status_code == 403
    for unclear in {}, {"approve": "no"}, {"decisions": {call: "no"}}, {"decisions": {call: None}}:
        assert approve(v3, run, **unclear).status_code == 422
    assert approve(v3, run, decisions={"other": True}).status_code == 409
    assert shop.seen(order) == []
    assert (
        outcome(server, approve(V3(server, "admin", owner="operator"), run, approve=True))["owner"]
        == "default"
    )


def test_a_graphs_own_interrupts_take_any_value(server):
    form = V3(server, agent="form", owner="default")
    *_, error, last = form.ask("Start", debug=True)
    run, (asked,) = last["metadata"]["run_id"], error["data"]["interrupts"]
    assert asked["value"] == "Name?"
    answer = {asked["id"]: {"first": "Ada"}}
    second = outcome(server, approve(form, run, decisions=answer))
    assert approve(form, run, decisions=answer).status_code == 409  # it would answer "Age?"
    done = outcome(
        server, approve(form, second["id"], decisions={second["interrupts"][0]["id"]: 0})
    )
    assert text_of(form.replay(done["id"])) == "[{'first': 'Ada'}, 0]"
