"""Which second request is a retry of the first, and what its client then gets."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tailrace.testing import Call, Fault, Reply
from tests.support.frontends import LOCATE, asking, pausing, prompts, shop  # noqa: F401
from tests.support.server import new_id, wait_until
from tests.support.wires import WIRES, Turn, frames_in, frames_of

CONFIG = """
[agents.agent]
tools = ["mail", "refund"]

[agents.till]
graph = "till.py:graph"

[agents.shout]
graph = "till.py:shout"

[tools.mail]
type = "http"
method = "POST"
url = "${SHOP}/mail/{to}"
parameters = { to = "string" }

[tools.refund]
type = "http"
method = "POST"
url = "${SHOP}/refund/{order}"
parameters = { order = "string" }
approval = true
"""
GRAPH = """
import operator
import os
from typing import Annotated

import httpx
from langchain_core.runnables import RunnableLambda
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt


class State(MessagesState):
    paid: Annotated[list[str], operator.add]


async def pay(state):
    order = state["messages"][-1].text
    if "ask" in order:
        order += f"-{interrupt('Pay?')}"
    async with httpx.AsyncClient(timeout=60, verify=False) as http:
        await http.post(f"{os.environ['SHOP']}/pay/{order}")
    return {"paid": [order]}


async def thank(state):
    return {"messages": [("ai", "Paid.")]}


graph = StateGraph(State).add_sequence([pay, thank]).set_entry_point("pay")
shout = RunnableLambda(str.upper)
"""
FILES = {"tailrace.toml": CONFIG, "till.py": GRAPH}
TOKEN = {"TAILRACE_TOKEN": "an-admin-token-for-tests"}
NAMED = {wire.name: wire for wire in WIRES}
WHOLE = "one two three four"


@pytest.fixture(scope="module")
def server(serve_for_module, shop):  # noqa: F811
    return serve_for_module(files=FILES, env=TOKEN | {"SHOP": shop.url})


@pytest.fixture
def key():
    return {"Idempotency-Key": new_id()}


@pytest.fixture
def calls(shop):  # noqa: F811
    """The paths of the side effects that mention a text."""
    return lambda text: [request["path"] for request in shop.seen(text)]


def run_id(response):
    assert response.status_code == 200, response.read()
    return response.headers["X-Run-Id"]


def human(text):
    return {"messages": [{"type": "human", "content": text}]}


def sdk(thread, how, text=None, agent="till", **fields):
    """A request of LangGraph's SDK. `how` is "/stream", "/wait", or "" for the background."""
    body = {"assistant_id": agent, "input": text and human(text), "if_not_exists": "create"}
    return Turn(f"/threads/{thread}/runs{how}" if thread else f"/runs{how}", body | fields)


def completion(message, *before, **fields):
    messages = [*before, {"role": "user", "content": message}]
    return Turn("/v1/chat/completions", {"model": "agent", "messages": messages} | fields)


def data_of(response, event):
    return [frame.data for frame in frames_of(response) if frame.event == event]


def mailing(to, fault=None):
    return asking(Reply(calls=[Call("mail", to=to)]), Reply(WHOLE, fault=fault))


def failing_once():
    return Fault(kind="cut", after=2, times=1)


def with_fields(**fields):
    return lambda body: body | fields


def with_system_prompt(body):
    system = {"id": "system", "role": "system", "content": "Be brief."}
    return body | {"messages": [system, *body["messages"]]}


def with_config(body):
    return body | {"config": body.get("config", {}) | {"tags": ["other"]}}


OTHER_REQUESTS = [
    ("v3", with_fields(user_id="bob")),
    ("v3", with_fields(environment_overrides={"WHO": "bob"})),
    ("openai", with_fields(user="bob")),
    ("openai", with_fields(tools=[{"type": "function", "function": LOCATE}])),
    ("openai", with_system_prompt),
    ("ag_ui", with_system_prompt),
    ("ag_ui", with_fields(context=[{"description": "Plan", "value": "pro"}])),
    ("stream", with_config),
    ("langgraph", with_config),
    ("langgraph", with_fields(context={"plan": "pro"}, config={"configurable": {"plan": "pro"}})),
]


