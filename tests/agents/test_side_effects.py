import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tailrace.agents.builtin.prompts import DENIED, OUTCOME_UNKNOWN
from tailrace.testing import Call, Fault, Reply, script
from tests.support.agents import Driver, calling
from tests.support.server import new_id, wait_until
from tests.support.shop import Shop
from tests.support.tokens import bearer, issue

CONFIG = """
[agents.agent]
tools = ["refund", "charge", "look"]
sub_agents = ["clerk", "own"]
environment = { KEY = "stored" }

[agents.clerk]
tools = ["refund", "charge"]
environment = { KEY = "stored" }

[agents.own]
graph = "own.py:graph"

[tools.refund]
type = "http"
method = "POST"
url = "${SHOP}/refund/{id}"
headers = { X-Key = "{{KEY}}" }
parameters = { id = "string" }
approval = true

[tools.charge]
type = "http"
method = "POST"
url = "${SHOP}/charge/{id}"
parameters = { id = "string" }

[tools.look]
type = "http"
url = "${SHOP}/look/{id}"
parameters = { id = "string" }
"""
OWN = """
import os
import httpx
from langgraph.graph import START, MessagesState, StateGraph

async def charge(state):
    async with httpx.AsyncClient(timeout=60) as http:
        await http.post(f"{os.environ['SHOP']}/charge/{state['messages'][0].text}")
    return {"messages": [("ai", "Charged.")]}

graph = StateGraph(MessagesState).add_node(charge).add_edge(START, "charge")
"""


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def driver(serve_for_module, sim, shop):
    files = {"tailrace.toml": CONFIG, "own.py": OWN}
    return Driver(serve_for_module(env={"SHOP": shop.url}, files=files), sim)


def finished(driver, thread):
    wait_until(lambda: driver.server.runs(thread_id=thread)[0]["status"] == "completed", 60)


def test_two_calls_pending_over_a_restart(driver, shop):
    first, second = new_id(), new_id()
    answer = driver.ask(message := calling([Call("refund", id=first), Call("refund", id=second)]))
    assert answer.status == "waiting"
    driver.server.restart(signal.SIGKILL)
    calls = {call["arguments"]["id"]: call["call_id"] for call in driver.pending(answer.run_id)}
    assert shop.seen(first) == []

    assert driver.decided(answer.run_id, decisions={calls[first]: True})["status"] == "waiting"
    assert driver.decided(answer.run_id, decisions={calls[second]: False})["status"] == "completed"
    for again in {"decisions": {calls[first]: True}}, {"decisions": {calls[second]: True}}:
        assert driver.decide(answer.run_id, **again).status_code == 409
    assert driver.decide(answer.run_id, approve=True).status_code == 409

    assert (len(shop.seen(first)), shop.seen(second)) == (1, [])
    assert first in driver.told(message)[0]
    assert driver.told(message)[1] == DENIED


def test_a_denial_holds_when_the_tool_no_longer_needs_approval(serve, sim, shop):
    server = serve(env={"SHOP": shop.url}, files={"tailrace.toml": CONFIG, "own.py": OWN})
    driver = Driver(server, sim)
    answer = driver.ask(calling(Call("refund", id=(order := new_id()))))
    (server.folder / "tailrace.toml").write_text(CONFIG.replace("approval = true", ""))
    server.restart()

    assert driver.decided(answer.run_id, approve=False)["status"] == "completed"
    assert shop.seen(order) == []


def test_a_retry_must_bring_its_overrides_again(driver, thread):
    message = script(Reply("Done.", fault=Fault(status=400, times=1)), text=thread)
    overrides = {"environment_overrides": {"KEY": "mine"}}
    assert driver.ask(message, conversation_id=thread, **overrides).status == "failed"

    body = {"user_input": message, "conversation_id": thread}
    bare = driver.server.http.post(
        "/v3/agent/stream", json=body, headers=bearer(issue(driver.server))
    )

    assert (bare.status_code, "override KEY" in bare.text) == (400, True)
    assert driver.ask(message, conversation_id=thread, **overrides).status == "completed"


def test_approvals_sent_at_once_run_the_tool_once(driver, shop):
    answer = driver.ask(calling(Call("refund", id=(order := new_id()))))
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: driver.decide(answer.run_id, approve=True), range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    finished(driver, driver.server.run(answer.run_id)["thread_id"])
    assert len(shop.seen(order)) == 1


def test_a_call_beside_a_pending_one_runs_once(driver, shop):
    charged, refunded = new_id(), new_id()
    answer = driver.ask(calling([Call("charge", id=charged), Call("refund", id=refunded)]))
    assert driver.decided(answer.run_id, approve=True)["status"] == "completed"
    assert len(shop.seen(charged)) == len(shop.seen(refunded)) == 1


@pytest.mark.parametrize("delegated", [False, True])
def test_a_new_message_denies_what_is_pending(driver, shop, thread, delegated):
    call = Call("refund", id=(order := new_id()))
    call = Call("clerk", task=calling(call)) if delegated else call
    waiting = driver.ask(calling(call), conversation_id=thread)
    assert driver.results(conversation_id=thread) == [DENIED]
    assert driver.decide(waiting.run_id, approve=True).status_code == 409
    assert shop.seen(order) == []


def test_one_approval_does_not_cover_the_next_call(driver, shop):
    first, second = new_id(), new_id()
    answer = driver.ask(calling(Call("refund", id=first), Call("refund", id=second)))
    assert driver.decided(answer.run_id, approve=True)["status"] == "waiting"
    assert driver.decide(answer.run_id, approve=True).status_code == 409
    assert (len(shop.seen(first)), shop.seen(second)) == (1, [])


