"""Times the console's pages over 100,000 runs: `python -m tests.console.timing`."""

import tempfile
import time
from itertools import islice
from pathlib import Path

from sqlalchemy import insert, text

from tailrace import Settings
from tailrace.db import open_database, schema
from tests.console.seeding import random_runs, seed
from tests.support.postgres import Postgres
from tests.support.server import Server

RUNS, DAYS = 100_000, 28
PAGES = ["runs", "runs?status=stopped", "runs?user=3", "runs?tag=plan=pro", "usage?window=30d"]


def fill(connection):
    runs = random_runs(RUNS, DAYS, metadata={"user_id": "3", "custom_tags": {"plan": "pro"}})
    while batch := list(islice(runs, 10_000)):
        seed(connection, batch)
        labels = [
            {"run_id": run.id, "owner": run.owner, "name": name, "value": value}
            for number, run in enumerate(batch)
            for name, value in (("user_id", str(number % 500)), ("custom_tags.plan", "pro"))
        ]
        connection.execute(insert(schema.run_labels), labels)
    if connection.dialect.name == "postgresql":
        connection.execute(text("ANALYZE"))  # as autovacuum would have by then


def seconds_for(server, page):
    began = time.perf_counter()
    server.http.get(f"/console/{page}").raise_for_status()
    return time.perf_counter() - began


def report(name, url):
    with tempfile.TemporaryDirectory() as folder:
        database = open_database(Settings(data=Path(folder, "data"), database_url=url))
        with database.transaction(write=True) as connection:
            fill(connection)
        database.backend.engine.dispose()
        server = Server(folder, {"TAILRACE_DATABASE_URL": url}).start()
        try:
            for page in PAGES:
                best = min(seconds_for(server, page) for _ in range(5))
                print(f"{name:12}{page:24}{best * 1000:6.0f} ms", flush=True)
        finally:
            server.stop()


if __name__ == "__main__":
    report("SQLite", None)
    with Postgres.running() as postgres:
        report("PostgreSQL", postgres.new_database())
