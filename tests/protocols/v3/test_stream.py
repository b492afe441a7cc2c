import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import loads
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage

from tailrace.testing import Call, Fault, Reply, script
from tests.support.programs import require, run_node
from tests.support.server import new_id
from tests.support.server import text_of as chatbot_text
from tests.support.v3 import V3, events_in, text_of
from tests.support.versions import needs

pytestmark = pytest.mark.filterwarnings("ignore:The function `loads` is in beta")
MODELS = ["anthropic:sonnet", "openai:default", "groq:default", "compatible:local"]


def load(event):
    return loads(event["data"], allowed_objects=[AIMessage, AIMessageChunk, ToolMessage])


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def with_a_tool(text="Where is it?"):
    looking = Reply("Looking.", reasoning="Use order", calls=[Call("order", order_id="ARG-17")])
    return script(looking, Reply("On its way."), text=text)


def test_the_events_of_a_turn(v3, server):
    response = v3.post(script(Reply("Hello there")))
    first, second, whole, last = events_in(response.iter_lines())
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert first | {"data": None} == {
        "type": "langchain_message_chunk",
        "message_class": "AIMessageChunk",
        "content_text": first["content_text"],
        "data": None,
        "metadata": {"event_number": 1, "stream_mode": "messages", "debug": False},
    }
    assert (whole["type"], whole["message_class"]) == ("langchain_message", "AIMessage")
    assert whole["metadata"]["node_name"] == "model"
    assert whole["metadata"]["is_sub_agent_response"] is False
    joined = load(first) + load(second)
    assert (joined.content, joined.id) == ("Hello there", load(whole).id)
    assert whole["content_text"] == load(whole).content == "Hello there"
    run = server.run(response.headers["X-Run-Id"])
    assert last["type"] == "stream_complete"
    assert last["metadata"]["usage"]["output_tokens"] == run["usage"]["output_tokens"] > 0
    assert last["metadata"]["model_name"] == "anthropic:claude-sonnet-5-6"
    assert last["metadata"]["total_events"] == 4


def test_any_text_arrives_unchanged_and_loads(server):
    echo = V3(server, agent="mine")
    awkward = st.sampled_from(['"', "\\", "%b", "%", "\n\n", "\0", "\u2028", "😀", '"content":""'])

    @settings(max_examples=20)
    @given(st.lists(awkward | st.text(max_size=3), max_size=8).map("".join))
    def check(text):
        chunk, whole, _ = echo.ask(f"a{text}")
        assert chunk["content_text"] == load(chunk).content == load(whole).content == f"a{text}"

    check()


def test_a_conversation_id_keeps_the_history_and_none_starts_afresh(v3, sim, thread):
    for conversation in thread, None:
        v3.ask("First", conversation)
        v3.ask(marker := new_id(), conversation)
        assert len(sim.seen(marker)[0].turns) == (3 if conversation else 1)


@pytest.mark.parametrize("model", MODELS)
def test_without_debug_no_tool_shows_anywhere(v3, model):
    response = v3.post(with_a_tool(), model_name=model)
    assert text_of(events_in(response.iter_lines())) == "Looking.\n\nOn its way."
    for trace in "order", "ARG-17", "tool", "call":
        assert trace not in response.text


@pytest.mark.parametrize("model", MODELS)
def test_debug_keeps_calls_results_and_reasoning(v3, model):
    events = v3.ask(with_a_tool(), model_name=model, debug=True)
    asked, result, answer = map(load, of_type(events, "langchain_message"))
    chunks = [load(event) for event in of_type(events, "langchain_message_chunk")]
    joined = sum((chunk for chunk in chunks if chunk.id == asked.id), AIMessageChunk(""))
    assert joined.tool_calls == asked.tool_calls
    assert asked.tool_calls[0]["args"] == {"order_id": "ARG-17"}
    assert "/eu/orders/ARG-17" in result.content
    assert chunks[0].content_blocks[0]["type"] == "reasoning"
    assert text_of(events) == "Looking.\n\nOn its way."
    used = sum(message.usage_metadata["total_tokens"] for message in (asked, answer))
    assert events[-1]["metadata"]["usage"]["total_tokens"] == used


def test_sub_agents_stream_apart_from_the_answer(v3):
    tasks = [script(Reply(f"Found {n}", reasoning="Let me see"), text=f"TASK-{n}") for n in "ab"]
    calls = [Call("researcher", task=task) for task in tasks]
    events = v3.ask(script(Reply(calls=calls), Reply("Both found.")))
    assert text_of(events) == "Both found."
    assert "TASK-" not in json.dumps(events)
    by_call = {}
    for event in events:
        if call_id := event["metadata"].get("tool_call_id"):
            assert event["metadata"]["sub_agent_name"] == "researcher"
            by_call.setdefault(call_id, []).append(event)
    assert {text_of(own, "sub_agent_chunk") for own in by_call.values()} == {"Found a", "Found b"}
    assert [text_of(own, "thought") for own in by_call.values()] == ["Let me see"] * 2
    whole = of_type(events, "langchain_message")
    assert [event["metadata"]["is_sub_agent_response"] for event in whole] == [True, True, False]
    used = sum(load(event).usage_metadata["total_tokens"] for event in whole)
    assert events[-1]["metadata"]["usage"]["total_tokens"] > used  # the calling step has no text


