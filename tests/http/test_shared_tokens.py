"""A shared token only chats, within limits. Anything more is a grant."""

from concurrent.futures import ThreadPoolExecutor
from operator import indexOf

import pytest

from tailrace.access.principal import ALLOWANCES
from tailrace.testing import Reply, script
from tests.support.server import new_id
from tests.support.tokens import bearer, issue
from tests.support.wires import WIRES, frames_of

GRAPH = """
from dataclasses import dataclass

from langgraph.graph import START, MessagesState, StateGraph

@dataclass
class Context:
    system_prompt: str = "Our prompt"
    user_id: str = ""

class State(MessagesState):
    user_id: str

def say(state, config):
    claims = [each.get("user_id") for each in (state, config["configurable"], config["metadata"])]
    return {"messages": [("ai", f"Claimed: {any(claims)}")]}

graph = StateGraph(State, Context).add_node(say).add_edge(START, "say")
"""
CONFIG = """
[agents.agent]
[agents.second]
[agents.third]
[agents.mine]
graph = "mine.py:graph"
[agents.open]
graph = "mine.py:graph"
shared_state = ["user_id"]
"""
SLOTS = 8
HI = {"messages": [{"type": "human", "content": "Hi"}]}
CLAIM = {"user_id": "someone-else"}
DEAREST = {"model": "anthropic:opus"}
CHATS = [wire for wire in WIRES if wire.name not in ("stream_log", "stream_events")]


@pytest.fixture(scope="module")
def server(serve_for_module):
    files = {"mine.py": GRAPH, "tailrace.toml": CONFIG}
    return serve_for_module(files=files, env={"TAILRACE_MAX_LIVE_RUNS": SLOTS})


def page(server, agent="agent", allowed=()):
    return bearer(issue(server, "shared", agent=agent, allowed=tuple(allowed)))


def v3(**fields):
    return "agent", "/v3/agent/stream", {"user_input": "Hi"} | fields


def langgraph(agent, **fields):
    return agent, "/runs/stream", {"assistant_id": agent, "input": HI} | fields


def langserve(agent, method="invoke", **fields):
    return agent, f"/{agent}/{method}", {"input": HI} | fields


def ag_ui(agent):
    messages = [{"id": "1", "role": "user", "content": "Hi"}]
    return agent, "/ag-ui", {"threadId": new_id(), "messages": messages, "state": CLAIM}


def stream_agent(**fields):
    body = {"input": "Hi", "thread_id": new_id(), "agent_type": "fast"}
    return "agent", "/stream_agent", body | fields


REQUESTS = {
    "debug": [
        v3(debug=True),
        v3(channel="tester"),
        langserve("agent", "stream_events"),
        langserve("mine", "stream_log"),
        *(langgraph("mine", stream_mode=mode) for mode in ("debug", "tasks", "checkpoints")),
        langgraph("mine", interrupt_after=["say"]),
    ],
    "overrides": [v3(environment_overrides={"TENANT": "another"})],
    "models": [
        v3(model_name="anthropic:opus"),
        v3(reasoning_effort="high"),
        stream_agent(llm_model="opus"),
        stream_agent(llm_provider="openai"),
        langserve("agent", config={"configurable": DEAREST, "metadata": DEAREST}),
        langgraph("agent", context=DEAREST),
        langgraph("agent", config={"configurable": DEAREST}),
    ],
    "config": [
        langserve("mine", config={"configurable": CLAIM}),
        langserve("mine", input=HI | CLAIM),
        langgraph("mine", config={"configurable": CLAIM}),
        langgraph("mine", config={"metadata": CLAIM}),
        langgraph("mine", context=CLAIM),
        langgraph("mine", input=HI | CLAIM),
        langgraph("agent", config={"recursion_limit": 10_000}),
        ag_ui("mine"),
    ],
}


@pytest.mark.parametrize("grant", ALLOWANCES)
def test_each_grant_allows_its_own_requests_and_no_others(server, grant):
    others = {name: page(server, name, ALLOWANCES.keys() - {grant}) for name in ("agent", "mine")}
    granted = {name: page(server, name, [grant]) for name in ("agent", "mine")}
    for agent, path, body in REQUESTS[grant]:
        refused = server.http.post(path, json=body, headers=others[agent])
        assert (refused.status_code, f"--allow {grant}" in refused.text) == (403, True), body
        assert server.http.post(path, json=body, headers=granted[agent]).status_code == 200, body


