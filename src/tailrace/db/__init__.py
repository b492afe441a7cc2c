"""Everything that is kept: one schema and one set of queries, for both databases."""

from collections.abc import Callable
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, DatabaseError

from tailrace.config import Settings
from tailrace.db.database import Backend, Database
from tailrace.db.migrations import migrate
from tailrace.db.presence import Presence
from tailrace.db.sqlite import Sqlite
from tailrace.errors import ConfigError, StorageError

__all__ = ["Database", "open_database", "open_file", "presence_for"]


def open_database(settings: Settings) -> Database:
    """Connect, and bring the schema up to date."""
    url = settings.database_url
    return _open(
        lambda: (
            _backend(url.get_secret_value(), settings)
            if url
            else Sqlite(settings.data / "tailrace.db")
        )
    )


def open_file(path: Path) -> Database:
    return _open(lambda: Sqlite(path))


def presence_for(database: Database) -> Presence:
    return database.backend.presence()


def _open(connect: Callable[[], Backend]) -> Database:
    try:
        _migrate(database := Database(connect()))
    except (OSError, DatabaseError, StorageError) as error:
        cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
        raise ConfigError(f"The database cannot be opened: {cause}") from error
    return database


def _backend(text: str, settings: Settings) -> Backend:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        from tailrace.db.postgres import Postgres

        return Postgres(url, settings.database_connections, settings.lease_seconds)
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return Sqlite(Path(url.database or ""))
    raise ConfigError(
        "The database URL must look like postgresql://USER:PASSWORD@HOST/NAME "
        "or sqlite:///PATH/TO/FILE.db."
    )


def _migrate(database: Database) -> None:
    with database.transaction(write=True, long=True) as connection:
        database.backend.exclude_others(connection)
        migrate(connection)