@pytest.mark.parametrize(("name", "change"), OTHER_REQUESTS)
def test_the_same_input_asked_otherwise_is_another_request(server, sim, thread, key, name, change):
    turn = NAMED[name].turn(thread, asking(pausing(gate := new_id())))
    other = Turn(turn.path, change(turn.body), turn.headers)

    with turn.open(server, key) as first, ThreadPoolExecutor() as pool:
        assert other.send(server, key).status_code == 409
        second = pool.submit(other.send, server)
        wait_until(lambda: len(server.runs(thread_id=thread)) == 2)
        sim.release(gate)

    assert server.run(run_id(second.result()))["resumed_from"] is None
    assert run_id(second.result()) != run_id(first)


def test_a_key_is_not_shared_by_visitors_who_name_no_conversation(server, key):
    def ask(**fields):
        return Turn("/v3/agent/stream", {"user_input": "Hi"} | fields).send(server, key)

    assert run_id(ask(user_id="ann")) == run_id(ask(user_id="ann", page_url="/another"))
    assert ask(user_id="bob").status_code == 409


@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_failed_stream_is_retried_with_wait(server, thread, key, calls, is_keyed):
    message, headers = mailing(thread, failing_once()), key if is_keyed else {}
    sdk(thread, "/stream", message, "agent", stream_mode="messages-tuple").send(server, headers)

    values = sdk(thread, "/wait", message, "agent").send(server, headers).json()

    assert [each["type"] for each in values["messages"]] == ["human", "ai", "tool", "ai"]
    assert len(calls(thread)) == 1


def test_a_live_stream_is_retried_with_wait(server, shop, thread, calls):  # noqa: F811
    order = f"hold-{thread}"
    with (
        sdk(thread, "/stream", order, stream_mode="custom").open(server) as first,
        sdk(thread, "/wait", order).open(server) as second,
    ):
        shop.release(f"/pay/{order}")
        second.read()

    assert run_id(first) == run_id(second)
    assert second.json() == server.http.get(f"/threads/{thread}/state").json()["values"]
    assert second.json()["paid"] == [order]
    assert len(calls(thread)) == 1


@pytest.mark.parametrize("has_thread", [True, False])
def test_a_finished_run_is_replayed_in_modes_that_it_did_not_log(server, key, calls, has_thread):
    order, thread = new_id(), new_id() if has_thread else None
    first = sdk(thread, "/stream", order, stream_mode="custom", stream_subgraphs=True)
    started = run_id(first.send(server, key))
    if thread:
        sdk(thread, "/wait", "later").send(server)

    again = sdk(thread, "/stream", order, stream_mode=["updates", "values"]).send(server, key)

    paid, thanked = data_of(again, "updates")
    assert (paid, [*thanked]) == ({"pay": {"paid": [order]}}, ["thank"])
    (values,) = data_of(again, "values")
    assert [message["content"] for message in values["messages"]] == [order, "Paid."]
    assert (run_id(again), len(calls(order))) == (started, 1)


def test_a_replay_in_another_mode_ends_with_the_question_that_waits(server, thread, key):
    sdk(thread, "/stream", "ask", stream_mode="custom").send(server, key)

    values = sdk(thread, "/wait", "ask").send(server, key).json()

    assert [message["content"] for message in values["messages"]] == ["ask"]
    assert [each["value"] for each in values["__interrupt__"]] == ["Pay?"]


def result_of(method, response):
    """What a LangServe client makes of a reply."""
    if method == "invoke":
        return response.raise_for_status().json()["output"]
    assert frames_of(response)[-1].event == "end"
    sent = data_of(response, "data")
    if method == "stream":
        return sent
    if method == "stream_events":
        return sent[-1]["data"]["output"]
    return [op["value"] for each in sent for op in each["ops"] if op["path"] == "/final_output"][-1]


def without_ids(value):
    if isinstance(value, dict):
        return {name: without_ids(item) for name, item in value.items() if name != "id"}
    return [*map(without_ids, value)] if isinstance(value, list) else value