def test_a_failed_sub_agent_is_an_error_only_if_it_ends_the_run(v3, server):
    task = script(Reply(fault=Fault(status=400)))
    events = v3.ask(script(Reply(calls=[Call("researcher", task=task)]), Reply("Sorry.")))
    assert of_type(events, "sub_agent_chunk")[0]["metadata"]["error_code"] == "SUB_AGENT_ERROR"
    assert (text_of(events), of_type(events, "error")) == ("Sorry.", [])
    *_, error, _ = V3(server, agent="mine").ask("delegate")
    assert error["data"]["error_code"] == "SUB_AGENT_ERROR"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(fault=Fault(status=429, retry_after=60)), "RATE_LIMIT_ERROR"),
        (Reply(fault=Fault(status=401)), "AUTH_ERROR"),
        (Reply(fault=Fault(status=400)), "INVALID_REQUEST_ERROR"),
        (Reply(tokens=9, fault=Fault(kind="cut", after=3)), "LLM_CALLBACK_ERROR"),
    ],
)
def test_a_failure_is_an_error_and_then_the_last_event(v3, reply, code):
    *_, error, last = events = v3.ask(script(reply))
    assert (error["type"], error["data"]["error_code"]) == ("error", code)
    assert error["data"]["error"].endswith(".")
    assert (last["type"], last["metadata"]["total_events"]) == ("stream_complete", len(events))


def test_running_out_of_steps_is_a_timeout(server):
    *_, error, _ = V3(server, agent="mine").ask("loop")
    assert error["data"]["error_code"] == "TIMEOUT_ERROR"


def test_a_silent_model_times_out(serve):
    v3 = V3(serve(env={"TAILRACE_PROVIDER_SILENCE_SECONDS": 0.5}))
    *_, error, _ = v3.ask(script(Reply(tokens=9, fault=Fault(kind="silence", after=2))))
    assert error["data"]["error_code"] == "STREAM_TIMEOUT"


def test_both_keep_alives_come_and_a_stop_is_no_success(v3):
    with v3.asking(script(Reply("Never", gate=new_id()))) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(4)] == [": keep-alive", "", "data: ", ""]
        v3.http.post(f"/api/runs/{response.headers['X-Run-Id']}/cancel")
        error, last = events_in(lines)
    assert (error["data"]["error_code"], last["metadata"]["status"]) == ("STOPPED", "stopped")


def test_a_stream_is_rejoined_after_any_event(v3):
    events = v3.ask(with_a_tool(), debug=True)
    for after in 0, 3, len(events) - 1:
        assert v3.replay(events[-1]["metadata"]["run_id"], after) == events[after:]


def test_overrides_reach_the_tool_for_one_run_and_are_not_stored(v3, server, shop):
    for order, overrides in ("o-1", {"REGION": "north-pole", "N": 1, "X": None}), ("o-2", {}):
        message = script(Reply(calls=[Call("order", order_id=order)]), Reply("Done"))
        v3.ask(message, environment_overrides=overrides)
    paths = [request["path"] for request in shop.seen("/orders/o-")]
    assert paths == ["/north-pole/orders/o-1", "/eu/orders/o-2"]
    assert server.files_containing("north-pole") == []


def test_a_channel_gets_the_draft_of_a_skill(v3, server, sim, tmp_path):
    (folder := tmp_path / "returns").mkdir()
    (folder / "SKILL.md").write_text("---\nname: returns\ndescription: DRAFT-RULES\n---\nBe kind.")
    assert server.command("skill", "add", folder).returncode == 0
    for channel in None, "tester", "previewer":
        v3.ask(marker := new_id(), channel=channel)
        assert ("DRAFT-RULES" in sim.seen(marker)[0].system) is bool(channel)


