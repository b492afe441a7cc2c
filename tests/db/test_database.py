import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, text
from sqlalchemy.schema import CreateIndex, CreateTable

from tailrace import Settings
from tailrace.db import open_database, open_file, schema
from tailrace.db.tables import threads
from tailrace.errors import ConfigError, NotFound
from tailrace.records import Thread


def described(connection):
    """Each table's columns, keys, options and indexes, in any order."""
    tables = MetaData()
    tables.reflect(connection, only=list(schema.metadata.tables))

    def lines(table):
        statements = [CreateTable(table), *map(CreateIndex, table.indexes)]
        sql = "\n".join(str(each.compile(connection)) for each in statements)
        return {line.strip(", \t") for line in sql.splitlines()}

    return {name: lines(table) for name, table in tables.tables.items()}


def test_the_migrations_add_up_to_the_schema(database):
    with database.transaction(write=True, long=True) as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        migrated = described(connection)

        schema.metadata.drop_all(connection)
        schema.metadata.create_all(connection)

        assert migrated == described(connection)


def test_every_row_of_data_has_an_owner():
    assert [t.name for t in schema.metadata.sorted_tables if "owner" not in t.c] == ["workers"]


async def test_one_failing_write_does_not_fail_those_grouped_with_it(database):
    def create_then_fail(connection):
        threads.create(connection, Thread(owner="o", thread_id="undone"))
        raise NotFound("no")

    results = await asyncio.gather(
        database.write(threads.create, Thread(owner="o", thread_id="a")),
        database.write(create_then_fail),
        database.write(threads.create, Thread(owner="o", thread_id="b\0\x01\x03")),
        return_exceptions=True,
    )

    assert [type(result) for result in results] == [bool, NotFound, bool]
    listed = await database.read(threads.newest, "o")
    assert {thread.thread_id for thread, _ in listed} == {"a", "b\0\x01\x03"}


def test_a_database_from_a_newer_version_is_refused(database, tmp_path, database_url):
    with database.transaction(write=True) as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(ConfigError, match="newer Tailrace"):
        open_database(Settings(data=tmp_path, database_url=database_url, _env_file=None))


async def test_a_new_file_waits_for_whoever_opened_it_first(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "new.db")) as first:
        first.execute("BEGIN IMMEDIATE")
        opening = asyncio.create_task(asyncio.to_thread(open_file, file))
        done, _ = await asyncio.wait([opening], timeout=0.3)
        assert not done

    await (await opening).close()
