"""The AI SDK's own chat class, against a running server."""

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
from tests.support.tokens import bearer, issue

both_versions = pytest.mark.parametrize("library", ["ai", "ai6"])


@pytest.fixture
def library():
    return "ai"


@pytest.fixture
def chat(server, thread, library):
    def chat(*steps, path="/ai-sdk", last_only=False, **body):
        job = {"library": library, "api": server.url + path, "id": thread, "body": body}
        return run_node(
            "ai-sdk", "chat.js", json.dumps(job | {"steps": steps, "lastOnly": last_only})
        )

    return chat


def parts(result):
    """The last message's parts, each with its text or its state."""
    shown = (p for p in result["messages"][-1]["parts"] if p["type"] != "step-start")
    return [(p["type"], p.get("text", p.get("state"))) for p in shown]


@both_versions
def test_a_turn_with_reasoning_a_tool_and_sources(chat, server):
    [result] = chat({"send": searching()})

    assert (result["status"], result["finishReason"], result["toolCalls"]) == ("ready", "stop", [])
    assert [part for part in parts(result) if part[0] != "source-url"] == [
        ("reasoning", "I should search."),
        ("text", "Looking."),
        ("tool-TavilySearch", "output-available"),
        ("text", "The Moon."),
    ]
    answer = result["messages"][-1]
    tool = next(part for part in answer["parts"] if "toolCallId" in part)
    sources = [part["url"] for part in answer["parts"] if part["type"] == "source-url"]
    assert tool["input"] == {"query": "tides"}
    assert sources == [page["url"] for page in tool["output"]["results"]] != []
    usage = server.run(answer["metadata"]["runId"])["usage"]
    assert answer["metadata"]["usage"]["outputTokens"] == usage["output_tokens"] > 0


def test_later_messages_regenerating_and_editing(chat, server, sim, thread):
    first, second, edited = searching(), asking("Two."), asking("Other.")

    *_, regenerated, result = chat(
        {"send": first}, {"send": second}, {"regenerate": True}, {"edit": [2, edited]}
    )

    assert len(regenerated["messages"]) == len(result["messages"]) == 4
    once, again = prompts(sim, second)
    assert once.turns == again.turns
    assert [turn.role for turn in once.turns] == ["user", "assistant", "tool", "assistant", "user"]
    assert [text for role, text in server.history(thread) if role == "user"] == [first, edited]


@both_versions
def test_after_an_error_regenerate_goes_on_without_repeating_tools(chat, sim):
    query = new_id()
    failing = Reply("Half an answer.", fault=Fault(kind="cut", after=2, times=1))
    message = asking(Reply(calls=[Call("TavilySearch", query=query)]), failing)

    failed, retried = chat({"send": message}, {"regenerate": True})

    assert failed["status"] == "error"
    assert "Anthropic" in failed["error"]
    assert retried["status"] == "ready"
    assert parts(retried)[0] == ("tool-TavilySearch", "output-available")
    assert parts(retried)[-1] == ("text", "Half an answer.")
    assert len(sim.seen(query, service="tavily")) == 1


def test_a_stop_from_the_route_is_an_error_and_the_chat_goes_on(chat, server, thread):
    stop = {"url": f"{server.url}/ai-sdk/{thread}/stream", "method": "DELETE"}

    stopped, after = chat(
        {"send": asking(pausing(new_id())), "at": "two", "request": stop}, {"send": asking("Next.")}
    )

    assert (stopped["status"], stopped["error"]) == ("error", "The run was stopped.")
    assert parts(after) == [("text", "Next.")]
    assert [role for role, _ in server.history(thread)] == ["user", "assistant"] * 2


def test_a_message_after_stop_ends_the_run_that_nobody_reads(chat, server, thread):
    left, after = chat(
        {"send": asking(pausing(new_id())), "at": "two", "leave": True}, {"send": asking("Next.")}
    )

    assert (left["status"], parts(after)) == ("ready", [("text", "Next.")])
    assert [run["status"] for run in server.runs(thread_id=thread)] == ["completed", "stopped"]


@both_versions
def test_resuming_rebuilds_the_message_from_before_its_approval(chat, sim, shop):
    gate = new_id()
    with on_signal(shop, lambda: sim.release(gate)) as release:
        *_, resumed, idle = chat(
            {"send": refunding(gate, pausing(gate))},
            {"approve": True, "at": "two", "leave": True},
            {"resume": True, "at": "two", "request": release},
            {"resume": True},
        )

    assert len(resumed["messages"]) == 2
    assert parts(resumed) == [
        ("text", "One moment."),
        ("tool-refund", "output-available"),
        ("text", "one two three four"),
    ]
    assert idle == resumed


def test_a_reloaded_page_gets_the_answer_that_it_missed(chat, server, sim, thread):
    gate = new_id()
    chat({"send": asking(pausing(gate)), "at": "two", "leave": True}, path="/ai-sdk/clerk")
    sim.release(gate)
    server.ended(server.runs(thread_id=thread)[0]["id"])

    [result] = chat({"resume": True}, path="/ai-sdk/clerk")

    assert parts(result) == [("text", "one two three four")]
    assert server.http.get(f"/ai-sdk/clerk/{thread}/stream").status_code == 204