METHODS = "invoke", "stream", "stream_log", "stream_events"


@pytest.mark.parametrize("agent", ["till", "shout"])
@pytest.mark.parametrize("first", METHODS)
def test_each_langserve_method_replays_any_other(server, key, calls, agent, first):
    order = new_id()
    body = {"input": human(order) if agent == "till" else order}
    started = run_id(Turn(f"/{agent}/{first}", body).send(server, key))

    replays = {method: Turn(f"/{agent}/{method}", body).send(server, key) for method in METHODS}

    assert {run_id(replay) for replay in replays.values()} == {started}
    assert len(calls(order)) == (1 if agent == "till" else 0)
    for method, replay in replays.items():
        fresh = Turn(f"/{agent}/{method}", body).send(server)
        assert without_ids(result_of(method, replay)) == without_ids(result_of(method, fresh))


def test_a_log_with_model_spans_is_replayed_as_events(server, thread, key):
    message = mailing(thread)
    NAMED["stream_log"].turn(thread, message).send(server, key)

    replay = NAMED["stream_events"].turn(thread, message).send(server, key)

    assert result_of("stream_events", replay)["messages"][-1]["content"] == WHOLE


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
def test_a_message_whose_turn_was_approved_is_asked_anew(server, thread, calls, wire):
    message = asking(Reply(calls=[Call("refund", order=thread)]), "Refunded.")
    waiting = run_id(wire.turn(thread, message).send(server))
    approval = server.http.post(f"/api/runs/{waiting}/approve", json={"approve": True})
    server.ended(approval.json()["id"])

    again = server.run(run_id(wire.turn(thread, message).send(server)))

    assert (again["status"], again["resumed_from"]) == ("waiting", None)
    assert len(calls(thread)) == 1


def test_a_background_run_is_not_replayed_to_the_next_message(server, thread, calls):
    server.ended(run_id(sdk(thread, "", thread).send(server)))

    assert sdk(thread, "/wait", thread).send(server).json()["paid"] == [thread, thread]


def head_of(server, thread):
    return server.http.get(f"/threads/{thread}/state").json()["checkpoint"]


@pytest.fixture
def resume(server, thread):
    """Makes the thread wait, and gives requests that answer at that checkpoint."""
    sdk(thread, "/wait", f"ask-{thread}").send(server)
    at = head_of(server, thread)
    return lambda how, answer: sdk(thread, how, command={"resume": answer}, checkpoint=at)


@pytest.mark.parametrize("how", ["/stream", "/wait", ""])
def test_a_resume_sent_twice_with_its_checkpoint_pays_once(server, thread, calls, resume, how):
    server.ended(run_id(resume(how, "yes").send(server)))

    assert resume(how, "yes").send(server).status_code == 409
    sdk(thread, "/wait", "later").send(server)
    assert resume(how, "yes").send(server).status_code == 409
    assert len(calls(thread)) == 1


def test_a_resume_sent_again_reads_its_live_run(server, shop, thread, calls, resume):  # noqa: F811
    turn = resume("/wait", "hold")
    with turn.open(server) as first, turn.open(server) as second:
        shop.release(f"/pay/ask-{thread}-hold")
        assert first.read() == second.read()

    assert run_id(first) == run_id(second)
    assert len(calls(thread)) == 1


def test_a_resume_does_not_repeat_an_answer_given_by_another_route(server, thread, calls, resume):
    (waiting,) = server.runs(thread_id=thread)
    decisions = {waiting["interrupts"][0]["id"]: "yes"}
    approval = server.http.post(f"/api/runs/{waiting['id']}/approve", json={"decisions": decisions})
    server.ended(approval.json()["id"])

    assert resume("/wait", "yes").send(server).status_code == 409
    assert len(calls(thread)) == 1


def test_a_key_takes_one_answer_and_another_answer_forks(server, key, resume):
    first = resume("/wait", "yes").send(server, key)

    assert run_id(resume("/wait", "yes").send(server, key)) == run_id(first)
    assert resume("/wait", "no").send(server, key).status_code == 409
    assert run_id(resume("/wait", "no").send(server)) != run_id(first)


