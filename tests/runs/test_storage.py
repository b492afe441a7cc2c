import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psutil
import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, pausing, prompt_of_next_turn, search, take

RUNS = int(os.environ.get("RUNS", 450))


def open_database(server):
    return closing(sqlite3.connect(server.data / "tailrace.db", isolation_level=None, timeout=30))


def used_bytes(server):
    with open_database(server) as database:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size + sum(f.stat().st_size for f in server.data.glob("sessions/*"))


def test_storage_grows_with_the_conversation(serve, thread):
    server = serve()
    empty, sizes = used_bytes(server), []
    for _ in range(2):
        for _ in range(100):
            server.ask(script(Reply(tokens=200)), thread)
        sizes.append(used_bytes(server) - empty)

    assert sizes[0] < 650_000
    assert sizes[1] <= sizes[0] * 2.3


def test_memory_levels_off_and_deleted_threads_leave_nothing(serve):
    """Set RUNS=5000 for the long version."""
    server = serve(env={"TAILRACE_DISCONNECT_GRACE_SECONDS": 0.2})
    memory, threads, sizes = psutil.Process(server.process.pid).memory_info, [], []

    def take_turn(number):
        threads.append(thread := new_id())
        abandoned = number % 3 == 0
        reply = Reply(
            "SECRET " * 200, pause_at=50 if abandoned else None, gate="never" * abandoned or None
        )
        with server.asking(script(reply, text="SECRET"), thread) as response:
            take(events_of(response), 10 if abandoned else 999)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            list(pool.map(take_turn, range(RUNS // 3)))
            wait_until(lambda: not server.runs(status="running"))
            sizes.append(memory().rss)
        assert server.files_containing("SECRET")
        list(pool.map(lambda thread: server.http.delete(f"/api/sessions/{thread}"), threads))

    assert sizes[2] - sizes[1] < 12 * 2**20
    assert server.files_containing("SECRET") == []
    with open_database(server) as database:
        tables = [
            name
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        filled = [t for t in tables if database.execute(f"SELECT count(*) FROM {t}").fetchone()[0]]
    assert sorted(filled) == ["alembic_version", "milestones"]


def test_another_process_may_use_the_same_file(serve, sim, thread):
    first = serve()
    with first.asking(pausing(thread), thread) as response, ThreadPoolExecutor(12) as pool:
        second = serve(folder=first.folder)
        with open_database(first) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            asked = [pool.submit(server.ask, "Hi") for server in [first, second] * 6]
            assert not wait(asked, timeout=1).done
            outsider.execute("COMMIT")
        assert all(text_of(each.result()) for each in asked)
        queued = pool.submit(second.ask, script(Reply("Second.")), thread)
        wait_until(lambda: second.runs(status="queued"))
        sim.release(thread)
        assert text_of(events_of(response)) == HUNDRED
        assert text_of(queued.result()) == "Second."

    assert "locked" not in first.log + second.log


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's file size")
def test_full_storage_is_a_clear_error_and_passes(serve, sim, thread):
    server = serve()
    server.ask("Before", thread)
    process = psutil.Process(server.process.pid)
    _, most = process.rlimit(psutil.RLIMIT_FSIZE)
    with server.asking(pausing(thread), thread) as response:
        take(events := events_of(response), 20)
        process.rlimit(psutil.RLIMIT_FSIZE, (4096, most))
        sim.release(thread)
        assert "free space" in list(events)[-1]["content"]
    refused = server.post("During")

    assert (refused.status_code, refused.json()["code"]) == (503, "storage_unavailable")
    assert len(server.history(thread)) == 3

    process.rlimit(psutil.RLIMIT_FSIZE, (most, most))

    assert server.ended(response.headers["x-run-id"])["error"]["code"] == "storage_unavailable"
    assert text_of(server.ask(pausing(thread), thread)) == HUNDRED
    assert len(prompt_of_next_turn(server, sim, thread)) == 5


@pytest.mark.parametrize(
    ("provider", "header"),
    [("claude", "X-Claude-Key"), ("openai", "X-OpenAI-Key"), ("groq", "X-Groq-Key")],
)
def test_a_key_in_a_header_reaches_only_its_provider(keeper, sim, provider, header):
    def ask(key, text):
        headers = {header: f"MARKER-{key}", "X-Tavily-Key": "MARKER-tavily"} if key else {}
        message = script(Reply(calls=[search(text), search("fail:401")]), Reply("Done."), text=text)
        return keeper.post(message, None, headers, llm_provider=provider)

    mine, others = new_id(), new_id()
    with ThreadPoolExecutor() as pool:
        replies = [*pool.map(ask, ["fine", None], [mine, others]), ask("bad", new_id())]

    assert {seen.key for seen in sim.seen(mine)} == {"MARKER-fine", "MARKER-tavily"}
    assert not any("MARKER" in str(seen.headers) for seen in sim.seen(others))
    assert not any("MARKER" in reply.text for reply in replies)
    assert keeper.files_containing("MARKER") == []
    assert "MARKER" not in str(keeper.runs())


@pytest.fixture
def keeper(serve):
    return serve(env={"TAILRACE_LOG_LEVEL": "debug"})


@pytest.mark.parametrize("awkward", ["\0", "\ud83d", "\u2028\x85\r", "🙂"], ids=ascii)
def test_awkward_text_survives_everywhere(server, sim, awkward):
    thread, kept = f"{new_id()}{awkward}", awkward.replace("\ud83d", "\ufffd")
    replies = Reply(calls=[search(f"q{kept}")]), Reply(f"a{kept}z")
    response = server.post(script(*replies, text=f"m{awkward}"), thread)

    events = list(events_of(response))
    assert len(events) == len(response.text.splitlines())
    assert text_of(events) == f"a{kept}z"
    prompt = prompt_of_next_turn(server, sim, thread)
    assert prompt[0].text.startswith(f"m{kept}")
    assert prompt[3].text == f"a{kept}z"
    assert server.run(response.headers["x-run-id"])["thread_id"].endswith(kept)
