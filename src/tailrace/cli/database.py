"""The database, for a command that works on it whether or not a server is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from tailrace.config import Settings


@contextmanager
def connected(settings: "Settings") -> Iterator["Connection"]:
    from tailrace.db import open_database

    database = open_database(settings)
    try:
        with database.transaction(write=True) as connection:
            yield connection
    finally:
        database.backend.engine.dispose()