@both_versions
@pytest.mark.parametrize(
    ("approved", "state"), [(True, "output-available"), (False, "output-denied")]
)
def test_an_approval(chat, shop, approved, state):
    order = new_id()

    asked, answered = chat({"send": refunding(order)}, {"approve": approved})

    assert (asked["status"], asked["finishReason"]) == ("ready", "tool-calls")
    assert parts(asked)[-1] == ("tool-refund", "approval-requested")
    assert len(answered["messages"]) == 2
    assert parts(answered)[1:] == [("tool-refund", state), ("text", "Refunded.")]
    assert len(shop.seen(order)) == approved


def test_a_sub_agents_approval_gets_a_part_of_its_own(chat, shop):
    order = new_id()

    asked, answered = chat({"send": delegating(order)}, {"approve": True})

    assert parts(asked) == [
        ("tool-clerk", "input-available"),
        ("tool-refund", "approval-requested"),
    ]
    assert parts(answered) == [
        ("tool-clerk", "output-available"),
        ("tool-refund", "output-available"),
        ("text", "The clerk did it."),
    ]
    assert len(shop.seen(order)) == 1


def test_a_tool_that_runs_in_the_browser(chat, sim):
    message = locating()

    _, result = chat({"send": message}, {"output": {"city": "Oslo"}}, tools={"locate": LOCATE})

    assert [call["toolName"] for call in result["toolCalls"]] == ["locate"]
    assert parts(result) == [("tool-locate", "output-available"), ("text", "You are in Oslo.")]
    assert shown_to_model(sim, message)[-1] == '{"city":"Oslo"}'


@pytest.mark.parametrize("last_only", [False, True])
def test_calls_of_every_kind_in_one_step(chat, shop, last_only):
    order = new_id()
    refunds = [Call("refund", order=f"{order}-{n}") for n in "12"]
    calls = [Call("TavilySearch", query="tides"), *refunds, Call("locate")]

    *_, result = chat(
        {"send": asking(Reply(calls=calls), "Done.")},
        {"output": "Oslo"},
        {"approve": True},
        tools={"locate": LOCATE},
        last_only=last_only,
    )

    states = [state for kind, state in parts(result) if kind != "source-url"]
    assert states == [*["output-available"] * 4, "Done."]
    assert (len(shop.seen(order)), len(result["toolCalls"])) == (2, 1)


def test_regenerating_a_turn_that_waits_asks_again(chat, server, shop, thread):
    order = new_id()

    *_, result = chat({"send": refunding(order)}, {"regenerate": True}, {"approve": True})

    assert parts(result)[1:] == [("tool-refund", "output-available"), ("text", "Refunded.")]
    assert (len(shop.seen(order)), len(server.history(thread))) == (1, 2)


def test_a_file_reaches_the_model_and_is_not_taken_for_an_edit(chat, server, sim, thread):
    first, second = asking("A pixel."), asking("Still a pixel.")
    image = {"type": "file", "mediaType": "image/png", "url": PIXEL}

    chat({"send": {"text": first, "files": [image]}}, {"send": second})

    assert json.dumps(prompts(sim, second)[-1].body).count(PIXEL.partition(",")[2]) == 1
    assert len(server.history(thread)) == 4


def test_a_file_that_is_refused_does_not_end_the_chat(chat, sim):
    second, third = asking("Fine."), asking("Still fine.")
    file = {"type": "file", "mediaType": "application/zip", "url": "data:;base64,UEsDBP8A/wA="}

    refused, _, result = chat(
        {"send": {"text": "Read this", "files": [file]}}, {"send": second}, {"send": third}
    )

    assert "cannot be attached" in refused["error"]
    assert parts(result) == [("text", "Still fine.")]
    assert "could not be read" in shown_to_model(sim, third)[0]


def test_a_graphs_custom_data_and_interrupts_are_data_parts(chat):
    noted, asked = chat({"send": "milk"}, {"send": "ask"}, path="/ai-sdk/notes")

    assert noted["data"] == [{"type": "data-custom", "data": {"noting": "milk"}}]
    assert asked["data"][-1]["data"] == "What shall I note?"
    assert asked["status"] == "error"


def test_an_interrupt_answered_elsewhere_goes_on_in_the_same_message(chat, server):
    [asked] = chat({"send": "ask"}, path="/ai-sdk/notes")
    message = asked["messages"][-1]
    decisions = {message["parts"][-1]["id"]: "eggs"}
    path = f"/api/runs/{message['metadata']['runId']}/approve"
    server.http.post(path, json={"decisions": decisions}).raise_for_status()

    [resumed] = chat({"resume": True}, path="/ai-sdk/notes")

    assert resumed["messages"][-1]["id"] == message["id"]
    assert resumed["data"][-1]["data"] == {"noting": "eggs"}


def test_a_chat_is_resumed_and_stopped_only_by_its_owner(server, thread):
    path = f"/ai-sdk/{thread}/stream"
    other, shared = bearer(issue(server, "owner")), bearer(issue(server, "shared"))

    with server.asking(asking(pausing(new_id())), thread) as response:
        for method in "GET", "DELETE":
            assert server.http.request(method, path, headers=other).status_code == 204
            assert server.http.request(method, path, headers=shared).status_code == 403
        assert server.run(response.headers["X-Run-Id"])["status"] == "running"


def test_the_example_in_the_docs(server):
    [answer] = printed_by("ai-sdk", snippet("ai-sdk.md", "js", server))

    assert "scripted" in answer
