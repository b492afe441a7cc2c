import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tailrace.testing import Fault, Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, cancel, pausing, prompt_of_next_turn, rejoin, search, take

KILLS = int(os.environ.get("KILLS", 3))


def live_runs(server):
    return [run for status in ("queued", "running") for run in server.runs(status=status)]


def test_a_crashed_run_is_recovered(serve_on_database, sim, thread):
    server = serve_on_database()
    message = script(Reply(calls=[search(thread)]), Reply(tokens=100, pause_at=20, gate=thread))
    with server.asking(message, thread) as response, ThreadPoolExecutor() as pool:
        take(events_of(response), 22)
        crashed = response.headers["x-run-id"]
        other = serve_on_database(folder=server.folder)  # it sees only what has been stored
        with other.http.stream("GET", f"/api/runs/{crashed}/stream") as stored:
            take(events_of(stored), 22)
        other.stop()
        pool.submit(server.post, second := script(Reply("Second.")), thread)
        wait_until(lambda: server.runs(status="queued"))
        server.kill()
    sim.release(thread)
    server.start()

    wait_until(lambda: not live_runs(server))
    assert server.run(crashed)["error"]["code"] == "interrupted"
    assert [event["type"] for event in rejoin(server, crashed, after=22)] == ["error"]
    assert [event["type"] for event in rejoin(server, crashed, after=90)] == ["error"]
    (recovery,) = (run for run in server.runs() if run["resumed_from"] == crashed)
    assert text_of(rejoin(server, recovery["id"])) == HUNDRED
    assert [text for _, text in server.history(thread)] == [message, HUNDRED, second, "Second."]
    assert len(sim.seen(thread, service="tavily")) == 1


def test_a_run_with_its_own_key_is_not_recovered_with_the_servers(serve_on_database, sim, thread):
    server, key = serve_on_database(), {"X-Claude-Key": "sk-mine"}
    with server.asking(pausing(thread), thread, key) as response:
        take(events_of(response), 20)
        server.kill()
    sim.release(thread)
    server.start()

    assert server.ended(response.headers["x-run-id"])["error"]["code"] == "interrupted"
    assert len(server.runs()) == 1
    assert text_of(server.ask(pausing(thread), thread, key)) == HUNDRED
    assert {seen.key for seen in sim.seen(thread)} == {"sk-mine"}
    assert len(server.history(thread)) == 2


def test_a_run_is_recovered_three_times_at_most(serve, sim, thread):
    server = serve()
    with server.asking(
        script(Reply(tokens=9, fault=Fault(kind="silence", after=1)), text=thread), thread
    ):
        for attempts in range(1, 5):
            sim.wait_for(lambda attempts=attempts: len(sim.seen(thread)) == attempts, timeout=30)
            server.restart(signal.SIGKILL)

    wait_until(lambda: not live_runs(server))
    assert [run["error"]["code"] for run in server.runs()] == ["interrupted"] * 4
    prompt_of_next_turn(server, sim, thread)


def test_sigterm_lets_runs_finish_and_hands_on_the_rest(serve_on_database, sim):
    server = serve_on_database({"TAILRACE_SHUTDOWN_GRACE_SECONDS": 3})
    short, long = new_id(), new_id()
    with (
        server.asking(pausing(short), short) as first,
        server.asking(pausing(long), long) as second,
    ):
        server.process.terminate()
        wait_until(lambda: server.http.get("/ready").status_code == 503)
        refused = server.post("Too late")
        sim.release(short)
        assert text_of(events_of(first)) == HUNDRED
        assert "server stopped" in list(events_of(second))[-1]["content"]

    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert server.process.wait(30) == 0
    sim.release(long)
    server.start()
    wait_until(lambda: not live_runs(server))
    assert server.history(long) == [("user", pausing(long)), ("assistant", HUNDRED)]


class User(threading.Thread):
    """Sends message after message to a thread of its own, and notes what was promised."""

    def __init__(self, server, seed):
        super().__init__(daemon=True)
        self.server, self.random, self.leaving = server, random.Random(seed), False
        self.threads = {}  # by id: each message that got a run id, and its answer if it was whole

    def run(self):
        while not self.leaving:
            turns = self.threads[thread := new_id()] = {}
            while len(turns) < 8 and not self.leaving:
                self.take_turn(thread, turns)

    def take_turn(self, thread, turns):
        calls = [
            search(f"sleep:{self.random.random() / 8:.3f}") for _ in range(self.random.randrange(3))
        ]
        answer = Reply(tokens=self.random.randrange(1, 60), pace=0.005)
        message = script(*[Reply(calls=calls)] * bool(calls), answer, text=new_id())
        for _ in range(self.random.choice([1, 2000])):  # some users retry, and some move on
            with suppress(httpx.TransportError), self.server.asking(message, thread) as response:
                if response.status_code == 200:
                    turns.setdefault(message, None)
                    if (events := list(events_of(response)))[-1]["type"] != "error":
                        turns[message] = text_of(events), answer.answer
                        return
            time.sleep(0.05)


