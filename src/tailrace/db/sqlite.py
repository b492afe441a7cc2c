"""SQLite: one file in write-ahead mode, which several processes may open."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError

from tailrace.db.database import Access
from tailrace.db.permissions import FILE_MODE, FOLDER_MODE, make_private
from tailrace.db.statements import JSON_CODEC
from tailrace.db.workers import FileLocks, Workers
from tailrace.errors import StorageError

LOCK_PATIENCE_SECONDS = 30
ALWAYS_REBUILT_BYTES = 4 * 2**20
REBUILT_IF_HALF_EMPTY_BYTES = 64 * 2**20
_SYNCHRONOUS = {Access.WRITE: "FULL", Access.UNSYNCED_WRITE: "NORMAL"}


class Sqlite:
    readers = 3
    shared = False
    hears_announcements = False

    def __init__(self, path: Path) -> None:
        _make_private_file(path)
        self.path = path
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_PATIENCE_SECONDS, "isolation_level": None},
            hide_parameters=True,
            pool_reset_on_return=None,
            **JSON_CODEC,
        )
        event.listen(self.engine, "connect", _configure)

    def claim_schema(self, connection: Connection) -> None:
        pass  # the whole file is ours

    def begin(self, connection: Connection, access: Access, *, long: bool) -> None:
        run = connection.connection.cursor().execute
        try:
            if access is Access.READ:
                run("BEGIN")
                return
            if connection.info.get("access") is not access:
                run(f"PRAGMA synchronous = {_SYNCHRONOUS[access]}")
                connection.info["access"] = access
            # A transaction that takes the write lock late fails at once if another process has it.
            run("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            raise OperationalError("BEGIN", None, error) from error

    def exclude_others(self, connection: Connection) -> None:
        pass  # every write transaction locks the whole file

    def announce(self, connection: Connection, run_id: str) -> None:
        pass

    def explain(self, error: BaseException) -> StorageError:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return StorageError(
                f"Another program has been writing to the database for {LOCK_PATIENCE_SECONDS} s. "
                "Try again when it has finished."
            )
        return StorageError.from_disk(error)

    def erase_deleted(self) -> None:
        """Empty the write-ahead log, and rebuild the file if that is cheap.

        A deleted row is zeroed, but may have copies in the log and in other pages' spare room.
        """
        busy_or_full = suppress(sqlite3.OperationalError)
        with busy_or_full, closing(sqlite3.connect(self.path, timeout=0.2)) as connection:
            pages, free, page_size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            limit = REBUILT_IF_HALF_EMPTY_BYTES if free * 2 > pages else ALWAYS_REBUILT_BYTES
            if (pages - free) * page_size <= limit:
                connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def workers(self) -> Workers:
        return FileLocks(self.path.with_suffix(".workers"))


def _make_private_file(path: Path) -> None:
    """SQLite gives a new log the mode of its database."""
    path.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    # One that exists is not opened: closing it would drop the locks that this process has on it.
    with suppress(FileExistsError):
        path.touch(FILE_MODE, exist_ok=False)
    for suffix in "", "-wal", "-shm":
        make_private(Path(f"{path}{suffix}"))


def _configure(connection: sqlite3.Connection, _: object) -> None:
    _use_write_ahead_log(connection)
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA wal_autocheckpoint = 4000")  # pages: hot ones are copied less often


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch to write-ahead mode. On a new file SQLite does not wait for the lock, so we do."""
    deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
        time.sleep(0.02)
