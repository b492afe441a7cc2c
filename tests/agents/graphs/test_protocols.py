"""Users' graphs on the other protocols."""

import json

import pytest
from langchain.agents.middleware import pii

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id
from tests.support.wires import WIRES, frames_of

EMAIL = "ada@example.com"
every_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
needs_hiding_middleware = pytest.mark.skipif(
    not hasattr(pii, "TAG_NOSTREAM"), reason="this PIIMiddleware redacts only after the stream"
)


def send(talk, agent, wire, message):
    turn = wire.turn(talk.thread, message)
    turn.path = turn.path.replace("/agent/", f"/{agent}/") if wire.name != "v3" else turn.path
    turn.body |= dict.fromkeys(turn.body.keys() & {"model", "assistant_id"}, agent)
    turn.body |= {"stream_subgraphs": True} if wire.name == "langgraph" else {}
    return turn.send(talk.server, talk.headers)


def invoke(server, agent, input, **configurable):
    body = {"input": input, "config": {"configurable": configurable}}
    response = server.http.post(f"/{agent}/invoke", json=body)
    assert response.status_code == 200, response.text
    return json.loads(response.text, parse_constant=pytest.fail)["output"]


@every_wire
@pytest.mark.parametrize("agent", ["stock", "fast"])
def test_an_agent_answers(chat, agent, wire):
    message = script(Reply(calls=[Call("work", name=new_id())]), Reply("All done."))
    frames = frames_of(send(chat(agent), agent, wire, message))
    assert wire.succeeded(frames)
    assert wire.answer(frames) == "All done."


@every_wire
@needs_hiding_middleware
def test_redacted_text_is_never_streamed_or_stored(chat, zoo, sim, wire):
    # The script's JSON escapes the @, so that the question itself does not hold the address.
    message = script(Reply(calls=[Call("look_up")]), Reply(f"Write to {EMAIL} today."))
    body = send(chat("private"), "private", wire, message.replace("ada@", "ada\\u0040")).text
    assert "Write to [REDACTED_EMAIL] today." in body
    assert EMAIL not in body
    assert all(name.startswith("zoo.") for name in zoo.files_containing(EMAIL))


@every_wire
def test_odd_values_are_strict_json(chat, wire):
    talk = chat("odd")
    for message in "One", "Two":
        response = send(talk, "odd", wire, message)
        assert wire.succeeded(frames_of(response))
        assert "NaN" not in response.text
    assert "2020 nan kept" in response.text


def test_an_interrupt_in_a_subgraph_takes_its_answer(chat, zoo):
    talk = chat("asking")
    with talk.asking("Hello") as (run_id, events):
        list(events)
    resumed = zoo.http.post(
        f"/api/runs/{run_id}/approve",
        json={"decisions": {zoo.run(run_id)["interrupts"][0]["id"]: "yes"}},
    )
    assert zoo.ended(resumed.json()["id"])["status"] == "completed"
    assert talk.history() == [("user", "Hello"), ("assistant", "You said yes.")]


def test_custom_writes_are_streamed(zoo):
    body = {"assistant_id": "odd", "input": {"messages": []}, "stream_mode": "custom"}
    frames = frames_of(zoo.http.post("/runs/stream", json=body))
    [things] = [frame.data for frame in frames if frame.event == "custom"]
    assert things.pop("handle").startswith("<zoo.Handle")
    assert things == {"bytes": "AP8=", "time": "2020-01-02T00:00:00Z", "nan": None}


def test_history_in_the_input_is_not_said_again(zoo):
    messages = [("user", "Hi"), ("assistant", "Earlier."), ("user", script(Reply("Now.")))]
    input = {"messages": [{"role": role, "content": text} for role, text in messages]}
    body = {"assistant_id": "nested", "input": input, "stream_mode": "messages-tuple"}
    streamed = zoo.http.post("/runs/stream", json=body | {"stream_subgraphs": True}).text
    assert "Now." in streamed
    assert "Earlier." not in streamed


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_graph_without_messages_takes_its_own_input(zoo, on_a_thread):
    def run(agent, input):
        return invoke(zoo, agent, input, **{"thread_id": new_id()} if on_a_thread else {})

    assert run("doubling", {"number": 21}) == {"number": 42}
    assert run("functional", [1, 2, 3]) == 14
    assert run("runnable", script(Reply("Plain text."))) == "Plain text."
