"""A secret in a graph's config reaches its run, and nothing keeps or returns it."""

import pytest

from tailrace.credentials import holds_credential

GRAPH = """
from dataclasses import dataclass

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

@dataclass
class Context:
    access_token: str

def use(state, config, runtime):
    given, asked = config["configurable"], state["messages"][-1].text
    secrets = given["openai_api_key"], given["llm"]["apiKey"], runtime.context.access_token
    if asked == "fail":
        raise ValueError(f"Refused: {secrets}")
    if asked == "wait":
        interrupt("Sure?")
    return {"messages": [("ai", " ".join([given["tone"], *(each[::-1] for each in secrets)]))]}

inner = StateGraph(MessagesState, Context).add_node(use).add_edge(START, "use").compile()
graph = StateGraph(MessagesState, Context).add_node("inner", inner).add_edge(START, "inner")
"""
SECRET = "sk-never-to-be-kept"
ANSWER = " ".join(["dry", *[SECRET[::-1]] * 3])
SECRETS = {"openai_api_key": SECRET, "llm": {"apiKey": SECRET}}
CONTEXT = {"access_token": SECRET}
MODES = ["values", "updates", "messages-tuple", "tasks", "checkpoints", "debug"]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module("--graph=mine.py:graph", files={"mine.py": GRAPH})


def start(server, thread, text, secrets=SECRETS, headers=None):
    body = {
        "assistant_id": "agent",
        "input": {"messages": [text]},
        "config": {"configurable": secrets | {"tone": "dry"}, "metadata": secrets},
        "metadata": secrets,
        "context": CONTEXT,
        "if_not_exists": "create",
        "stream_mode": MODES,
        "stream_subgraphs": True,
    }
    return server.http.post(f"/threads/{thread}/runs/stream", json=body, headers=headers)


def assert_is_nowhere(server, thread, reply):
    run_id = reply.headers["X-Run-Id"]
    paths = [
        *(
            f"/threads/{thread}{path}"
            for path in ("", "/state?subgraphs=true", "/history", "/runs")
        ),
        *(f"/api/runs/{run_id}{path}" for path in ("", "/stream")),
        f"/console/runs/{run_id}",
    ]
    assert SECRET not in reply.text
    assert [p for p in paths if SECRET in server.http.get(p).raise_for_status().text] == []
    assert server.files_containing(SECRET) == []


@pytest.mark.parametrize(("text", "shown"), [("Hi", ANSWER), ("fail", "ValueError")])
def test_on_the_langgraph_routes(server, thread, text, shown):
    reply = start(server, thread, text)

    assert shown in reply.text
    assert_is_nowhere(server, thread, reply)
    assert '"tone":"dry"' in server.http.get(f"/threads/{thread}/history").text
    if text == "fail":
        assert "Refused: ('[redacted]'" in server.log


@pytest.mark.parametrize("method", ["invoke", "stream_log", "stream_events"])
def test_on_the_langserve_routes(server, thread, method):
    configurable = SECRETS | CONTEXT | {"tone": "dry", "thread_id": thread}
    config = {"configurable": configurable, "metadata": SECRETS}
    reply = server.http.post(
        f"/agent/{method}", json={"input": {"messages": ["Hi"]}, "config": config}
    )

    assert ANSWER in reply.text
    assert_is_nowhere(server, thread, reply)


@pytest.mark.parametrize("through_sdk", [True, False])
def test_a_turn_goes_on_only_with_its_secrets(server, thread, through_sdk):
    waiting = server.run(start(server, thread, "wait").headers["X-Run-Id"])
    path = f"/api/runs/{waiting['id']}/approve"
    body = {"decisions": {waiting["interrupts"][0]["id"]: "Yes"}}
    if through_sdk:
        path = f"/threads/{thread}/runs"
        body = {"assistant_id": "agent", "command": {"resume": "Yes"}}

    refused = server.http.post(path, json=body | {"context": CONTEXT})
    assert (refused.status_code, "`configurable.openai_api_key`" in refused.text) == (400, True)

    again = {"config": {"configurable": SECRETS}, "context": CONTEXT}
    run = server.http.post(path, json=body | again).raise_for_status().json()
    assert server.ended(run.get("run_id") or run["id"])["status"] == "completed"
    assert server.history(thread)[-1] == ("assistant", ANSWER)
    assert server.files_containing(SECRET) == []


def test_a_retry_has_the_same_secrets(server, thread):
    key, others = {"Idempotency-Key": thread}, SECRETS | {"openai_api_key": "sk-of-another"}
    first, again = (start(server, thread, "Hi", headers=key) for _ in range(2))

    assert again.headers["X-Run-Id"] == first.headers["X-Run-Id"]
    assert start(server, thread, "Hi", others, key).status_code == 409


def test_a_retry_that_forgot_its_secrets_does_not_run_without_them(server, thread):
    start(server, thread, "fail")
    refused = start(server, thread, "fail", secrets={})

    assert (refused.status_code, "`configurable.llm`" in refused.text) == (400, True)


@pytest.mark.parametrize(
    "name",
    [
        *("openai_api_key", "OPENAI_API_KEY", "apiKey", "apikey", "apiKeys", "APIKey", "key"),
        *("x-supabase-access-token", "github_pat", "client_secret", "db_password", "mcp_tokens"),
        *("Authorization", "aws_secret_access_key", "aws_access_key_id", "credentials", "jwt"),
    ],
)
def test_a_credential_is_known_by_its_name(name):
    assert holds_credential(name, "text")
    assert holds_credential("servers", [{"headers": {name: {"first": "text"}}}])


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("database", "postgresql://me:hunter2@db/shop", True),
        ("site", "https://shop.example:8080/a@b", False),
        *((name, 100, False) for name in ("max_tokens", "summary_tokens")),
        *((name, "text", False) for name in ("author", "keywords", "sort_key", "tokenizer")),
        *((name, "text", False) for name in ("user_id", "monkey", "token_limit", "passage")),
    ],
)
def test_other_entries_are_kept_unless_they_hold_a_password(name, value, is_secret):
    assert holds_credential(name, value) is is_secret
