"""Two real server processes on one PostgreSQL."""

import asyncio
import signal
import subprocess
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import aiohttp
import httpx
import pytest

from tailrace.testing import Call, Reply, script
from tests.support.postgres import Postgres, free_port, is_listening
from tests.support.programs import require
from tests.support.server import Server, events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, cancel, pausing, prompt_of_next_turn, rejoin, search, take

LEASE = 3
TOKEN = "the-replicas-admin-token"
BLOCKING_GRAPH = """
import time
from langgraph.graph import START, MessagesState, StateGraph

async def block(state):
    print("blocking", flush=True)
    time.sleep(float(state["messages"][-1].content))
    return {"messages": [("ai", "Done.")]}

graph = StateGraph(MessagesState).add_node(block).add_edge(START, "block")
"""


def start_together(serve, url, env=None, files=None):
    env = {
        "TAILRACE_DATABASE_URL": url,
        "TAILRACE_LEASE_SECONDS": LEASE,
        "TAILRACE_TOKEN": TOKEN,
    } | (env or {})
    replicas = [serve(env=env, files=files, start=False) for _ in range(2)]
    for replica in replicas:
        replica.launch()
    return [replica.wait_until_ready() for replica in replicas]


def wait_for_renewals(url, count):
    """Until both replicas have renewed their leases this many times."""
    seen = defaultdict(set)

    def renewed():
        for worker, until in Postgres.query(url, "SELECT * FROM tailrace_public.workers"):
            seen[worker].add(until)
        return sum(len(leases) > count for leases in seen.values()) >= 2

    wait_until(renewed)


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def running(serve_for_module, url, sim):
    toml = f"""
        [agents.agent]
        tools = ["web", "buy"]
        [agents.blocker]
        graph = "blocking.py:graph"
        resume_after_crash = true
        [tools.buy]
        type = "http"
        description = "Buy."
        method = "POST"
        url = "{sim.url}/search"
        headers = {{ Authorization = "Bearer key" }}
        parameters = {{ query = "string" }}
        approval = true
    """
    return start_together(
        serve_for_module, url, files={"tailrace.toml": toml, "blocking.py": BLOCKING_GRAPH}
    )


@pytest.fixture
def replicas(running):
    return [each if each.process.poll() is None else each.start() for each in running]


def test_replicas_that_start_together_migrate_once(replicas, url):
    assert Postgres.query(url, "SELECT count(*) FROM tailrace_public.alembic_version") == [(1,)]
    assert not any("error" in replica.log.lower() for replica in replicas)
    assert not (replicas[0].data / "sessions").exists()


def test_any_replica_follows_and_cancels_a_run(replicas, sim, thread):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response:
        run_id = response.headers["x-run-id"]
        with there.http.stream("GET", f"/api/runs/{run_id}/stream?after=5") as following:
            said = take(followed := events_of(following), 15)
            assert cancel(there, run_id)["status"] == "stopped"
            assert list(events_of(response))[5:] == [*said, *followed]

    sim.wait_for(lambda: sim.seen(thread)[0].disconnected)
    assert "cut short" in prompt_of_next_turn(there, sim, thread)[1].text


def test_a_retry_on_another_replica_reads_the_same_run_and_keeps_it_alive(replicas, sim, thread):
    here, there = replicas
    with here.asking(pausing(thread), thread) as first:
        take(events_of(first), 20)
    with there.asking(pausing(thread), thread) as second, ThreadPoolExecutor() as pool:
        said = take(events := events_of(second), 20)
        behind = pool.submit(here.ask, script(Reply("Next.")), thread)
        wait_until(lambda: there.runs(thread_id=thread, status="queued"))
        sim.release(thread)
        assert text_of([*said, *events]) == HUNDRED
        assert text_of(behind.result()) == "Next."

    assert first.headers["x-run-id"] == second.headers["x-run-id"]


def test_saying_yes_to_each_replica_in_turn_is_a_turn_each_time(replicas, thread):
    for replica in replicas * 4:
        replica.ask("yes", thread)

    assert len(replicas[0].history(thread)) == 16


def test_any_replica_approves(replicas, sim, thread):
    here, there = replicas
    paused = here.post(script(Reply(calls=[Call("buy", query=thread)]), Reply("Bought.")), thread)
    path = f"/api/runs/{paused.headers['x-run-id']}/approve"

    with ThreadPoolExecutor() as pool:
        replies = [*pool.map(lambda each: each.http.post(path, json={"approve": True}), replicas)]

    assert sorted(reply.status_code for reply in replies) == [200, 409]
    wait_until(lambda: there.history(thread)[-1] == ("assistant", "Bought."))
    assert len(sim.seen(thread, service="tavily")) == 1


