import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from sqlalchemy import select

from tailrace import Settings
from tailrace.db import database as database_module
from tailrace.db import open_database
from tailrace.errors import StorageError
from tests.support.server import events_of, wait_until
from tests.support.turns import pausing, take


@pytest.fixture
async def impatient(postgres, tmp_path):
    """A database that ends a write which stands idle for 0.1 s."""
    url = postgres.new_database()
    settings = Settings(data=tmp_path, database_url=url, lease_seconds=0.15, _env_file=None)
    database = open_database(settings)
    yield database
    await database.close()


def slow(connection):
    time.sleep(0.3)
    return connection.scalar(select(1))


async def test_on_postgres_a_read_may_take_its_time(impatient):
    assert await impatient.read(slow) == 1


async def test_on_postgres_a_write_that_is_always_too_slow_gives_up(impatient, monkeypatch):
    monkeypatch.setattr(database_module, "OUTAGE_PATIENCE_SECONDS", 1)
    writing = asyncio.create_task(impatient.write(slow))
    async with asyncio.timeout(20):
        while not writing.done():  # others succeed meanwhile, so this is no outage
            await impatient.read(lambda connection: connection.scalar(select(1)))
            await asyncio.sleep(0.02)

    assert isinstance(writing.exception(), StorageError)
    await impatient.ping()


def test_ready_fails_while_nothing_can_be_written(serve):
    server = serve()
    with closing(sqlite3.connect(server.data / "tailrace.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert server.http.get("/ready").status_code == 503
        assert server.http.get("/api/sessions").status_code == 200

    wait_until(lambda: server.http.get("/ready").status_code == 200)


SLOW_LOGS = """
import pathlib, time
from langgraph.graph import MessagesState, StateGraph
from tailrace.db.tables import logs

def read(*args, original=logs.read, **options):
    while options.get("whole") and pathlib.Path("hold").exists():
        pathlib.Path("reading").touch()
        time.sleep(0.02)
    return original(*args, **options)

logs.read = read
graph = StateGraph(MessagesState).add_node("n", lambda state: None).set_entry_point("n")
"""
AGENTS = '[agents.agent]\n[agents.other]\ngraph = "g.py:graph"\n'


def test_writes_go_on_while_a_crashed_runs_log_is_read(serve, sim, thread):
    server = serve(files={"g.py": SLOW_LOGS, "tailrace.toml": AGENTS})
    survivor = serve(folder=server.folder)
    (hold := server.folder / "hold").touch()
    with server.asking(pausing(thread), thread) as response:
        take(events_of(response), 5)
        server.kill()
    sim.release(thread)
    wait_until((server.folder / "reading").exists)

    try:
        assert survivor.http.get("/ready").status_code == 200
        assert survivor.http.post("/threads", json={}, timeout=10).status_code == 200
    finally:
        hold.unlink()
    assert survivor.ended(response.headers["x-run-id"])["error"]["code"] == "interrupted"
