"""`tailrace export` and `tailrace import`.

An archive is a SQLite database with the server's own schema, so the migrations that open an old
database also open an old archive.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.options import DatabaseOption, DataOption, explained, load_settings
from tailrace.errors import ConfigError

if TYPE_CHECKING:
    from tailrace.db import Database
    from tailrace.db.transfer import Copied

OwnerOption = Annotated[str | None, typer.Option(help="Only this owner's data.")]
NAMES_SHOWN = 20
_SQLITE_HEADER = b"SQLite format 3\0"


def export(
    file: Annotated[Path, typer.Argument(help="The archive to make.")],
    owner: OwnerOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Write conversations, runs, files, skills and tokens to one file."""
    from tailrace.db import open_database, open_file

    with explained():
        settings = load_settings(data=data, database_url=database)
        if file.exists():
            raise ConfigError(f"{file} exists already. Name a new file.")
        if not file.parent.is_dir():
            raise ConfigError(f"There is no folder {file.parent} to write the archive in.")
        if not (settings.database_url or settings.data.is_dir()):
            raise ConfigError(f"There is no data folder {settings.data}. Name it with --data.")
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".tailrace-export-") as folder:
            draft = Path(folder) / "archive.db"
            with _closing(open_database(settings)) as source, _closing(open_file(draft)) as archive:
                copied = _copy(source, archive, owner)
            draft.replace(file)
    typer.echo(f"Exported {copied.threads:,} conversations to {file}.")


def import_(
    file: Annotated[
        Path, typer.Argument(exists=True, help="An archive, or a folder of session files.")
    ],
    trust: Annotated[
        bool, typer.Option("--trust", help="Accept an archive that names Python code to run.")
    ] = False,
    owner: OwnerOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Add what an archive holds. A conversation that is here already is left as it is."""
    from tailrace.db import open_database
    from tailrace.records import DEFAULT_OWNER
    from tailrace.services.session_import import take_in

    with explained(), ExitStack() as stack:
        settings = load_settings(data=data, database_url=database)
        mirror = (settings.data / "sessions").resolve()
        archive = None
        if not file.is_dir():
            archive = stack.enter_context(_opened_archive(file))
            if not trust:
                _refuse_code(archive, file, owner)
        target = stack.enter_context(_closing(open_database(settings)))
        if archive:
            copied = _copy(archive, target, owner)
            imported, skipped = copied.threads, copied.skipped
            take_in(target, mirror, mirror, imports=False)
        else:
            whose = owner or DEFAULT_OWNER
            taken = take_in(target, file.resolve(), mirror, imports=True, owner=whose)
            imported, skipped = taken.imported, 0
    rest = f" Skipped {skipped:,} whose ids are here already." if skipped else ""
    typer.echo(f"Imported {imported:,} conversations.{rest}")


@contextmanager
def _opened_archive(file: Path) -> Iterator["Database"]:
    """Open a copy, because opening may migrate it, and the user's file must stay as it is."""
    from tailrace.db import open_file
    from tailrace.db.archive import is_sound

    with file.open("rb") as opened:
        if opened.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise ConfigError(f"{file} is not an archive made by `tailrace export`.")
    if Path(f"{file}-wal").exists():
        raise ConfigError(f"{file} is a database in use. Run `tailrace export` on it first.")
    with tempfile.TemporaryDirectory(prefix="tailrace-import-") as folder:
        copy = Path(shutil.copyfile(file, Path(folder) / "archive.db"))
        if not is_sound(copy):
            raise ConfigError(f"{file} is damaged, or has a trigger or view that no archive has.")
        with _closing(open_file(copy)) as archive:
            yield archive


def _refuse_code(archive: "Database", file: Path, owner: str | None) -> None:
    from tailrace.db.archive import code_named

    with archive.transaction(write=False, long=True) as connection:
        names = sorted(code_named(connection, owner))
    if names:
        listed = "".join(f"\n  {name[:200]!r}" for name in names[:NAMES_SHOWN])
        raise ConfigError(
            f"{file} names Python code, which would run when a conversation is read:{listed}\n"
            "Nothing was imported. If your own server made the archive, add --trust."
        )


@contextmanager
def _closing(database: "Database") -> Iterator["Database"]:
    try:
        yield database
    finally:
        database.backend.engine.dispose()


def _copy(source: "Database", target: "Database", owner: str | None) -> "Copied":
    from rich.console import Console
    from rich.progress import Progress

    from tailrace.db.transfer import copy_all

    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task("Copying", total=None)
        return copy_all(
            source, target, owner, lambda n, of: progress.update(task, completed=n, total=of)
        )