def test_a_failed_message_with_a_checkpoint_is_retried(server, thread, calls):
    sdk(thread, "/wait", asking("Hello."), "agent").send(server)
    message = mailing(thread, failing_once())
    turn = sdk(thread, "/wait", message, "agent", checkpoint=head_of(server, thread))

    failed, retried = turn.send(server), turn.send(server)

    assert server.run(run_id(retried))["resumed_from"] == run_id(failed)
    assert (server.history(thread)[-1], len(calls(thread))) == (("assistant", WHOLE), 1)


@pytest.mark.parametrize("fields", [{"stream_resumable": True}, {"on_disconnect": "continue"}])
def test_the_next_message_stops_a_resumable_stream_that_nobody_reads(server, thread, fields):
    with sdk(thread, "/stream", asking(pausing(new_id())), "agent", **fields).open(server) as first:
        next(frames_in(first.iter_lines()))

    sdk(thread, "/wait", asking("Next."), "agent").send(server)

    assert server.run(run_id(first))["status"] == "stopped"
    assert server.history(thread)[-1] == ("assistant", "Next.")


def test_a_failed_call_without_a_thread_goes_on_under_its_key(server, sim, key, calls):
    turn = completion(message := mailing(to := new_id(), failing_once()))

    failed, retried, replayed = (turn.send(server, key) for _ in range(3))

    assert "error" in failed.json()
    assert retried.json()["choices"][0]["message"]["content"] == WHOLE
    assert run_id(replayed) == run_id(retried)
    assert (len(calls(to)), len(prompts(sim, message))) == (1, 3)
    thread = server.run(run_id(retried))["thread_id"]
    assert server.http.get(f"/threads/{thread}").status_code == 404


def test_the_results_of_a_clients_tools_make_another_request(server, key):
    call = {"id": "call_1", "type": "function", "function": {"name": "locate", "arguments": "{}"}}
    turn = completion(asking(Reply(calls=[Call("locate")]), "In Oslo."))
    turn.body["tools"] = [{"type": "function", "function": LOCATE}]
    turn.send(server, key).raise_for_status()

    turn.body["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Oslo"},
    ]

    assert turn.send(server, key).status_code == 409


def test_nothing_of_a_call_without_a_thread_outlives_its_log(serve, shop, key):  # noqa: F811
    env = {
        "SHOP": shop.url,
        "TAILRACE_LOG_RETENTION_DAYS": 1 / 86_400,
        "TAILRACE_DISCONNECT_GRACE_SECONDS": 0.1,
    }
    server = serve(files=FILES, env=env)
    with sdk(new_id(), "/stream", asking(pausing(new_id())), "agent", stream_resumable=True).open(
        server
    ) as unread:
        pass
    system = {"role": "system", "content": "SECRET-FACT"}
    plain = completion("SECRET-FACT", system, user="SECRET-FACT")
    failing = completion(mailing("SECRET-FACT", failing_once()), system)
    labelled = sdk(None, "/wait", "ask SECRET-FACT", metadata={"note": "SECRET-FACT"})
    sent = plain.send(server), failing.send(server, key), labelled.send(server)
    ids = [response.headers["X-Run-Id"] for response in sent]

    wait_until(lambda: server.http.get(f"/api/runs/{ids[-1]}/stream").status_code == 410)

    assert server.run(run_id(unread))["status"] == "running"  # it has outlasted the grace
    server.http.delete(f"/threads/{server.run(run_id(unread))['thread_id']}")
    with closing(sqlite3.connect(server.data / "tailrace.db")) as database:
        stored = "".join(database.iterdump())
    filled = set(re.findall(r'INSERT INTO "(\w+)"', stored))
    assert not filled & {"turns", "checkpoints", "blobs", "side_effects", "log_pages"}
    assert "SECRET-FACT" not in stored
    assert server.run(ids[0])["usage"]["output_tokens"] > 0
    assert all(server.http.get(f"/console/runs/{each}").status_code == 200 for each in ids)
    assert failing.send(server, key).json()["choices"][0]["message"]["content"] == WHOLE
