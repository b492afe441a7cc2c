"""Each chat protocol's reply, stream and transcript, against plain LangGraph's final state."""

import asyncio
import json
from functools import cache

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tailrace.agents.graph import GraphAgent
from tailrace.errors import ConfigError
from tailrace.testing import Fault, Reply, script
from tests.agents.answers import patterns
from tests.agents.answers.clients import CHAT_WIRES, NAMED, Client, token_for
from tests.agents.answers.kinds import (
    CORRECTED,
    FORECAST_RIGHTLY,
    STREAM_AT_ONCE,
    STREAM_ONCE_KNOWN,
)
from tests.support.programs import run_node
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.tokens import bearer, issue
from tests.support.wires import frames_of

QUESTIONS = ["tides", "moons"]
STREAMS = [wire for wire in CHAT_WIRES if wire != "whole"]


@cache
def answers_of(name):
    """What the graph leaves at the end of each turn, with no server."""
    graph = getattr(patterns, name).copy({"checkpointer": InMemorySaver()})
    answers = []
    for question in QUESTIONS:
        input = {"messages": [HumanMessage(question, id=question)]}
        state = asyncio.run(graph.ainvoke(input, {"configurable": {"thread_id": "plain"}}))
        messages = state["messages"]
        turn = messages[[m.id for m in messages].index(question) + 1 :]
        texts = [m.text for m in turn if m.type == "ai" and m.text]
        if "structured_response" in state:
            texts = [state["structured_response"].model_dump_json()]
        elif turn and turn[-1].type == "tool" and turn[-1].name == "quote":
            texts = [turn[-1].text]
        elif not turn and "draft" in state:
            texts = [state["draft"]]
        elif not turn:  # a message with an old id takes the old one's place
            texts = [m.text for m in messages if m.type == "ai"]
        answers.append("\n\n".join(texts))
    return answers


def joined(wire, pieces):
    """Some wires keep messages apart by themselves, and send no blank line."""
    return "".join(pieces).replace("\n\n", "") if wire in ("ag_ui", "ai_sdk") else "".join(pieces)


@pytest.mark.parametrize("graph", FORECAST_RIGHTLY + CORRECTED)
def test_every_protocol_gives_what_the_graph_leaves(server, graph):
    answers = answers_of(graph)
    for wire in CHAT_WIRES:
        client = Client(server, f"{graph}-{wire}", wire)
        for turn, (question, answer) in enumerate(zip(QUESTIONS, answers, strict=True)):
            pieces = client.ask(question)
            told, expected = joined(wire, pieces), joined(wire, [answer])
            if wire == "whole" or graph in FORECAST_RIGHTLY:
                assert told == expected, (wire, turn)
            else:
                assert told.endswith(expected), (wire, turn)
            streams = graph in STREAM_AT_ONCE or (graph in STREAM_ONCE_KNOWN and turn > 0)
            if streams and wire != "whole":
                assert max(len(piece.split()) for piece in pieces) == 1, (wire, turn)
        assert client.history("assistant") == [*filter(None, answers)], wire
        assert client.history("user") == QUESTIONS, wire
        assert not client.has_forked(), wire
        assert "door code" not in json.dumps(client.state()), wire


@pytest.mark.parametrize("wire", STREAMS)
@pytest.mark.parametrize("graph", ["routed", "hidden", "redacting_output"])
def test_structured_and_hidden_calls_are_in_no_frame(server, graph, wire):
    client = Client(server, graph, wire)
    client.ask("tides")
    assert "INTERNAL" not in client.response.text


def test_a_call_that_was_not_the_answer_is_not_streamed_again(server):
    client = Client(server, "grading", "openai")
    told = ["".join(client.ask(question)) for question in QUESTIONS]
    assert told[0].startswith("INTERNAL")
    assert told[1] == answers_of("grading")[1]


def test_answer_nodes_stream_at_once_and_alone(server):
    for agent in "named_writer", "named_answer":
        pieces = Client(server, agent, "openai").ask("tides")
        assert pieces == ["The", " answer", " to", " tides", " is", " here."]


def test_answer_nodes_must_exist():
    with pytest.raises(ConfigError, match=r"'wirte'.*It has: write"):
        GraphAgent("mine", patterns.template, answer_nodes=["wirte"])


def test_notes_are_shown_as_activity(server):
    def notes(wire, read):
        client = Client(server, "research", wire)
        client.ask("tides")
        return "".join(filter(None, (read(frame.data) for frame in client.frames)))

    shown = [
        notes("v3", lambda e: e["type"] == "sub_agent_chunk" and e["content_text"]),
        notes("ag_ui", lambda e: e["type"] == "ACTIVITY_SNAPSHOT" and e["content"]["text"]),
        notes("ai_sdk", lambda e: e.get("type") == "data-activity" and e["data"]["text"]),
    ]
    assert [text.count("INTERNAL") for text in shown] == [4, 4, 4]


def test_the_langgraph_stream_has_each_model_call_once(server):
    input = {"messages": [{"type": "human", "content": "tides"}]}
    body = {"assistant_id": "condensing", "input": input, "stream_mode": "messages-tuple"}
    frames = frames_of(server.http.post("/runs/stream", json=body))
    text = "".join(frame.data[0]["content"] for frame in frames if frame.event == "messages")
    assert text == "INTERNAL notes on Rephrase tides.The answer to tides is here."


def test_an_ag_ui_client_loses_the_text_that_was_replaced(server, thread):
    job = {"url": f"{server.url}/ag-ui/guarded", "threadId": thread, "steps": [{"send": "Code?"}]}
    [result] = run_node("ag-ui", "agent.js", json.dumps(job))
    assert " 4821." in json.dumps(result["events"])
    assert "door code" not in json.dumps(result["messages"])
    assert (result["messages"][-1]["content"], result["warnings"]) == ("I cannot share that.", [])


