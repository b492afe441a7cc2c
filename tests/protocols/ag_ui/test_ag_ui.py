"""AG-UI's own client, which verifies the order of events, against a running server."""

import json

import pytest

from tailrace.testing import Call, Fault, Reply
from tests.support.frontends import (
    LOCATE,
    PIXEL,
    asking,
    delegating,
    locating,
    on_signal,
    pausing,
    printed_by,
    prompts,
    refunding,
    searching,
    shown_to_model,
    snippet,
)
from tests.support.programs import run_node
from tests.support.server import new_id

YES = {"status": "resolved", "payload": {"approved": True}}


@pytest.fixture
def agent(server, thread):
    def agent(*steps, path="/ag-ui", **options):
        job = {"url": server.url + path, "threadId": thread, "steps": steps} | options
        results = run_node("ag-ui", "agent.js", json.dumps(job))
        assert results[-1]["warnings"] == []
        return results

    return agent


def said(result, role="assistant"):
    return [m.get("content") for m in result["messages"] if m["role"] == role]


def outcome(result):
    return result["events"][-1]["outcome"]


def test_a_turn_with_reasoning_and_a_tool(agent):
    [result] = agent({"send": searching()}, parameters={"runId": "mine"})

    _, thought, looking, found, answer = result["messages"]
    [call] = looking["toolCalls"]
    assert (thought["role"], thought["content"]) == ("reasoning", "I should search.")
    assert (looking["content"], answer["content"]) == ("Looking.", "The Moon.")
    assert json.loads(call["function"]["arguments"]) == {"query": "tides"}
    assert found["toolCallId"] == call["id"]
    assert json.loads(found["content"])["results"]
    last = result["events"][-1]
    assert (last["runId"], last["outcome"]) == ("mine", {"type": "success"})
    assert last["usage"][0]["outputTokens"] > 0


def test_later_messages_regenerating_and_editing(agent, server, sim, thread):
    first, second, edited = searching(), asking("Two."), asking("Other.")

    agent({"send": first}, {"send": second}, {"keep": 6}, {"keep": 5, "send": edited})

    once, again = prompts(sim, second)
    assert once.turns == again.turns
    assert [turn.role for turn in once.turns] == ["user", "assistant", "tool", "assistant", "user"]
    assert [text for role, text in server.history(thread) if role == "user"] == [first, edited]


def test_after_an_error_the_same_run_goes_on_without_repeating_anything(agent, sim):
    query, after = new_id(), asking("Next.")
    failing = Reply("Half an answer.", fault=Fault(kind="cut", after=1, times=1))
    message = asking(Reply("Looking.", calls=[Call("TavilySearch", query=query)]), failing)

    failed, retried, _ = agent({"send": message}, {}, {"send": after})

    assert failed["events"][-1]["type"] == "RUN_ERROR"
    assert [text.strip() for text in said(retried)] == ["Looking.", "Half", "Half an answer."]
    assert len(said(retried, "tool")) == len(sim.seen(query, service="tavily")) == 1
    assert shown_to_model(sim, after)[3:] == ["Half an answer.", after]


def test_an_error_within_a_tool_call_leaves_nothing_open(agent):
    call = Call("TavilySearch", query="a long query " * 20)

    [result] = agent({"send": asking(Reply(calls=[call], fault=Fault(kind="cut", after=2)))})

    assert [event["type"] for event in result["events"][-2:]] == ["TOOL_CALL_END", "RUN_ERROR"]


def test_aborting_stops_the_run(agent, server, thread):
    agent({"send": asking(pausing(new_id())), "at": "two", "leave": True})

    assert server.ended(server.runs(thread_id=thread)[0]["id"])["status"] == "stopped"


def test_a_stop_from_elsewhere_is_cancelled_and_the_thread_goes_on(agent, server, thread):
    stop = {"url": f"{server.url}/ai-sdk/{thread}/stream", "method": "DELETE"}

    stopped, after = agent(
        {"send": asking(pausing(new_id())), "at": "two", "request": stop}, {"send": asking("Next.")}
    )

    assert outcome(stopped) == {"type": "cancelled"}
    assert said(after)[-1] == "Next."


def test_running_again_reconnects_and_completes_the_same_message(agent, sim, shop):
    message = asking(pausing(gate := new_id()))
    with on_signal(shop, lambda: sim.release(gate)) as release:
        _, result = agent(
            {"send": message, "at": "two", "leave": True},
            {"at": "RUN_STARTED", "request": release},
            headers={"X-On-Disconnect": "continue"},
        )

    assert said(result) == ["one two three four"]
    assert len(prompts(sim, message)) == 1


