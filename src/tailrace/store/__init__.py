"""Everything that is kept: one schema and one set of queries, for both databases."""

from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.util import CommandError
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, DatabaseError

from tailrace.config import Settings
from tailrace.errors import ConfigError
from tailrace.store.database import Backend, Database
from tailrace.store.presence import FilePresence, Presence
from tailrace.store.sqlite import Sqlite

__all__ = ["Database", "open_database", "presence_for"]


def open_database(settings: Settings) -> Database:
    """Connect, and bring the schema up to date."""
    try:
        database = Database(_backend(settings))
        _migrate(database)
    except (OSError, DatabaseError) as error:
        cause = getattr(error, "orig", error)
        raise ConfigError(f"The database cannot be opened: {cause}") from error
    return database


def presence_for(database: Database) -> Presence:
    assert isinstance(database.backend, Sqlite)
    return FilePresence(database.backend.path.with_suffix(".workers"))


def _backend(settings: Settings) -> Backend:
    if settings.database_url is None:
        return Sqlite(settings.data / "tailrace.db")
    try:
        url = make_url(settings.database_url.get_secret_value())
    except ArgumentError:
        url = None
    if url and url.drivername == "sqlite" and url.database:
        return Sqlite(Path(url.database))
    raise ConfigError("The database URL must look like sqlite:///path/to/file.db.")


def _migrate(database: Database) -> None:
    config = AlembicConfig()
    config.set_main_option("script_location", "tailrace.store:migrations")
    with database.transaction(write=True) as connection:
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise ConfigError(
                f"The database was written by a newer Tailrace ({error}). Upgrade this one."
            ) from error
