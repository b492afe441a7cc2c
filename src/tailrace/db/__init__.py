"""The database: one schema and one set of queries, for both databases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, DatabaseError

from tailrace.config import Settings
from tailrace.db import migrations
from tailrace.db.database import Backend, Database
from tailrace.db.permissions import make_data_folder
from tailrace.db.sqlite import Sqlite
from tailrace.errors import ConfigError, StorageError

__all__ = ["Database", "open_database", "open_file"]

_BAD_URL = (
    "The database URL must look like postgresql://USER:PASSWORD@HOST/NAME "
    "or sqlite:///PATH/TO/FILE.db."
)


def open_database(settings: Settings) -> Database:
    """Connect to the configured database, and migrate it to the newest format."""
    with _explaining_failure():
        return _migrated(_backend(settings))


def open_file(path: Path) -> Database:
    """Open or create a SQLite file, such as an archive, and migrate it to the newest format."""
    with _explaining_failure():
        return _migrated(Sqlite(path))


def _backend(settings: Settings) -> Backend:
    if settings.database_url is None:
        make_data_folder(settings.data)
        return Sqlite(settings.data / "tailrace.db")
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise ConfigError(_BAD_URL) from None  # the cause would show the password
    if url.get_backend_name() in ("postgresql", "postgres"):
        from tailrace.db.postgres import Postgres

        return Postgres(url, settings.database_connections, settings.lease_seconds)
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return Sqlite(Path(url.database))
    raise ConfigError(_BAD_URL)


def _migrated(backend: Backend) -> Database:
    database = Database(backend)
    try:
        with database.transaction(write=True, long=True) as connection:
            backend.exclude_others(connection)
            backend.claim_schema(connection)
            migrations.upgrade(connection)
    except BaseException:
        backend.engine.dispose()
        raise
    return database


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, DatabaseError, StorageError) as error:
        # The driver's own error says the most, and SQLAlchemy keeps it as `orig`.
        cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
        raise ConfigError(f"The database cannot be opened: {cause}") from error