def test_metadata_is_stored_and_filters_runs(v3, server, thread):
    kept = {"user_id": 42, "custom_tags": {"plan": thread}, "browser_device": "phone"}
    events = v3.ask("Hi", **kept, page_url=None, api_key="sk-1", environment_override={"A": "b"})
    (run,) = server.runs(**{"metadata.user_id": "42", "metadata.custom_tags.plan": thread})
    assert (run["id"], run["metadata"]) == (events[-1]["metadata"]["run_id"], kept)
    assert server.runs(**{"metadata.user_id": "43"}) == []


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"user_input": None}, 422, "user_input"),
        ({"user_input": " "}, 400, "empty"),
        ({"user_input": []}, 400, "empty"),
        ({"user_input": [{"type": "tool_use"}]}, 422, "user_input.0"),
        ({"user_input": [{"type": ["text"]}]}, 422, "user_input.0"),
        ({"user_input": [{"type": "text", "text": 1}]}, 422, "user_input.0.text"),
        ({"conversation_id": "x" * 257}, 400, "256"),
        ({"model_name": "openai:gpt-6.3-astra"}, 400, "Use one of anthropic:"),
        ({"reasoning_effort": "max"}, 422, "'high'"),
        ({"channel": "beta"}, 422, "'tester'"),
        ({"environment_overrides": {"A": ["b"]}}, 422, "environment_overrides.A"),
        ({"custom_tags": {"a": "x" * 70_000}}, 413, "65,536"),
    ],
)
def test_a_bad_request_is_refused_before_the_run(v3, fields, status, said):
    response = v3.post("Hi", **fields)
    assert (response.status_code, "X-Run-Id" in response.headers) == (status, False)
    assert said in response.json()["detail"]


def test_odd_but_usable_input_is_taken(v3):
    events = v3.ask("a\0b\ud800", 12345, debug=None, channel=None, verbosity=" LOW", model_name="")
    assert events[-1]["metadata"]["status"] == "completed"


def test_every_listed_model_answers_under_each_of_its_names(v3):
    listing = v3.http.get("/v3/agent/models").json()
    assert listing["default_model"] == "anthropic:claude-sonnet-5-6"
    names = {model["id"]: model["id"] for model in listing["models"]}
    names |= {"Haiku": "anthropic:claude-haiku-5-5", "gpt-4o": "openai:gpt-4o"}
    for name, model in names.items():
        done = v3.ask("Hi", model_name=name, reasoning_effort="low", verbosity="low")[-1][
            "metadata"
        ]
        assert (done["status"], done["model_name"]) == ("completed", model)


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        pytest.param(
            "anthropic:sonnet", {"output_config"}, marks=needs("langchain-anthropic", "1.9")
        ),
        pytest.param(
            "openai:default", {"reasoning", "text"}, marks=needs("langchain-openai", "1.8")
        ),
        ("groq:default", {"reasoning_effort"}),
        ("anthropic:old", set()),
        ("openai:old", set()),
        ("compatible:local", set()),
    ],
)
def test_effort_and_verbosity_reach_only_models_that_take_them(v3, sim, model, sent):
    v3.ask(marker := new_id(), model_name=model, reasoning_effort="high", verbosity="high")
    (seen,) = sim.seen(marker)
    assert {name for name, value in seen.body.items() if '"high"' in json.dumps(value)} == sent


def test_a_token_is_for_its_own_agent_and_an_admin_names_one(v3, server):
    path = "/v3/agent/models?agent=mine"
    assert v3.http.get(path).status_code == 403
    assert V3(server, "admin").http.get(path).json() == {"default_model": None, "models": []}


def test_the_javascript_client_runs_beside_an_open_stream_agent(server):
    token = V3(server, "shared", allowed=("debug",)).token
    task = script(Reply("Found", reasoning="Hm"))
    calls = [Call("search", query="sleep:0.5"), Call("researcher", task=task)]
    message = script(Reply(calls=calls, reasoning="So"), Reply('Say "é\u2028" now'))
    for debug in "false", "true":
        got = run_node("v3", "client.mjs", server.url, token, message, debug)
        assert got["rendered"] == got["loadedText"] == 'Say "é\u2028" now'
        assert (got["errors"], got["usage"]["total_tokens"] > 0) == ([], True)
        assert got["calls"] == ["search", "researcher"] * (debug == "true")
        assert ("ToolMessage" in got["classes"]) is (debug == "true")
    assert chatbot_text(server.ask(script(Reply("No token")))) == "No token"


SPEC = Path(__file__).parents[4] / "shared" / "spec" / "v3_agent_stream.txt"


@pytest.mark.skipif(not SPEC.exists(), reason=f"there is no {SPEC}")
def test_the_client_of_the_published_spec_runs_unchanged(server, thread):
    client = re.search(r"const res = .*?\n}\n", SPEC.read_text(), re.DOTALL)[0]
    around = f"""
        const AGENT_TOKEN = '{V3(server, "shared").token}', conversationId = '{thread}';
        const renderToken = (text) => process.stdout.write(text), showError = console.error;
        const finishTurn = (usage) => console.log(` (${{usage.total_tokens > 0}})`);
    """
    code = around + re.sub(r"https://[^/]+", server.url, client)

    command = [require("node"), "--input-type=module", "--eval", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert re.fullmatch(r"This is a scripted answer.* \(true\)\n", done.stdout)
    assert done.stderr == ""
