"""`HumanInTheLoopMiddleware` as a tool approval."""

import json

import pytest

from tests.agents.answers import patterns
from tests.agents.answers.clients import CHAT_WIRES, Client
from tests.support.programs import run_node

REVIEWED = [name for name in vars(patterns) if name.startswith("reviewed")]
ANSWER = "The answer to tides is here."
EDIT = {"type": "edit", "edited_action": {"args": {"topic": "c"}}}


class Waiting(Client):
    def __init__(self, server, agent, wire="whole"):
        super().__init__(server, agent, wire)
        self.send("tides")
        self.interrupts = server.run(self.run_id)["interrupts"]

    @property
    def call_ids(self):
        named = (
            each.get("call_ids") or [each["value"]["tool_call_id"]] for each in self.interrupts
        )
        return [call_id for ids in named for call_id in ids]

    def decide(self, **body):
        return self.server.http.post(f"/api/runs/{self.run_id}/approve", json=body)

    def results_after(self, **body):
        resumed = self.decide(**body).raise_for_status().json()
        assert self.server.ended(resumed["id"])["status"] == "completed"
        assert self.history("assistant")[-1].endswith(ANSWER)
        return results_in(self.state())


def results_in(state):
    results = (m["content"] for m in state["messages"] if m["type"] == "tool")
    return sorted("rejected" if "rejected" in text else text[-11:] for text in results)


@pytest.mark.parametrize("wire", CHAT_WIRES)
def test_a_yes_runs_the_calls(server, wire):
    results = Waiting(server, "reviewed", wire).results_after(approve=True)
    assert results == ["Facts on a.", "Facts on b."]


@pytest.mark.parametrize("graph", REVIEWED)
def test_each_call_is_edited_or_rejected_by_its_id(server, graph):
    waiting = Waiting(server, graph)
    decisions = dict(zip(waiting.call_ids, [EDIT, False], strict=True))
    assert waiting.results_after(decisions=decisions) == ["Facts on c.", "rejected"]


def test_the_middlewares_own_answer_is_taken_too(server):
    waiting = Waiting(server, "reviewed")
    answer = {"decisions": [{"type": "approve"}, {"type": "reject"}]}
    results = waiting.results_after(decisions={waiting.interrupts[0]["id"]: answer})
    assert results == ["Facts on a.", "rejected"]


def test_a_decision_that_the_middleware_would_choke_on_is_refused(server):
    both = Waiting(server, "reviewed")
    assert "all at once" in both.decide(decisions={both.call_ids[0]: True}).text
    waiting = Waiting(server, "yes_or_no")
    [call_id] = waiting.call_ids
    for decision in EDIT, "yes", {"type": "edit"}, {"decisions": []}:
        for name in call_id, waiting.interrupts[0]["id"]:
            assert waiting.decide(decisions={name: decision}).status_code == 422
    assert waiting.results_after(approve=False) == ["rejected"]


@pytest.mark.parametrize("resume", [True, {"decisions": [{"type": "approve"}] * 2}])
def test_the_langgraph_routes_take_either_form(server, resume):
    waiting = Waiting(server, "reviewed")
    body = {"assistant_id": "reviewed", "command": {"resume": resume}}
    state = server.http.post(f"/threads/{waiting.thread}/runs/wait", json=body).json()
    assert results_in(state) == ["Facts on a.", "Facts on b."]


def test_the_console_asks_about_each_call(server):
    page = server.http.get("/console", params={"thread": Waiting(server, "reviewed").thread}).text
    assert page.count("Allow <code>look_up</code>?") == 2


def test_an_ag_ui_client_edits_the_arguments(server, thread):
    answer = {"status": "resolved", "payload": {"approved": True, "editedArgs": {"topic": "c"}}}
    steps = [{"send": "tides"}, {"answer": answer}]
    job = {"url": f"{server.url}/ag-ui/reviewed", "threadId": thread, "steps": steps}
    asked, done = run_node("ag-ui", "agent.js", json.dumps(job))
    assert [each["reason"] for each in asked["events"][-1]["outcome"]["interrupts"]] == [
        "tool_call"
    ] * 2
    results = [m["content"][-11:] for m in done["messages"] if m["role"] == "tool"]
    assert (results, done["messages"][-1]["content"]) == (["Facts on c."] * 2, ANSWER)


@pytest.mark.parametrize(("approved", "state"), [(True, "available"), (False, "denied")])
def test_an_ai_sdk_client_approves_or_denies(server, thread, approved, state):
    steps = [{"send": "tides"}, {"approve": approved}]
    job = {"library": "ai6", "api": f"{server.url}/ai-sdk/reviewed", "id": thread, "steps": steps}
    _, done = run_node("ai-sdk", "chat.js", json.dumps(job))
    parts = done["messages"][-1]["parts"]
    assert [part["state"] for part in parts if "toolCallId" in part] == [f"output-{state}"] * 2
    assert (done["status"], parts[-1]["text"]) == ("ready", ANSWER)
