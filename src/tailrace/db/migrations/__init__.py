"""Builds and upgrades the tables, with Alembic. Each file in `versions/` is one stored format."""

import threading

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from tailrace.errors import ConfigError

# Alembic keeps the running migration in module globals.
_ONE_AT_A_TIME = threading.Lock()


def upgrade(connection: Connection) -> None:
    """Run the migrations that the database lacks, inside the connection's transaction."""
    try:
        with _ONE_AT_A_TIME:
            command.upgrade(_config(connection), "head")
    except CommandError as error:
        raise ConfigError(
            f"The database was written by a newer Tailrace ({error}). Upgrade this one."
        ) from error


def stamp(connection: Connection, revision: str) -> None:
    """Record that the tables are in this revision's format already."""
    with _ONE_AT_A_TIME:
        command.stamp(_config(connection), revision)


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tailrace.db:migrations")
    return config
