"""A run's promises hold for graphs that exit, raise, block or have side effects."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from signal import SIGKILL

import pytest

from tests.support.server import new_id, wait_until

SOURCE = Path(__file__).with_name("hard_graphs.py").read_text()
GRAPHS = re.findall(r"^([a-z_]+) = (?:chain|with_tools|side_by_side)", SOURCE, re.MULTILINE)
GRAPHS += ["exit_in_factory", "crash_after_task"]
CONFIG = "".join(f'[agents.{name}]\ngraph = "graphs.py:{name}"\n' for name in GRAPHS)
RESUMING = '[agents.resuming]\ngraph = "graphs.py:unstorable"\nresume_after_crash = true\n'
FILES = {"graphs.py": SOURCE, "tailrace.toml": CONFIG + RESUMING}


class Thread:
    """One conversation, on the LangGraph SDK's routes."""

    def __init__(self, server, agent):
        self.server, self.agent, self.id = server, agent, new_id()

    def post(self, path, **body):
        return self.server.http.post(f"/threads/{self.id}{path}", json=body).raise_for_status()

    def get(self, path=""):
        return self.server.http.get(f"/threads/{self.id}{path}").raise_for_status().json()

    def body(self, text=None, *, resume=None, **fields):
        if text:
            fields["input"] = {"messages": [{"role": "user", "content": text}]}
        if resume:
            fields["command"] = {"resume": resume}
        return {"assistant_id": self.agent, "if_not_exists": "create"} | fields

    def run(self, *args, **fields):
        """The run's record, once it has ended."""
        response = self.post("/runs/wait", **self.body(*args, **fields))
        return self.server.ended(response.headers["x-run-id"])

    def start(self, *args, **fields):
        return self.post("/runs", **self.body(*args, **fields)).json()["run_id"]

    def start_held(self, at, *args, **fields):
        before = self.effects.count(f"held at {at}")
        self.file(at).touch()
        run_id = self.start(*args, **fields)
        wait_until(lambda: self.effects.count(f"held at {at}") > before)
        self.file(at).unlink()
        return run_id

    def cancel(self, run_id, action="interrupt"):
        self.post(f"/runs/{run_id}/cancel?action={action}&wait=true")

    def file(self, suffix):
        return self.server.folder / f"{self.id}.{suffix}"

    @property
    def effects(self):
        effects = self.file("effects")
        return effects.read_text().splitlines() if effects.exists() else []

    @property
    def state(self):
        return [message["content"] for message in self.get("/state")["values"]["messages"]]

    def checkpoint_before(self, node):
        history = self.post("/history", limit=100).json()
        return [each for each in history if each["next"] == [node]][-1]["checkpoint"]

    def questions(self):
        """The user's messages in the state, which the transcript must agree with."""
        messages = self.get("/state")["values"]["messages"]
        asked = [message["content"] for message in messages if message["type"] == "human"]
        assert [text for role, text in self.server.history(self.id) if role == "user"] == asked
        return asked

    def everything(self):
        thread = self.get()
        return {
            "thread": (thread["status"], thread["interrupts"]),
            "history": self.post("/history", limit=100).json(),
            "state": self.get("/state?subgraphs=true"),
            "transcript": self.server.history(self.id),
            "title": self.server.http.get(f"/api/sessions/{self.id}").json()["title"],
        }


@pytest.fixture(scope="module")
def graphs(serve_for_module):
    return serve_for_module(files=FILES)


@pytest.fixture(scope="module")
def on_each_database(serve_for_module, new_database, request):
    if url := new_database():
        return serve_for_module(files=FILES, env={"TAILRACE_DATABASE_URL": url})
    return request.getfixturevalue("graphs")


def named(prefix):
    return pytest.mark.parametrize("agent", [name for name in GRAPHS if name.startswith(prefix)])


@named("exit_")
def test_an_exit_fails_only_its_own_run(graphs, agent):
    other = Thread(graphs, "mailing")
    other_run = other.start_held("plan", "Hello")
    error = Thread(graphs, agent).run("Hello")["error"]
    assert error["code"] == "internal_error"
    assert re.match("The agent raised (SystemExit|KeyboardInterrupt)", error["message"])
    assert graphs.run(other_run)["status"] == "running"
    other.cancel(other_run)


@pytest.mark.parametrize("agent", ["paying", "paying_inside"])
@pytest.mark.parametrize(
    ("at", "sent"),
    [
        ("pay", {"resume": "10"}),
        ("report", {"resume": "10"}),
        ("other", {"text": "Never mind"}),
    ],
    ids=["answer", "answer that was acted on", "new message"],
)
def test_a_rollback_leaves_the_question_waiting(on_each_database, agent, at, sent):
    thread = Thread(on_each_database, agent)
    thread.run("pay")
    before = thread.everything()
    thread.cancel(thread.start_held(at, **sent), "rollback")
    assert thread.everything() == before
    assert thread.run()["status"] == "waiting"
    assert thread.run(resume="3")["status"] == "completed"
    assert thread.state == ["pay", "Paid 3."]