def test_one_run_per_thread_holds_across_replicas(replicas, sim, thread):
    def ask(number):
        message = script(Reply(f"Answer {number} in full.", pace=0.005), text=f"{thread} {number} ")
        return text_of(replicas[number % 2].ask(message, thread))

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(ask, range(10))) == [f"Answer {n} in full." for n in range(10)]

    assert sorted(len(seen.turns) for seen in sim.seen(thread)) == list(range(1, 20, 2))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_another_replica_takes_over(replicas, sim, thread, how):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response:
        take(events := events_of(response), 20)
        here.process.send_signal(how)
        assert rejoin(there, response.headers["x-run-id"], after=20)[-1]["type"] == "error"
        sim.release(thread)
        wait_until(lambda: there.history(thread)[-1] == ("assistant", HUNDRED))
        there.ask(script(Reply("Later.")), thread)
        history, runs = there.history(thread), there.runs(thread_id=thread)
        if how == signal.SIGSTOP:
            here.process.send_signal(signal.SIGCONT)
            assert list(events)[-1]["type"] == "error"
        else:
            here.process.wait()

    assert [run["status"] for run in runs] == ["completed", "completed", "failed"]
    assert (there.history(thread), there.runs(thread_id=thread)) == (history, runs)
    last = here if how == signal.SIGSTOP else there
    assert [turn.text for turn in prompt_of_next_turn(last, sim, thread)][1::2] == [
        HUNDRED,
        "Later.",
    ]


def test_a_step_that_blocks_for_three_leases_runs_once(replicas, thread):
    body = {"input": {"messages": [{"type": "human", "content": str(LEASE * 3)}]}}
    body["config"] = {"configurable": {"thread_id": thread}}

    replicas[0].http.post("/blocker/invoke", json=body).raise_for_status()

    assert sum(replica.log.count("blocking\n") for replica in replicas) == 1
    assert [run["status"] for run in replicas[1].runs(thread_id=thread)] == ["completed"]


@pytest.mark.parametrize("trouble", ["closed connections", "restart"])
def test_trouble_with_the_database_loses_nothing(replicas, postgres, url, sim, thread, trouble):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response, ThreadPoolExecutor() as pool:
        said = take(events := events_of(response), 20)
        if trouble == "restart":
            postgres.stop()
            during = pool.submit(there.ask, script(Reply("During.")))
            assert there.http.get("/ready").status_code == 503
            time.sleep(LEASE)  # every lease runs out
            postgres.start()
        else:
            others = "FROM pg_stat_activity WHERE application_name = 'tailrace'"
            Postgres.query(url, f"SELECT pg_terminate_backend(pid) {others}")
            during = pool.submit(there.ask, script(Reply("During.")))
        assert text_of(during.result()) == "During."
        wait_for_renewals(url, 5)  # time for a takeover, if there were to be one
        sim.release(thread)
        assert text_of([*said, *events]) == HUNDRED

    assert len(there.runs(thread_id=thread)) == 1
    assert prompt_of_next_turn(there, sim, thread)[1].text == HUNDRED


async def test_200_streams_share_five_connections(replicas, url, sim, thread):
    here = replicas[0]
    connector, headers = aiohttp.TCPConnector(limit=0), {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(here.url, connector=connector, headers=headers) as http:
        bodies = [
            {"input": pausing(thread), "thread_id": new_id(), "agent_type": "fast"}
            for _ in range(200)
        ]
        streams = await asyncio.gather(*(http.post("/stream_agent", json=body) for body in bodies))
        listed = await (await http.get("/api/sessions")).json()
        ours = "application_name = 'tailrace' AND datname = current_database()"
        ((connections,),) = Postgres.query(
            url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours}"
        )
        sim.release(thread)
        answers = [await stream.read() for stream in streams]

    assert len(listed["sessions"]) >= 200
    assert connections <= 2 * 5
    assert {answer.count(b'"chatbot"') for answer in answers} == {100}
    assert not any(b'"error"' in answer for answer in answers)


@contextmanager
def behind_nginx(replicas, folder):
    """The configuration that is shipped, with only its addresses changed."""
    nginx, port = require("nginx", "/usr/sbin/nginx"), free_port()
    site = (Path(__file__).parents[2] / "deploy" / "nginx.conf").read_text()
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"tailrace-{number}:8080", f"127.0.0.1:{replica.port}")
    scratch = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; pid nginx.pid; events {{}} http {{ access_log off; {scratch}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    process = subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])

    try:
        wait_until(lambda: is_listening(port))
        front = Server(folder, {})
        front.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=replicas[0].http.headers, timeout=60
        )
        with front.http:
            yield front
    finally:
        process.terminate()
        process.wait()


def test_tokens_come_through_nginx_one_by_one(replicas, sim, thread, tmp_path):
    with (
        behind_nginx(replicas, tmp_path) as front,
        front.asking(pausing(thread, after=1)) as response,
    ):
        assert next(events := events_of(response)) == {"type": "chatbot", "content": "w0 "}
        sim.release(thread)
        assert len(list(events)) == 99


def test_a_rolling_restart_under_load_fails_no_run(replicas, tmp_path):
    done, answer = threading.Event(), Reply(tokens=30, pace=0.01)

    def is_busy(replica):
        return "\ntailrace_live_runs 0" not in replica.http.get("/metrics").raise_for_status().text

    def user(front):
        thread, turns = new_id(), 0
        while not done.is_set():
            message = script(Reply(calls=[search("x")]), answer, text=f"Turn {turns}")
            assert text_of(front.ask(message, thread)) == answer.answer
            turns += 1
        assert [run["status"] for run in front.runs(thread_id=thread, limit=1000)] == [
            "completed"
        ] * turns

    with behind_nginx(replicas, tmp_path) as front, ThreadPoolExecutor() as pool:
        users = [pool.submit(user, front) for _ in range(4)]
        try:
            for replica in replicas:
                wait_until(partial(is_busy, replica))
                assert replica.stop() == 0
                replica.start()
        finally:
            done.set()
        for each in users:
            each.result()
