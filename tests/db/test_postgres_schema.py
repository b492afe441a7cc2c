"""Tailrace in a PostgreSQL database that it shares with others, or that format 1 has filled."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote
from uuid import uuid4

import psycopg
import pytest
from sqlalchemy import func, select

from tailrace import Settings
from tailrace.db import open_database, schema
from tailrace.db.tables import threads
from tailrace.errors import ConfigError
from tailrace.testing import Reply, script
from tests.support.postgres import Postgres
from tests.support.server import text_of
from tests.upgrade.record import recorded

query = Postgres.query
FORMAT_1 = recorded("1", "postgresql.sql").decode()
OLD_THREADS = FORMAT_1.count("INSERT INTO public.threads ")
VERSIONS = "CREATE TABLE alembic_version (version_num varchar(32) PRIMARY KEY);"
LANGGRAPHS = """
    CREATE TABLE checkpoints (
        thread_id text, checkpoint_ns text, checkpoint_id text,
        PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)
    );
    INSERT INTO checkpoints VALUES ('theirs', '', '1');
"""
APPLICATIONS = "".join(
    f"CREATE TABLE {name} (id text PRIMARY KEY); INSERT INTO {name} VALUES ('theirs');"
    for name in ("runs", "tokens", "workers", "threads")
)
NOW = "extract(epoch FROM clock_timestamp())"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def old_url(url):
    query(url, FORMAT_1)
    return url


def thread_count(url, add=0):
    """Opens the database as a server does, and counts its threads after adding some."""
    database = open_database(Settings(database_url=url, _env_file=None))
    try:
        with database.transaction(write=True) as connection:
            for _ in range(add):
                threads.create(connection, threads.Thread(owner="o", thread_id=uuid4().hex))
            return connection.scalar(select(func.count()).select_from(schema.threads))
    finally:
        database.backend.engine.dispose()


def contents(url):
    """The tables that an application sees, with their rows."""
    visible = "schemaname = ANY (current_schemas(false))"
    names = query(url, f"SELECT tablename FROM pg_tables WHERE {visible}")
    return {name: query(url, f"SELECT * FROM {name}") for (name,) in names}


def on_path(url, path):
    return f"{url}?options={quote(f'-csearch_path={path}')}"


def new_role(url):
    name = f"role_{uuid4().hex}"
    query(url, f"CREATE ROLE {name} LOGIN")
    return name, url.replace("//tailrace@", f"//{name}@")


@pytest.mark.parametrize("version", [None, "0001", "4f2a9c"])
def test_other_programs_tables_stay_untouched(url, version):
    query(url, LANGGRAPHS + APPLICATIONS + VERSIONS)
    if version:
        query(url, f"INSERT INTO alembic_version VALUES ('{version}')")
    before = contents(url)

    assert [thread_count(url, add=1), thread_count(url, add=1)] == [1, 2]

    assert contents(url) == before


def test_format_1_is_moved_once_by_replicas_that_start_together(serve, old_url):
    query(old_url, "CREATE TABLE orders AS SELECT 1 AS id")
    env = {"TAILRACE_DATABASE_URL": old_url, "TAILRACE_TOKEN": "an-admin-token-for-tests"}
    replicas = [serve(env=env, start=False) for _ in range(3)]
    for replica in replicas:
        replica.launch()

    for replica in replicas:
        assert text_of(replica.wait_until_ready().ask(script(Reply("Hello.")))) == "Hello."

    assert sum("Moving Tailrace's tables" in replica.log for replica in replicas) == 1
    assert thread_count(old_url) == OLD_THREADS + 3
    assert contents(old_url) == {"orders": [(1,)], "alembic_version": []}


def test_the_move_makes_room_for_langgraph_and_none_for_format_1(old_url):
    query(old_url, "INSERT INTO alembic_version VALUES ('4f2a9c')")

    thread_count(old_url)
    query(old_url, LANGGRAPHS)

    assert thread_count(old_url) == OLD_THREADS
    assert contents(old_url)["alembic_version"] == [("4f2a9c",)]
    with pytest.raises(psycopg.errors.DuplicateTable):
        query(old_url, "CREATE TABLE list_edits ()")


def test_format_1_with_another_programs_table_in_place_of_ours_is_refused(old_url):
    query(old_url, "DROP TABLE checkpoints;" + LANGGRAPHS)
    before = contents(old_url)

    with pytest.raises(ConfigError, match=r"are another program's: checkpoints\."):
        thread_count(old_url)

    assert contents(old_url) == before


def test_a_move_that_fails_midway_moves_nothing(old_url):
    role, as_role = new_role(old_url)
    query(old_url, f"CREATE SCHEMA tailrace_public AUTHORIZATION {role}")
    before = contents(old_url)
    query(old_url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    for table in before.keys() - {"turns"}:
        query(old_url, f"ALTER TABLE {table} OWNER TO {role}")

    with pytest.raises(ConfigError, match="must be owner of table turns"):
        thread_count(as_role)

    assert contents(old_url) == before


def test_tables_are_not_moved_from_under_a_live_server(old_url):
    query(old_url, f"INSERT INTO workers VALUES ('old', {NOW} + 60)")
    killed = threading.Event()

    def renew():
        while not killed.wait(0.05):
            query(old_url, f"UPDATE workers SET lease_until = {NOW} + 60")

    with ThreadPoolExecutor() as pool:
        renewing = pool.submit(renew)
        try:
            with pytest.raises(ConfigError, match="Stop every replica"):
                thread_count(old_url)
        finally:
            killed.set()
        renewing.result()
    query(old_url, f"UPDATE workers SET lease_until = {NOW} + 0.5")

    assert thread_count(old_url) == OLD_THREADS


@pytest.mark.parametrize("name", ["staging", '"Test-100%""s"', "x" * 63])
def test_deployments_on_different_search_paths_stay_apart(old_url, name):
    query(old_url, f"ALTER SCHEMA public RENAME TO {name}; CREATE SCHEMA public")
    query(old_url, FORMAT_1)
    query(old_url, "CREATE SCHEMA new")
    other, new = on_path(old_url, f"{name},public"), on_path(old_url, "new")

    assert thread_count(old_url, add=1) == OLD_THREADS + 1
    assert thread_count(other, add=2) == OLD_THREADS + 2
    assert thread_count(new, add=3) == 3
    query(old_url, f"DROP SCHEMA {name} CASCADE")

    counts = [thread_count(each) for each in (old_url, other, new)]
    assert counts == [OLD_THREADS + 1, OLD_THREADS + 2, 3]


def test_a_schema_that_appears_earlier_on_the_path_hides_nothing(url):
    thread_count(url, add=1)

    query(url, "CREATE SCHEMA AUTHORIZATION CURRENT_USER")

    assert thread_count(url) == 1


def test_a_search_path_that_leads_nowhere_is_refused(url):
    with pytest.raises(ConfigError, match="search_path names no schema"):
        thread_count(on_path(url, "missing"))


@pytest.mark.parametrize("exists", [False, True], ids=["no schema", "another role's schema"])
def test_a_role_without_the_right_is_told_what_to_ask_for(url, exists):
    _, as_role = new_role(url)
    if exists:
        query(url, "CREATE SCHEMA tailrace_public")

    with pytest.raises(ConfigError, match=r"may not \w+ the schema tailrace_public") as refusal:
        thread_count(as_role)
    query(url, refusal.value.message.rpartition(": ")[2])

    assert thread_count(as_role, add=1) == 1