def test_no_acknowledged_turn_is_lost_to_kill_9(serve_on_database, sim):
    """Set KILLS=200 for the long version."""
    server, moments = serve_on_database(), random.Random(9)
    users = [User(server, seed) for seed in range(6)]
    for user in users:
        user.start()
    for _ in range(KILLS):
        time.sleep(moments.uniform(0.1, 1.2))
        server.restart(signal.SIGKILL)
    for user in users:
        user.leaving = True
    for user in users:
        user.join()

    wait_until(lambda: not live_runs(server), timeout=60)
    threads = {thread: turns for user in users for thread, turns in user.threads.items() if turns}
    assert threads
    for thread, turns in threads.items():
        stored = [text for _, text in server.history(thread)]
        prompt = "\n".join(turn.text for turn in prompt_of_next_turn(server, sim, thread))
        assert [text for text in stored if text in turns] == [*turns]
        for message, answers in turns.items():
            assert prompt.count(message) == 1
            if answers:
                assert stored[stored.index(message) + 1] == answers[0] == answers[1]


def test_stopping_a_recovery_before_it_begins_keeps_the_turn(serve, sim, thread):
    server = serve(env={"TAILRACE_SHUTDOWN_GRACE_SECONDS": 0.1})
    # While it drains, a server takes requests to stop a run, and takes over none.
    draining = serve(folder=server.folder, env={"TAILRACE_SHUTDOWN_GRACE_SECONDS": 120})
    message = script(Reply(calls=[search(thread)]), Reply(tokens=100, pause_at=20, gate=thread))
    with draining.asking(pausing(new_id())), ThreadPoolExecutor() as pool:
        draining.process.terminate()
        server.ask("Earlier", thread)
        with server.asking(message, thread) as response:
            take(events_of(response), 22)
            server.stop()
        (recovery,) = draining.runs(status="queued")
        stopped = pool.submit(cancel, draining, recovery["id"])
        server.start()
        assert stopped.result()["status"] == "stopped"

    prompt = prompt_of_next_turn(server, sim, thread)
    assert [turn.role for turn in prompt[2:5]] == ["user", "assistant", "tool"]


NOTES = """
import asyncio
from langgraph.graph import START, MessagesState, StateGraph

class State(MessagesState):
    note: str

async def answer(state):
    if (said := state["messages"][-1].text) == "hang":
        await asyncio.Event().wait()
    return {"note": said, "messages": [("ai", f"Noted before: {state.get('note')}")]}

graph = StateGraph(State).add_node(answer).add_edge(START, "answer")
"""


def test_a_server_that_lacks_an_agent_leaves_its_state_alone(serve, thread):
    toml = 'default_agent = "notes"\n[agents.notes]\ngraph = "notes.py:graph"\n'
    files = {"tailrace.toml": toml, "notes.py": NOTES}
    server = serve(files=files, env={"TAILRACE_HEARTBEAT_SECONDS": 0.1})
    server.ask("milk", thread)
    with server.asking("hang", thread) as response:
        server.kill()

    without = serve(folder=server.folder, files={"tailrace.toml": ""})
    assert without.ended(response.headers["x-run-id"])["error"]["code"] == "interrupted"
    without.stop()

    server = serve(folder=server.folder, files=files)
    assert text_of(server.ask("eggs", thread)) == "Noted before: milk"


def test_a_withdrawn_request_to_go_on_does_not_block_the_recovery(serve, sim, thread):
    server = serve()
    with server.asking(pausing(thread), thread) as response:
        take(events_of(response), 20)
        queued = server.http.post(f"/threads/{thread}/runs", json={"assistant_id": "agent"})
        cancel(server, queued.raise_for_status().json()["run_id"])
        server.kill()
    sim.release(thread)
    server.start()

    wait_until(lambda: not live_runs(server), timeout=10)
    assert server.history(thread) == [("user", pausing(thread)), ("assistant", HUNDRED)]
