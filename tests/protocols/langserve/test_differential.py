"""The same runnables, served by LangServe and by Tailrace, give the same results."""

import json
import operator
import re
import socket
import subprocess
import sys
from functools import reduce
from pathlib import Path

import httpx
import pytest
from langchain_core.messages import AIMessageChunk

from tailrace.testing import Call, Reply, script
from tests.protocols.langserve.wire import asked, data_in, log_in
from tests.support.server import clean_environment

CALLING = Reply("Let me look.", calls=[Call("weather", city="Oslo")])
INPUTS = {
    "react": asked(script(CALLING, Reply("It is sunny in Oslo.")))["input"],
    "rag": script(Reply("The Moon does.")),
    "sourced": {"q": script(Reply(tokens=40))},
    "extract": script(Reply('{"a": [1, 2], "b": "two words"}')),
    "chat": {"history": [{"type": "human", "content": script(Reply("Good day to you."))}]},
    "completion": {"word": "hello"},
    "tally": {"numbers": [1]},
}
FILTERS = [
    {},
    {"include_names": ["weather", "Shelf", "inner"]},
    {"include_types": ["llm", "tool"]},
    {"include_tags": ["answer", "graph:step:1"]},
    {"exclude_names": ["model", "ChatOpenAI", "double"]},
    {"exclude_types": ["chain"]},
    {"exclude_tags": ["seq:step:1"]},
    {"include_types": ["chain"], "include_names": ["weather"], "exclude_tags": ["graph:step:2"]},
    {"include_names": []},
]
ID = re.compile(r"(lc_)?[0-9a-f]{8}-[0-9a-f-]{27}|(?<=[_-])[0-9a-f]{24}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+00:00")


@pytest.fixture(scope="module")
def langserve(sim):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("reference.py"), str(listener.fileno())],
            env=clean_environment() | sim.environment(),
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=90) as client:
            yield client
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def both(langserve, runnables):
    def both(name, route, **body):
        body = {"input": INPUTS[name]} | body
        return [http.post(f"/{name}/{route}", json=body) for http in (runnables.http, langserve)]

    return both


def anonymous(value):
    """Without ids, times, and the metadata in which LangServe describes itself."""

    def tidy(found):
        return {k: v for k, v in found.items() if k != "id" and not k.startswith("__")}

    return json.loads(TIME.sub("TIME", ID.sub("ID", json.dumps(value))), object_hook=tidy)


def summed(chunks):
    """What a chat model's chunks add up to."""
    total = reduce(operator.add, (AIMessageChunk(**chunk) for chunk in chunks))
    return [total.text, total.tool_calls, total.usage_metadata, total.response_metadata]


def text_of(token):
    return token if isinstance(token, str) else "".join(block.get("text", "") for block in token)


def comparable_log(response):
    log = log_in(response)
    for entry in log["logs"].values():
        if entry["type"] == "llm" and entry["streamed_output"]:
            entry["streamed_output"] = summed(entry["streamed_output"])
            entry["streamed_output_str"] = "".join(map(text_of, entry["streamed_output_str"]))
    return anonymous(log)


def comparable_events(response, filters):
    """Each step's events, in order. Steps that run at the same time may interleave in any way."""
    events = data_in(response)
    names = {event["run_id"]: event["name"] for event in events}
    steps = {}
    for event in events:
        event["parent_ids"] = [names.get(parent) for parent in event["parent_ids"]]
        if filters:  # LangServe then gives the run's input to whichever step it shows first
            event["data"].pop("input", None)
        steps.setdefault(event["run_id"], []).append(event)
    for step in steps.values():
        if tokens := [event for event in step if event["event"] == "on_chat_model_stream"]:
            total = summed(event["data"]["chunk"] for event in tokens)
            step[:] = [step[0], tokens[0] | {"data": total}, step[-1]]
    return sorted(anonymous([*steps.values()]), key=lambda step: step[0]["name"])


@pytest.mark.parametrize("filters", FILTERS, ids=lambda filters: "+".join(filters) or "all")
@pytest.mark.parametrize("name", INPUTS)
def test_stream_log_builds_the_same_document(both, name, filters):
    ours, theirs = map(comparable_log, both(name, "stream_log", **filters))
    assert ours == theirs
    assert ours["final_output"]
    assert ours["logs"] or filters


@pytest.mark.parametrize("filters", [{}, FILTERS[2], FILTERS[5]], ids=str)
@pytest.mark.parametrize("name", INPUTS)
def test_stream_events_are_the_same(both, name, filters):
    responses = both(name, "stream_events", **filters)
    ours, theirs = (comparable_events(response, filters) for response in responses)
    assert ours == theirs
    assert ours or filters


# Tailrace has a model stream even where it is only invoked, as in `react` and in any /invoke.
# Its message then has a stream's `response_metadata`, which only the two logs above can match.
@pytest.mark.parametrize("name", sorted(INPUTS.keys() - {"react"}))
def test_stream_has_the_same_chunks(both, name):
    ours, theirs = (anonymous(data_in(response)) for response in both(name, "stream"))
    assert ours == theirs != []


@pytest.mark.parametrize("name", sorted(INPUTS.keys() - {"react", "chat"}))
def test_invoke_and_batch_reply_the_same(both, name):
    for route, body in ("invoke", {}), ("batch", {"inputs": [INPUTS[name]] * 2}):
        ours, theirs = (anonymous(response.json()) for response in both(name, route, **body))
        assert ours == theirs
        assert ours["output"]


@pytest.mark.parametrize("part", ["input", "output", "config"])
@pytest.mark.parametrize("name", INPUTS)
def test_schemas_are_the_same(langserve, runnables, name, part):
    ours, theirs = (http.get(f"/{name}/{part}_schema") for http in (runnables.http, langserve))
    assert ours.json() == theirs.raise_for_status().json()


def test_an_agents_messages_say_the_same(both):
    def said(response):
        messages = anonymous(response.json()["output"]["messages"])
        return [(m["type"], text_of(m["content"]), m.get("tool_calls")) for m in messages]

    ours, theirs = map(said, both("react", "invoke"))
    assert ours == theirs
    assert ours[-1] == ("ai", "It is sunny in Oslo.", [])
