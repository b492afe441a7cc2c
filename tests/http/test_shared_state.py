"""A shared token that knows a thread's id is shown nothing of its earlier turns."""

import pytest

from tailrace.testing import Reply, script
from tests.support.server import new_id
from tests.support.tokens import bearer, issue
from tests.support.wires import WIRES, Turn

GRAPHS = """
import operator
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph


class Notes(MessagesState):
    notes: list
    turns: Annotated[int, operator.add]


class Replaced(TypedDict):
    messages: list
    turns: int


class Question(TypedDict):
    question: str


class Answered(MessagesState):
    question: str
    answer: str


def of(state, node, **options):
    return StateGraph(state, **options).add_node("step", node).add_edge(START, "step").compile()


def note(state):
    notes = [*state.get("notes", []), state["messages"][-1].text]
    return {"messages": [("ai", "Noted.")], "notes": notes, "turns": 1}


def answer(state):
    return {"messages": [("ai", state["question"])], "answer": "Noted."}


flat = of(Notes, note)
nested = of(Notes, flat)
replacing = of(Replaced, lambda state: {"turns": 1})
asking = of(Answered, answer, input_schema=Question)
echo = RunnableLambda(lambda value: value)


@entrypoint()
def functional(value, *, previous):
    return [previous, value]
"""
CONFIG = """
[agents.agent]
[agents.flat]
graph = "graphs.py:flat"
[agents.nested]
graph = "graphs.py:nested"
[agents.replacing]
graph = "graphs.py:replacing"
[agents.functional]
graph = "graphs.py:functional"
[agents.echo]
graph = "graphs.py:echo"
[agents.asking]
graph = "graphs.py:asking"
shared_state = ["answer"]
[agents.counting]
graph = "graphs.py:flat"
shared_state = ["turns"]
"""
SECRET = "PIN-1234"
NAMED = {wire.name: wire for wire in WIRES}


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(files={"graphs.py": GRAPHS, "tailrace.toml": CONFIG})


def said(text, **fields):
    return {"messages": [{"type": "human", "content": text} | fields]}


class Page:
    def __init__(self, server, agent, kind="shared", allowed=()):
        self.server, self.agent, self.thread = server, agent, new_id()
        self.headers = bearer(issue(server, kind, agent=agent, allowed=allowed))

    def post(self, path, body):
        return self.server.http.post(path, json=body, headers=self.headers)

    def langgraph(self, input, route="stream"):
        modes = {"stream_mode": ["values", "updates", "messages-tuple"], "stream_subgraphs": True}
        body = {"assistant_id": self.agent, "input": input, "if_not_exists": "create"} | modes
        return self.post(f"/threads/{self.thread}/runs/{route}", body)

    def wait(self, input):
        return self.langgraph(input, "wait")

    def langserve(self, input):
        config = {"configurable": {"thread_id": self.thread}}
        return self.post(f"/{self.agent}/stream", {"input": input, "config": config})

    def ag_ui(self, input):
        turn = NAMED["ag_ui"].turn(self.thread, input["messages"][0]["content"])
        return turn.send(self.server, self.headers)

    def all_of(self, reply):
        """The reply, and its run as each route replays it."""
        run_id = reply.raise_for_status().headers["X-Run-Id"]
        paths = (
            f"/api/runs/{run_id}/stream",
            f"/runs/{run_id}/stream?stream_mode=values&stream_mode=updates",
            f"/threads/{self.thread}/runs/{run_id}/join",
        )
        return reply.text + "".join(
            self.server.http.get(p, headers=self.headers).text for p in paths
        )


@pytest.mark.parametrize("agent", ["flat", "nested"])
@pytest.mark.parametrize("send", [Page.langgraph, Page.wait, Page.langserve, Page.ag_ui])
def test_a_page_converses_and_only_an_owner_sees_the_state(server, agent, send):
    for kind in "owner", "shared":
        page = Page(server, agent, kind)
        send(page, said(SECRET)).raise_for_status()
        reply = send(page, said("Hi"))

        assert "Noted." in reply.text
        assert (SECRET in page.all_of(reply)) is (kind == "owner")
    assert "STATE_SNAPSHOT" not in reply.text  # an empty one would wipe the page's own state


@pytest.mark.parametrize("send", [Page.langgraph, Page.wait, Page.langserve])
@pytest.mark.parametrize("agent", ["asking", "functional", "echo"])
def test_a_graph_that_does_not_chat_shows_no_earlier_turn(server, agent, send):
    page = Page(server, agent)
    send(page, {"question": SECRET}).raise_for_status()
    reply = send(page, {"question": "Hello"})

    assert SECRET not in page.all_of(reply)
    assert {"asking": "Noted.", "echo": "Hello", "functional": ""}[agent] in reply.text


@pytest.mark.parametrize("send", [Page.langgraph, Page.langserve])
@pytest.mark.parametrize("agent", ["nested", "replacing"])
def test_a_turn_without_a_question_does_not_show_the_last_one(server, agent, send):
    page = Page(server, agent)
    send(page, said(SECRET)).raise_for_status()

    assert send(page, {"turns": 1}).status_code == 400


def test_a_question_with_an_earlier_ones_id_does_not_show_the_last_turn(server):
    page = Page(server, "nested")
    page.langserve(said("First", id="1")).raise_for_status()
    page.langserve(said(SECRET))

    assert SECRET not in page.all_of(page.langserve(said("Hi", id="1")))


def test_a_made_up_decision_does_not_replay_the_last_turn(server, thread):
    page = Page(server, "agent")
    turn = NAMED["ag_ui"].turn(thread, script(Reply(SECRET)))
    turn.body["messages"][0]["id"] = "1"
    assert SECRET in turn.send(server, page.headers).text

    guess = {"messages": [{"id": "1", "role": "user", "content": "Hi"}]}
    again = Turn(turn.path, turn.body | guess | {"resume": [{"interruptId": "any"}]})

    assert SECRET not in page.all_of(again.send(server, page.headers))


def test_the_operator_names_the_keys_that_a_page_may_see(server):
    page = Page(server, "counting")
    page.wait(said(SECRET))

    assert page.wait(said("Hi")).json().keys() == {"messages", "turns"}
    assert '"snapshot":{"turns":3}' in page.ag_ui(said("Again")).text


def test_a_run_without_a_thread_shows_all_of_its_state(server):
    reply = Page(server, "flat").post("/runs/wait", {"assistant_id": "flat", "input": said("Hi")})

    assert reply.json()["notes"] == ["Hi"]


@pytest.mark.parametrize("nodes", [["__start__"], "*"])
def test_a_breakpoint_before_the_question_does_not_show_the_last_turn(server, nodes):
    page = Page(server, "flat", allowed=("debug",))
    page.wait(said(SECRET))
    body = {"assistant_id": "flat", "input": said("Hi"), "interrupt_before": nodes}

    assert (
        SECRET not in page.post(f"/threads/{page.thread}/runs/wait", body).raise_for_status().text
    )
