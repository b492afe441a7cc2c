"""The queries behind Runs and Usage, on both databases."""

import time

import pytest

from tailrace import Settings
from tailrace.db import open_database
from tailrace.db.tables import threads, usage
from tailrace.records import UNFILTERED, Thread, ThreadKey
from tests.console.seeding import MODELS, finished_run, seed

HOUR = 3600


@pytest.fixture
async def database(database_url, tmp_path):
    database = open_database(Settings(data=tmp_path, database_url=database_url, _env_file=None))
    yield database
    await database.close()


async def test_runs_are_tallied_by_period_agent_and_model(database):
    runs = [
        finished_run(1, age=0.1 * HOUR, took=2, cost=0.5),
        finished_run(2, age=0.9 * HOUR, took=4, input_tokens=2**33),
        finished_run(3, age=0.5 * HOUR, status="failed", input_tokens=0, output_tokens=0),
        finished_run(4, age=1.1 * HOUR, model=None, status="stopped"),
        finished_run(5, age=2.1 * HOUR),
        finished_run(6, age=0.5 * HOUR, owner="another"),
    ]
    await database.write(seed, runs)
    since = int(time.time()) - 2 * HOUR
    tallies = await database.read(usage.tally, {"owner": "default"}, since=since, period=HOUR)
    earlier, later = sorted(tallies)
    assert earlier == (0, "agent", None, 1, 0, 100, 10, 0, 1, [], [])
    assert later[:9] == (1, "agent", MODELS[0], 3, 1, 2**33 + 100, 20, 0.5, 1)
    assert (sorted(later.durations), sorted(later.first_tokens)) == ([2000, 4000], [500, 1000])


async def test_models_titles_and_attempts(database):
    runs = [finished_run(1), finished_run(2, model=MODELS[1]), finished_run(3, model=None)]
    await database.write(seed, runs)
    thread = ThreadKey("default", "seeded-1")
    await database.write(threads.create, Thread(**thread.columns, title="Tides"))
    assert await database.read(usage.recent_models, UNFILTERED) == MODELS[:2]
    assert await database.read(usage.titles, ["seeded-1", "seeded-2"]) == {"seeded-1": "Tides"}
    assert await database.read(usage.attempts, thread, 1) == runs[:1]
    assert await database.read(usage.attempts, thread, 2) == []
