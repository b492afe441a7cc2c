"""`tailrace export` and `tailrace import`.

An archive is a SQLite database with the server's own schema, so the migrations that open an old
database also open an old archive.
"""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.options import DatabaseOption, DataOption, explained, load_settings
from tailrace.errors import ConfigError

if TYPE_CHECKING:
    from tailrace.db import Database
    from tailrace.db.transfer import Copied

OwnerOption = Annotated[str | None, typer.Option(help="Only this owner's data.")]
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
            copied = _copy(open_database(settings), open_file(draft), owner)
            draft.chmod(0o600)
            draft.replace(file)
    typer.echo(f"Exported {copied.threads:,} conversations to {file}.")


def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An archive.")],
    owner: OwnerOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Add what an archive holds. A conversation that is here already is left as it is."""
    from tailrace.db import open_database, open_file

    with explained(), tempfile.TemporaryDirectory(prefix="tailrace-import-") as folder:
        settings = load_settings(data=data, database_url=database)
        with file.open("rb") as opened:
            if opened.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
                raise ConfigError(f"{file} is not an archive made by `tailrace export`.")
        if Path(f"{file}-wal").exists():
            raise ConfigError(f"{file} is a database in use. Run `tailrace export` on it first.")
        # Opening it may migrate it, and the user's file must stay as it is.
        archive = open_file(Path(shutil.copyfile(file, Path(folder) / "archive.db")))
        copied = _copy(archive, open_database(settings), owner)
    skipped = f" Skipped {copied.skipped:,} whose ids are here already." if copied.skipped else ""
    typer.echo(f"Imported {copied.threads:,} conversations.{skipped}")


def _copy(source: "Database", target: "Database", owner: str | None) -> "Copied":
    from rich.console import Console
    from rich.progress import Progress

    from tailrace.db.transfer import copy_all

    try:
        with Progress(console=Console(stderr=True)) as progress:
            task = progress.add_task("Copying", total=None)
            return copy_all(
                source, target, owner, lambda n, of: progress.update(task, completed=n, total=of)
            )
    finally:
        source.backend.engine.dispose()
        target.backend.engine.dispose()