@pytest.mark.parametrize("node", ["__start__", "n0", "n1"])
@pytest.mark.parametrize("text", ["instead", None])
def test_a_rollback_of_a_fork_keeps_every_turn(on_each_database, node, text):
    thread = Thread(on_each_database, "mailing")
    for message in "mail", "two", "three":
        thread.run(message)
    before = thread.everything()
    fork = thread.start_held("report", text, checkpoint=thread.checkpoint_before(node))
    thread.cancel(fork, "rollback")
    assert thread.everything() == before


def test_a_rollback_of_a_retry_or_of_a_first_turn_leaves_no_trace(on_each_database):
    thread = Thread(on_each_database, "mailing")
    thread.cancel(thread.start_held("report", "A secret"), "rollback")
    assert "secret" not in str(thread.everything())
    thread.cancel(thread.start_held("plan", "mail"))
    before = thread.everything()
    thread.cancel(thread.start_held("report", "mail"), "rollback")
    assert thread.everything() == before
    assert thread.run("mail")["status"] == "completed"
    assert thread.questions() == ["mail"]


def test_an_edit_after_a_fork_in_mid_turn_removes_the_question(graphs):
    thread = Thread(graphs, "mailing")
    thread.run("zero")
    thread.run("mail")
    history = thread.post("/history", limit=100).json()
    before_tool = next(each for each in history if each["next"] == ["n1"])
    thread.run("instead", checkpoint=before_tool["checkpoint"])
    assert thread.questions() == ["zero", "mail", "instead"]
    assert "may or may not" in thread.state[4]
    kept = thread.get("/state")["values"]["messages"][:2]
    thread.run(input={"messages": [*kept, {"type": "human", "id": "new", "content": "edited"}]})
    assert thread.questions() == ["zero", "edited"]


def test_each_branch_has_only_the_edits_that_were_made_on_it(on_each_database):
    thread = Thread(on_each_database, "mailing")
    thread.run("one")
    thread.run("two")
    state = thread.get("/state")
    one, _, two, _ = state["values"]["messages"]
    edits = [one | {"content": "ONE"}, {"type": "remove", "id": two["id"], "content": ""}]
    edited = thread.post("/state", values={"messages": edits}, as_node="n2").json()
    assert thread.questions() == ["ONE"]
    before = thread.everything()
    thread.cancel(thread.start_held("plan", "three", checkpoint=state["checkpoint"]), "rollback")
    assert thread.everything() == before
    thread.run("three", checkpoint=state["checkpoint"])
    assert thread.questions() == ["one", "two", "three"]
    thread.run("four", checkpoint=edited["checkpoint"])
    assert thread.questions() == ["ONE", "four"]


@pytest.mark.parametrize(("node", "kept"), [("__start__", []), ("n0", ["mail"]), ("n1", ["mail"])])
def test_a_fork_that_is_stopped_in_the_queue_agrees_with_its_transcript(graphs, node, kept):
    thread = Thread(graphs, "mailing")
    thread.run("mail")
    checkpoint = thread.checkpoint_before(node)
    ahead = thread.start_held("plan", "two")
    body = thread.body("instead", checkpoint=checkpoint, multitask_strategy="enqueue")
    path, headers = f"/threads/{thread.id}/runs/stream", {"X-On-Disconnect": "cancel"}
    with graphs.http.stream("POST", path, json=body, headers=headers) as response:
        fork = response.headers["x-run-id"]
    graphs.http.get("/health")
    thread.cancel(ahead)
    graphs.ended(fork)
    assert thread.questions() == [*kept, "instead"]


@pytest.mark.parametrize("agent", ["paying", "paying_inside"])
def test_an_answer_that_makes_the_graph_raise_is_asked_for_again(on_each_database, agent):
    thread = Thread(on_each_database, agent)
    asking = thread.run("pay")
    before = thread.everything()
    for _ in range(2):
        assert "ValueError" in thread.run(resume="ten")["error"]["message"]
        assert thread.everything() == before
    [question] = before["state"]["interrupts"]
    approval = {"decisions": {question["id"]: "10"}}
    response = on_each_database.http.post(f"/api/runs/{asking['id']}/approve", json=approval)
    assert response.status_code < 300, response.text
    wait_until(lambda: thread.get()["status"] == "idle")
    assert thread.state == ["pay", "Paid 10."]


def test_an_answer_that_was_acted_on_is_not_asked_for_again(graphs):
    thread = Thread(graphs, "paying")
    thread.run("pay")
    thread.file("broken").touch()
    assert thread.run(resume="10")["status"] == "failed"
    assert thread.get()["status"] == "error"
    thread.file("broken").unlink()
    assert thread.run("pay")["status"] == "completed"
    assert thread.effects == ["paid 10"]


