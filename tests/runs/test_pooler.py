"""Two replicas behind a real PgBouncer in transaction mode."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, cancel, pausing, search, take

SESSION = """
    SELECT current_setting('search_path'), current_setting('idle_in_transaction_session_timeout'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""


@pytest.fixture(scope="module")
def url(postgres):
    with postgres.pooler(postgres.new_database()) as pooled:
        yield pooled


@pytest.fixture(scope="module")
def running(serve_for_module, url):
    env = {"TAILRACE_DATABASE_URL": url, "TAILRACE_LEASE_SECONDS": 3, "TAILRACE_TOKEN": new_id()}
    replicas = [serve_for_module(env=env, start=False) for _ in range(2)]
    for replica in replicas:
        replica.launch()
    return [replica.wait_until_ready() for replica in replicas]


@pytest.fixture
def replicas(running):
    return [each if each.process.poll() is None else each.start() for each in running]


def test_every_turn_works_and_leaves_nothing_in_a_session(replicas, url, postgres):
    def converse(_):
        thread = new_id()
        for number, replica in enumerate(replicas * 3):
            message = script(Reply(calls=[search("x")]), Reply(f"Answer {number}."))
            assert text_of(replica.ask(message, thread)) == f"Answer {number}."
        return len(replicas[0].history(thread))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(8))) == [12] * 8

    untouched = postgres.query(postgres.new_database(), SESSION)
    # Three transactions at once hold all of the pooler's sessions.
    with psycopg.connect(url) as a, psycopg.connect(url) as b, psycopg.connect(url) as c:
        assert [each.execute(SESSION).fetchall() for each in (a, b, c)] == [untouched] * 3


def test_another_replica_follows_and_cancels_a_run(replicas, thread):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response:
        run_id = response.headers["x-run-id"]
        with there.http.stream("GET", f"/api/runs/{run_id}/stream") as following:
            said = take(followed := events_of(following), 20)
            assert cancel(there, run_id)["status"] == "stopped"
            assert list(events_of(response)) == [*said, *followed]


def test_an_archive_is_made_and_read(replicas, thread):
    here = replicas[0]
    here.ask("Hello", thread)

    here.command("export", "all.tailrace").check_returncode()
    here.http.delete(f"/api/sessions/{thread}").raise_for_status()

    assert "Imported 1 conv" in here.command("import", "all.tailrace").stdout
    assert here.history(thread)[0] == ("user", "Hello")


def test_a_restart_of_the_database_loses_nothing(replicas, postgres, sim, thread):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response:
        said = take(events := events_of(response), 20)
        postgres.stop()
        try:
            assert there.http.get("/ready").status_code == 503
        finally:
            postgres.start()
        sim.release(thread)
        assert text_of([*said, *events]) == HUNDRED

    assert [run["status"] for run in there.runs(thread_id=thread)] == ["completed"]


def test_another_replica_takes_over(replicas, sim, thread):
    here, there = replicas
    with here.asking(pausing(thread), thread) as response:
        take(events_of(response), 20)
        here.kill()
    sim.release(thread)

    wait_until(lambda: there.runs(thread_id=thread, status="completed"))

    assert there.history(thread)[1:] == [("assistant", HUNDRED)]
