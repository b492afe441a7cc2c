"""The JS client, and React's `useStream`."""

import json

import pytest

from tailrace.testing import Call, Fault, Reply
from tests.protocols.langgraph.talk import asking, held, refund
from tests.support.programs import run_node
from tests.support.server import new_id
from tests.support.tokens import issue

TOOL_TURN = ["human", "ai", "tool", "ai"]


@pytest.fixture
def inputs():
    scenarios = {
        "tool": asking(Reply(calls=[Call("TavilySearch", query="tides")]), Reply("The Moon.")),
        "error": asking(Reply(fault=Fault(status=400))),
        "held": held(new_id()),
        "approval": refund(new_id()),
        "long": asking(Reply(tokens=6)),
    }
    return json.dumps(scenarios)


def test_the_client(server, inputs):
    results = run_node("langgraph", "client.js", server.url, issue(server, "owner"), inputs)
    assert "not supported" in results.pop("store")
    assert results == {
        "toolCall": {"text": "The Moon.", "pages": True, "kinds": [*TOOL_TURN, "ai"]},
        "failure": {"last": "error", "thrown": True},
        "stop": {"error": "stopped", "status": "interrupted"},
        "approval": {"tool": "refund", "kinds": TOOL_TURN},
        "reconnect": {"text": Reply(tokens=6).answer, "rejoins": [True]},
    }


def test_use_stream(server, inputs):
    assert run_node("langgraph", "use-stream.js", server.url, inputs) == {
        "sent": TOOL_TURN,
        "tools": ["completed"],
        "regenerated": [*TOOL_TURN, "human", "ai"],
        "answers": 2,
        "edited": [*TOOL_TURN, "human", "ai"],
        "waitsFor": "refund",
        "approved": TOOL_TURN * 2,
        "waits": False,
    }