def test_of_two_answers_only_the_bad_one_is_asked_for_again(graphs):
    thread = Thread(graphs, "paying_twice")
    thread.run("pay")
    ids = {each["value"]: each["id"] for each in thread.get("/state")["interrupts"]}
    assert thread.run(resume={ids["a"]: "1", ids["b"]: "two"})["status"] == "failed"
    assert thread.get()["status"] == "interrupted"
    assert thread.run(resume={ids["b"]: "2"})["status"] == "completed"
    assert thread.effects == ["a 1", "b 2"]
    assert thread.state == ["pay", "a 1", "b 2"]


@named("crash_")
def test_work_that_finished_before_a_crash_is_not_repeated(serve, agent):
    config = f'[agents.{agent}]\ngraph = "graphs.py:{agent}"\n'
    server = serve(files=FILES | {"tailrace.toml": config})
    thread = Thread(server, agent)
    thread.file("block").touch()
    run_id = thread.start("Buy")
    wait_until(lambda: "blocked" in thread.effects)
    thread.file("block").unlink()
    server.restart(SIGKILL)
    assert server.ended(run_id)["error"]["code"] == "interrupted"
    assert thread.run("Buy")["status"] == "completed"
    assert thread.effects == ["charge", "blocked"]


@named("sibling_")
def test_a_retry_does_not_repeat_a_call_whose_sibling_failed(graphs, agent):
    thread = Thread(graphs, agent)
    assert thread.run("Refund")["status"] == "failed"
    assert "refunded" in thread.state
    assert thread.run("Refund")["status"] == "completed"
    assert thread.effects == ["charge"]
    assert thread.state == ["Refund", "", "refunded", "notified", "Done."]


def test_a_retry_policy_does_not_repeat_it_either(graphs):
    thread = Thread(graphs, "retried_by_policy")
    assert thread.run("Refund")["status"] == "completed"
    assert thread.effects == ["charge"]


def test_a_fork_asks_for_the_calls_again(graphs):
    thread = Thread(graphs, "sibling_fails")
    thread.run("Refund")
    assert thread.run(checkpoint=thread.checkpoint_before("n1"))["status"] == "completed"
    assert thread.effects == ["charge", "charge"]


def test_calls_that_ask_in_one_node_each_act_once_on_their_own_answer(graphs):
    thread = Thread(graphs, "siblings_ask")
    thread.run("Go")
    for _ in range(2):
        [question] = thread.get("/state")["interrupts"]
        run = thread.run(resume=f"for {question['value']}")
    assert run["status"] == "completed"
    assert thread.effects == ["second for second", "first for first"]


@pytest.mark.parametrize(
    ("agent", "code", "cause"),
    [
        ("unstorable", "unstorable_value", "sqlite3.Cursor in `messages`"),
        ("resuming", "unstorable_value", "sqlite3.Cursor in `messages`"),
        ("overcounting", "internal_error", "could not be stored (OverflowError)"),
    ],
)
def test_what_cannot_be_stored_is_one_failure_that_names_the_cause(graphs, agent, code, cause):
    thread = Thread(graphs, agent)
    error = thread.run("Add")["error"]
    assert error["code"] == code
    assert cause in error["message"]
    assert [run["status"] for run in graphs.runs(thread_id=thread.id)] == ["failed"]
    assert thread.effects == ["insert"]
    thread.run("Another")
    assert thread.questions() == ["Add", "Another"]


@pytest.mark.parametrize("agent", ["invoking", "invoking_in_threads", "invoking_in_new_loop"])
def test_a_node_may_call_a_subgraph_in_any_way(on_each_database, agent):
    thread = Thread(on_each_database, agent)
    assert thread.run("Go")["status"] == "completed"
    assert thread.state == ["Go", "one", "two"]


def test_a_subgraph_that_an_async_node_invokes_can_ask(graphs):
    thread = Thread(graphs, "invoking_asking")
    assert thread.run("Go")["status"] == "waiting"
    assert thread.run(resume="This")["status"] == "completed"
    assert (thread.state, thread.effects) == (["Go", "This"], ["once"])


def test_start_up_names_a_checkpointer_that_is_replaced(graphs):
    replaced = re.findall(r"'(\w+)' has a checkpointer of its own \((\w+)\)", graphs.log)
    assert ("with_inner_thread", "InMemorySaver") in replaced
    assert "paying" not in dict(replaced)


def test_an_inner_graphs_checkpoints_go_with_their_thread(graphs):
    thread = Thread(graphs, "with_inner_thread")
    assert thread.run("Go")["status"] == "waiting"
    thread.run(resume="kept")
    assert thread.state == ["Go", "secret kept"]
    graphs.http.delete(f"/threads/{thread.id}").raise_for_status()
    with closing(sqlite3.connect(graphs.data / "tailrace.db")) as database:
        for table in "checkpoints", "checkpoint_writes", "blobs":
            query = f"SELECT count(*) FROM {table} WHERE thread_id IN (?, 'aside')"
            assert database.execute(query, [thread.id]).fetchone() == (0,)