@pytest.mark.parametrize(
    ("answer", "runs"),
    [(YES, 1), (YES | {"payload": {"approved": False}}, 0), ({"status": "cancelled"}, 0)],
)
def test_an_approval(agent, shop, answer, runs):
    order = new_id()

    asked, answered = agent({"send": refunding(order)}, {"answer": answer})

    [interrupt] = outcome(asked)["interrupts"]
    assert interrupt["toolCallId"] == asked["messages"][-1]["toolCalls"][0]["id"]
    assert [m["role"] for m in answered["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert (outcome(answered), len(shop.seen(order))) == ({"type": "success"}, runs)


def test_a_sub_agent_is_suspended_for_an_approval(agent, server, shop, thread):
    order = new_id()

    asked, answered, _ = agent({"send": delegating(order)}, {"answer": YES}, {"send": asking("Hi")})

    def ending(result):
        return [e["outcome"]["type"] for e in result["events"] if e["type"] == "SUBAGENT_FINISHED"]

    assert (ending(asked), ending(answered)) == (["suspended"], ["success"])
    inner = [m for m in answered["messages"] if m.get("subagentRunId") and m["role"] == "assistant"]
    assert [message["content"] for message in inner] == ["One moment.", "Refunded."]
    assert len(shop.seen(order)) == 1
    assert server.history(thread)[1] == ("assistant", "The clerk did it.")


def test_a_tool_that_runs_in_the_browser_with_context(agent, sim):
    message, context = locating(), [{"description": "The open page", "value": "/maps"}]

    asked, result = agent(
        {"send": message}, {"output": "Oslo"}, parameters={"tools": [LOCATE], "context": context}
    )

    assert outcome(asked)["pendingToolCallIds"] == [asked["messages"][-1]["toolCalls"][0]["id"]]
    assert (said(result, "tool"), said(result)[-1]) == (["Oslo"], "You are in Oslo.")
    assert shown_to_model(sim, message)[-1] == "Oslo"
    assert "The open page:\n/maps" in prompts(sim, message)[-1].system


def test_a_browser_tools_result_may_come_with_the_next_message(server, sim, thread):
    first, second = {"id": "1", "role": "user", "content": locating()}, asking("Fine.")
    body = {"threadId": thread, "tools": [LOCATE], "messages": [first]}
    run = server.run(server.http.post("/ag-ui", json=body).headers["X-Run-Id"])
    call = {"id": run["interrupts"][0]["value"]["call_id"], "function": {"name": "locate"}}

    body["messages"] += [
        {"id": "2", "role": "assistant", "toolCalls": [call]},
        {"id": "3", "role": "tool", "toolCallId": call["id"], "content": "Oslo"},
        {"id": "4", "role": "user", "content": second},
    ]
    server.http.post("/ag-ui", json=body).raise_for_status()

    assert shown_to_model(sim, second) == [first["content"], "", "Oslo", second]


def test_a_graphs_state_custom_events_and_interrupts(agent):
    noted, asked, answered = agent(
        {"send": "milk"},
        {"send": "ask"},
        {"answer": {"status": "resolved", "payload": "eggs"}},
        path="/ag-ui/notes",
        initialState={"topic": "shopping", "unknown": 1},
    )

    assert {"type": "CUSTOM", "name": "custom", "value": {"noting": "milk"}} in noted["events"]
    assert outcome(asked)["interrupts"][0]["message"] == "What shall I note?"
    assert answered["state"] == {"topic": "shopping", "notes": ["shopping: milk", "shopping: eggs"]}


def test_a_graphs_state_is_replayed(server, thread):
    messages = [{"id": "1", "role": "user", "content": "milk"}]
    live = server.http.post("/ag-ui/notes", json={"threadId": thread, "messages": messages})

    replay = server.http.get(f"/api/runs/{live.headers['X-Run-Id']}/stream")

    assert '"snapshot":{"notes":["None: milk"]}' in replay.text
    assert replay.text == live.text


def test_an_image_reaches_the_model(agent, sim):
    message, data = asking("A pixel."), PIXEL.partition(",")[2]
    image = {"type": "image", "source": {"type": "data", "value": data, "mimeType": "image/png"}}

    agent({"send": [image, {"type": "text", "text": message}]})

    assert data in json.dumps(prompts(sim, message)[-1].body)


def test_a_client_from_before_version_1_is_sent_no_sub_agents(server, thread):
    message = asking(Reply(calls=[Call("clerk", task=asking("Inner."))]), "Outer.")
    body = {"threadId": thread, "messages": [{"id": "1", "role": "user", "content": message}]}

    stream = server.http.post("/ag-ui", json=body).text

    assert "Outer." in stream
    assert "subagent" not in stream.lower()


def test_the_example_in_the_docs(server):
    [answer] = printed_by("ag-ui", snippet("ag-ui.md", "js", server))

    assert "scripted" in answer