def test_a_prompt_among_a_graphs_defaults_needs_debug(server):
    schemas = "/mine/config_schema", "/mine/c/N4XyA/config_schema", "/assistants/mine/schemas"
    plain, debugging = page(server, "mine"), page(server, "mine", ["debug"])

    for path in *schemas, "/assistants/mine/subgraphs", "/assistants/mine/graph":
        assert server.http.get(path, headers=plain).status_code == 403
    for path in schemas:
        assert "Our prompt" in server.http.get(path, headers=debugging).text


@pytest.mark.parametrize("wire", CHATS, ids=lambda wire: wire.name)
def test_it_chats_without_a_grant_under_an_id_that_cannot_be_guessed(server, wire):
    headers, message = page(server), script(Reply("Hello"))

    short = wire.turn("1" * 15, message).send(server, headers)
    long = wire.turn(new_id()[:16], message).send(server, headers)

    assert (short.status_code, "at least 16 characters" in short.text) == (400, True)
    assert wire.answer(frames_of(long)) == "Hello"


def test_no_other_way_makes_a_conversation_that_can_be_guessed(server):
    headers = page(server)
    _, path, body = v3()

    made = server.http.post("/threads", json={"thread_id": "1"}, headers=headers)
    keyed = server.http.post(path, json=body, headers=headers | {"Idempotency-Key": "1"})

    assert (made.status_code, keyed.status_code) == (400, 400)


def test_a_conversation_that_has_a_short_id_goes_on(server):
    server.ask("Hi", "old", bearer(issue(server, owner="shared:agent")))

    assert server.post("Again", "old", page(server)).status_code == 200


def test_a_runs_label_and_state_that_is_sent_back_do_not_reach_the_graph(server):
    for agent, path, body in langgraph("mine", metadata=CLAIM), ag_ui("open"):
        reply = server.http.post(path, json=body, headers=page(server, agent))
        assert "Claimed: False" in reply.text


def test_it_may_name_the_agents_own_model_and_is_offered_no_other(server):
    headers = page(server)
    (own,) = server.http.get("/v3/agent/models", headers=headers).json()["models"]
    _, path, body = v3(model_name=own["id"])

    assert server.http.post(path, json=body, headers=headers).status_code == 200


def test_it_has_a_rate_limit_that_no_batch_gets_around(server):
    headers = page(server, allowed=ALLOWANCES)
    batch = server.http.post("/agent/batch", json={"inputs": [HI, HI]}, headers=headers)
    assert batch.status_code == 403

    statuses = (server.http.get("/ready", headers=headers).status_code for _ in range(1000))
    assert indexOf(statuses, 429) >= 119


def test_shared_tokens_leave_live_runs_for_others(server):
    def start(agent, headers):
        held = {"messages": [script(Reply("Held", gate=new_id()))]}
        body = {"assistant_id": agent, "input": held}
        return server.http.post("/runs", json=body, headers=headers)

    def fill(agent):
        with ThreadPoolExecutor(3) as pool:
            replies = pool.map(start, [agent] * 3, [page(server, agent) for _ in range(3)])
        return sorted(reply.status_code for reply in replies)

    assert fill("agent") == fill("second") == [200, 200, 429]
    assert fill("third") == [429] * 3
    assert start("agent", bearer(issue(server, "owner"))).status_code == 200

    admin = bearer(issue(server))
    running = server.http.get("/api/runs?status=running", headers=admin).json()["runs"]
    for run in running:
        server.http.post(f"/api/runs/{run['id']}/cancel", headers=admin).raise_for_status()
    assert server.post("Hi", headers=page(server, "third")).status_code == 200


@pytest.mark.parametrize(
    ("options", "row"),
    [
        (["--allow", "models, debug"], "shared second,mine shared:mine,second active"),
        (["--owner", "acme"], "owner second,mine acme active"),
    ],
)
def test_a_token_is_for_every_agent_that_was_named(server, options, row):
    made = server.command("token", "create", "--agent=second", "--agent=mine", *options)
    headers = bearer(made.stdout.strip())

    for agent, status in ("second", 200), ("mine", 200), ("agent", 403):
        _, path, body = langserve(agent)
        assert server.http.post(path, json=body, headers=headers).status_code == status
    run_id = server.post("Hi", headers=headers).headers["X-Run-Id"]
    run = server.http.post(f"/api/runs/{run_id}/cancel", headers=headers).json()
    assert run["agent"] == "second"
    listed = " ".join(server.command("token", "list").stdout.splitlines()[-1].split())
    assert row in listed
    assert listed.endswith("120/min debug,models" if "--allow" in options else "never - -")