def test_two_sub_agents_wait_for_their_own_approvals(driver, shop):
    charged, first, second = new_id(), new_id(), new_id()
    tasks = [
        calling(Call("charge", id=charged), Call("refund", id=first), answer="One."),
        calling(Call("refund", id=second), answer="Two."),
    ]
    answer = driver.ask(message := calling([Call("clerk", task=task) for task in tasks]))
    calls = {call["arguments"]["id"]: call["call_id"] for call in driver.pending(answer.run_id)}
    assert driver.decided(answer.run_id, decisions={calls[first]: True})["status"] == "waiting"
    assert driver.decided(answer.run_id, decisions={calls[second]: False})["status"] == "completed"
    assert [len(shop.seen(order)) for order in (charged, first, second)] == [1, 1, 0]
    assert [len(driver.prompts(task)) for task in tasks] == [3, 2]
    assert driver.told(message) == ["One.", "Two."]


def test_an_approval_must_bring_the_overrides_again(driver, shop):
    overrides = {"environment_overrides": {"KEY": "the caller's"}}
    answer = driver.ask(calling(Call("refund", id=(order := new_id()))), **overrides)
    assert driver.decide(answer.run_id, approve=True).status_code == 400
    driver.decided(answer.run_id, approve=True, **overrides)
    assert [request["headers"]["X-Key"] for request in shop.seen(order)] == ["the caller's"]


@pytest.mark.parametrize("tool", ["charge", "refund"])
def test_a_retry_after_the_provider_fails_keeps_the_result(driver, shop, thread, tool):
    fault = Fault(kind="cut", after=1, times=1)
    steps = Reply(calls=[Call(tool, id=(order := new_id()))]), Reply("It is done.", fault=fault)
    first = driver.ask(message := script(*steps, text=new_id()), conversation_id=thread)
    ended = (
        driver.decided(first.run_id, approve=True)["status"] if tool == "refund" else first.status
    )
    assert ended == "failed"
    assert driver.ask(message, conversation_id=thread).status == "completed"
    assert len(shop.seen(order)) == 1
    assert order in driver.told(message)[0]


@pytest.mark.parametrize("delegated", [False, True])
def test_a_retry_after_a_stop_does_not_repeat_the_call(driver, shop, thread, delegated):
    task = calling(Call("charge", id=(order := f"hold-{new_id()}")))
    message = calling(Call("clerk", task=task)) if delegated else task
    with driver.asking(message, conversation_id=thread) as response:
        wait_until(lambda: shop.seen(order))
        driver.server.http.post(f"/api/runs/{response.headers['X-Run-Id']}/cancel")
    shop.release(f"/charge/{order}")
    assert driver.ask(message, conversation_id=thread).status == "completed"
    assert len(shop.seen(order)) == 1
    assert driver.told(task) == [OUTCOME_UNKNOWN]


def test_after_a_crash_only_an_idempotent_call_is_made_again(driver, shop, thread):
    orders = charged, looked, delegated, by_graph = [f"hold-{new_id()}" for _ in range(4)]
    calls = [
        Call("charge", id=charged),
        Call("look", id=looked),
        Call("clerk", task=(task := calling(Call("charge", id=delegated)))),
        Call("own", task=by_graph),
    ]
    with driver.asking(message := calling(calls), conversation_id=thread):
        wait_until(lambda: all(map(shop.seen, orders)))
        driver.server.kill()
    for order in orders:
        shop.release(shop.seen(order)[0]["path"])
    driver.server.start()
    finished(driver, thread)
    assert [len(shop.seen(order)) for order in orders] == [1, 2, 1, 1]
    told = driver.told(message)
    assert [told[0], *driver.told(task), told[3]] == [OUTCOME_UNKNOWN] * 3


def test_kills_at_random_moments_and_retries_repeat_no_side_effect(driver, shop):
    """A call is told apart by its place in the script, so a repeated model step shows too."""
    chance, mark = random.Random(4), new_id()

    def charges(name):
        return [Call("charge", id=f"{mark}-{name}-{step}") for step in range(4)]

    def ask(thread):
        with suppress(httpx.TransportError):
            driver.ask(turns[thread], conversation_id=thread)

    turns = {
        thread: calling(*charges(thread), Call("clerk", task=calling(*charges(f"{thread}-sub"))))
        for thread in (new_id() for _ in range(6))
    }
    for _ in range(3):
        enough = len(shop.seen(mark)) + chance.randint(2, 10)
        with ThreadPoolExecutor(len(turns)) as pool:
            asking = [pool.submit(ask, thread) for thread in turns if not _is_done(driver, thread)]
            wait_until(lambda: len(shop.seen(mark)) >= enough or all(a.done() for a in asking))  # noqa: B023
            time.sleep(chance.uniform(0, 0.03))
            driver.server.kill()
        driver.server.start()
    for thread in turns:
        finished(driver, thread)
    made = Counter(request["path"] for request in shop.seen(mark))
    assert set(made.values()) == {1}
    for message in turns.values():
        assert len(driver.told(message)) == 5


def _is_done(driver, thread):
    return any(run["status"] == "completed" for run in driver.server.runs(thread_id=thread))


def test_an_idempotency_key_does_not_reach_into_another_thread(driver):
    def approve():
        waiting = driver.ask(calling(Call("refund", id=new_id())))
        return driver.server.http.post(
            f"/api/runs/{waiting.run_id}/approve", json={"approve": True}, headers=key
        )

    key = {"Idempotency-Key": new_id()}

    assert [approve().status_code for _ in range(2)] == [200, 409]