def test_a_client_that_kept_only_the_old_text_cannot_bring_it_back(server):
    client = Client(server, "guarded_by_removal", "openai")
    client.ask("Code?")
    client.messages[-1]["content"] = "The door code is 4821."
    client.ask("Again?")
    assert "door code" not in json.dumps([client.state(), client.history("assistant")])


def test_parallel_branches_do_not_break_the_ai_sdk(server, thread):
    steps = [{"send": question} for question in QUESTIONS]
    job = {"library": "ai6", "api": f"{server.url}/ai-sdk/branches", "id": thread, "steps": steps}
    for result in run_node("ai-sdk", "chat.js", json.dumps(job)):
        texts = [p["text"] for p in result["messages"][-1]["parts"] if p["type"] == "text"]
        assert (result["status"], texts) == ("ready", answers_of("branches")[0].split("\n\n"))


@pytest.mark.parametrize("wire", ["ag_ui", "ai_sdk", "whole"])
@pytest.mark.parametrize("graph", ["instructed", "instructed_appended"])
def test_a_graph_sees_the_current_system_message(server, graph, wire):
    client = Client(server, graph, wire)
    for system in None, "On /maps.", "On /maps.", "On /cart.", None, "On /help.":
        assert "".join(client.ask(new_id(), system)) == (system or "")
    assert client.state()["messages"][0]["content"] == "On /help."
    assert len(client.history("user")) == 6


@pytest.mark.parametrize(
    ("graph", "answer"),
    [
        ("edited_in_review", "Better."),
        ("published", "On tides, see [1] and more."),
        ("confirming", "The answer to tides is here."),
    ],
)
def test_a_turn_that_pauses_has_its_answer_once(server, graph, answer):
    client = Client(server, graph, "openai")
    client.send("tides")
    [asked] = server.run(client.run_id)["interrupts"]
    body = {"decisions": {asked["id"]: "Better."}}
    resumed = server.http.post(f"/api/runs/{client.run_id}/approve", json=body).json()
    frames = frames_of(server.http.get(f"/api/runs/{resumed['id']}/stream"))
    assert NAMED["openai"].answer(frames) == answer
    assert client.history("assistant") == [answer]


def test_a_retry_tells_an_answer_that_was_held_back(server):
    client = Client(server, "failing_later", "whole")
    client.send("tides")
    assert client.response.status_code == 500
    [choice] = client.turn.send(server).json()["choices"]
    assert (
        [choice["message"]["content"]] == client.history("assistant") == answers_of("template")[:1]
    )


def test_a_stop_keeps_each_branch_whole(server, thread):
    with server.asking("tides", thread, token_for(server, "stalling")) as response:
        events, run_id = events_of(response), response.headers["X-Run-Id"]
        assert next(events)["content"] == "The"
        wait_until(lambda: "is here" in server.http.get(f"/threads/{thread}/state").text)
        server.http.post(f"/api/runs/{run_id}/cancel").raise_for_status()
        assert text_of(events) == "\n\nThe answer to tides is here."
    assert server.history(thread)[1] == ("assistant", "The\n\nThe answer to tides is here.")


def test_an_answer_that_cannot_be_logged_fails_its_run(server):
    body = {"model": "unsayable", "messages": [{"role": "user", "content": "Hello"}]}
    reply = server.http.post("/v1/chat/completions", json=body)
    assert reply.json()["error"]["code"] == "internal_error"


def test_a_providers_structured_output_is_not_the_answer(server):
    client = Client(server, "routed_by_provider", "v3")
    assert client.ask(script(Reply("Only this."))) == ["Only", " this."]
    assert "fraud_risk" not in client.response.text


def test_a_whole_reply_has_only_the_attempt_that_succeeded(server):
    reply = Reply(tokens=6, fault=Fault(kind="cut", after=3, times=1))
    client = Client(server, "retrying_provider", "whole")
    assert client.ask(script(reply, text=new_id())) == client.history("assistant") == [reply.answer]


def test_the_console_folds_activity_and_drops_what_was_replaced(server):
    def frames(agent):
        body = {"thread_id": new_id(), "agent": agent, "content": "tides"}
        reply = server.http.post("/console/messages", json=body).raise_for_status()
        return [json.loads(line) for line in reply.text.splitlines() if line]

    puts = [frame[3] for frame in frames("summarising") if frame[0] == "put"]
    assert ["<summary>summarise<" in html for html in puts] == [False, True]
    assert frames("guarded_in_place")[-2:] == [["drop", 1], ["end", "completed"]]


def test_a_shared_token_gets_the_shared_summary(server, thread):
    headers = bearer(issue(server, "shared", agent="sharing"))
    input = {"messages": [{"type": "human", "content": "Hello"}]}
    body = {"assistant_id": "sharing", "input": input, "if_not_exists": "create"}
    for route in "wait", "stream":
        reply = server.http.post(
            f"/threads/{thread}-{route}/runs/{route}", json=body, headers=headers
        )
        assert '"summary":"So far, so good."' in reply.text


def test_a_call_that_fails_after_only_reasoning_leaves_nothing(server, sim, thread):
    fault = Fault(kind="error", after=2, times=1)
    message = script(Reply("Yes.", reasoning="Hm hm hm", fault=fault), text=thread)
    assert text_of(server.ask(message, thread)) == "Yes."
    assert len(sim.seen(thread)) == 2
    assert server.history(thread)[1:] == [("assistant", "Yes.")]
