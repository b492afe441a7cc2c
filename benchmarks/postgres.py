"""Scratch databases on a PostgreSQL server, and what was written to them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from uuid import uuid4

import psycopg

_OTHERS = """
    SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
"""
_TOTALS = """
    SELECT xact_commit, (SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables)
    FROM pg_stat_database WHERE datname = current_database()
"""


@contextmanager
def scratch_database(url: str) -> Iterator[str]:
    name = f"tailrace_benchmark_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def commits_and_row_writes(url: str) -> tuple[int, int]:
    """For a database whose server has stopped: an open connection reports its counts late."""
    with psycopg.connect(url, autocommit=True) as connection:
        while connection.execute(_OTHERS).fetchone():
            time.sleep(0.1)
        [(commits, rows)] = connection.execute(_TOTALS).fetchall()
        return commits, int(rows)
