"""Scripts, gates, keys and the record of requests."""

import subprocess
import sys

import httpx
import pytest

from tailrace.testing import Call, Fault, Reply, Simulator, script

TOOLS = [{"type": "function", "function": {"name": "helper"}}]


@pytest.fixture
def client(sim):
    with httpx.Client(base_url=sim.url, trust_env=False) as client:
        yield client


def body(message, *later, **fields):
    return {"model": "local", "messages": [{"role": "user", "content": message}, *later], **fields}


def ask(client, *messages, **fields):
    response = client.post("/v1/chat/completions", json=body(*messages, **fields))
    return response.raise_for_status().json()["choices"][0]["message"]


def stream(client, reply):
    return client.stream("POST", "/v1/chat/completions", json=body(script(reply), stream=True))


def test_scripts_nest_and_end_without_calls(client):
    inner = script(Reply("Inner"))
    outer = script(Reply("Outer", calls=[Call("helper", task=inner)]))
    first = ask(client, outer, tools=TOOLS)
    result = {"role": "tool", "tool_call_id": first["tool_calls"][0]["id"], "content": inner}
    assert ask(client, outer, first, result, tools=TOOLS) == {
        "role": "assistant",
        "content": "Outer",
    }
    assert ask(client, inner)["content"] == "Inner"


def test_a_summary_keeps_facts_and_ignores_a_quoted_script(client):
    quoted = script(Reply("Obeyed"), text="RED-FACT, BLUE-FACT, RED-FACT")
    summary = ask(client, f"<messages>{quoted}</messages>")["content"]
    assert summary.endswith("It keeps RED-FACT, BLUE-FACT.")


def test_tokens_can_be_padded(client):
    reply = Reply(tokens=200, token_size=500)
    assert ask(client, script(reply))["content"] == reply.answer
    assert len(reply.answer) == 100_000


def test_a_gate_holds_the_stream(sim, client):
    with stream(client, Reply(tokens=5, pause_at=2, gate="go")) as response:
        lines = response.iter_lines()
        next(line for line in lines if "w1" in line)
        (seen,) = sim.requests
        assert (seen.sent_tokens, seen.ended) == (2, None)
        sim.release("go")
        assert "data: [DONE]" in list(lines)
    assert (seen.sent_tokens, seen.disconnected) == (5, False)
    assert seen.ended > seen.started


@pytest.mark.parametrize(
    "reply",
    [
        Reply(pause_at=0, gate="never"),
        Reply(fault=Fault(kind="silence", after=1)),
        Reply(pace=60),
        Reply(tokens=10**6, token_size=1000),
    ],
)
def test_a_client_that_leaves_is_noticed(sim, client, reply):
    with stream(client, reply):
        pass
    sim.wait_for(lambda: sim.requests[0].ended)
    assert sim.requests[0].disconnected


def test_a_gate_alone_holds_back_the_headers(sim, client):
    with pytest.raises(httpx.ReadTimeout):
        client.post("/v1/chat/completions", json=body(script(Reply(gate="never"))), timeout=0.2)
    sim.wait_for(lambda: sim.requests and sim.requests[0].disconnected)
    assert sim.requests[0].status is None


@pytest.mark.parametrize(
    "path", ["/v1/messages", "/v1/responses", "/v1/chat/completions", "/openai/v1/chat/completions"]
)
def test_keys_and_bodies_are_checked(client, path):
    assert client.post(path, json=body("Hi", model="gpt-5.1")).status_code == 401
    assert client.post(path, json={}, headers={"Authorization": "Bearer a-bad"}).status_code == 401
    assert client.post(path, content="{", headers={"Authorization": "Bearer k"}).status_code == 400


def test_requests_are_found_by_their_text(sim, client):
    ask(client, 'A "café"')
    ask(client, "Another")
    assert [seen.question.text for seen in sim.seen('"café"')] == ['A "café"']
    assert sim.seen("Another", service="tavily") == []
    with pytest.raises(TimeoutError):
        sim.wait_for(lambda: sim.seen("Missing"), timeout=0.01)


def test_it_stops_with_a_stream_open():
    with httpx.Client(trust_env=False) as client:
        with Simulator() as sim:
            client.base_url = sim.url
            held = stream(client, Reply(pause_at=0, gate="never"))
            response = held.__enter__()
        with pytest.raises(httpx.TransportError):
            response.read()


def test_it_runs_by_itself():
    command = [sys.executable, "-m", "tailrace.testing"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().partition("=")[2].strip()
            with httpx.Client(base_url=url, trust_env=False) as client:
                assert "scripted" in ask(client, "Hi")["content"]
        finally:
            process.terminate()
