"""SQLite: one file in write-ahead mode, which several processes may open."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError

from tailrace.store.statements import JSON_CODEC

LOCK_PATIENCE_SECONDS = 30


class Sqlite:
    shared = False

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_PATIENCE_SECONDS, "isolation_level": None},
            hide_parameters=True,
            pool_reset_on_return=None,
            **JSON_CODEC,
        )
        event.listen(self.engine, "connect", _configure)

    def begin(self, connection: Connection, *, write: bool) -> None:
        # A transaction that takes the write lock late fails at once if another process has it.
        statement = "BEGIN IMMEDIATE" if write else "BEGIN"
        try:
            connection.connection.cursor().execute(statement)
        except sqlite3.OperationalError as error:
            raise OperationalError(statement, None, error) from error

    def explain(self, error: BaseException) -> str:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return (
                f"Another program has been writing to the database for {LOCK_PATIENCE_SECONDS} s. "
                "Try again when it has finished."
            )
        return f"The server cannot use its storage ({error}). Check the free space on its disk."

    def erase_deleted(self) -> None:
        """Deleted rows are zeroed in the file, but stay in the write-ahead log until it is cut."""
        busy_or_full = suppress(sqlite3.OperationalError)
        with busy_or_full, closing(sqlite3.connect(self.path, timeout=0.2)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in "journal_mode = WAL", "synchronous = FULL", "secure_delete = ON":
        connection.execute(f"PRAGMA {pragma}")
