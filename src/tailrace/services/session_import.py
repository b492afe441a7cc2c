"""Takes in session files that the database does not know: ChatAgents', or those of a lost one."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import Connection

from tailrace.db import Database
from tailrace.db.permissions import make_data_folder, make_private
from tailrace.db.tables import mirrors, threads, turns
from tailrace.errors import TailraceError, describe_mistakes
from tailrace.records import DEFAULT_OWNER, Thread, ThreadKey, Turn
from tailrace.runs.request import check_id
from tailrace.services import session_format
from tailrace.services.session_files import folder_of
from tailrace.services.session_format import Session

IMPORTED = "sessions imported"
NAMED_IN_LOG = 20
logger = logging.getLogger(__name__)


@dataclass
class Taken:
    imported: int = 0
    left: list[Path] = field(default_factory=list)  # readable, and of no conversation that is here


def take_in_at_start(database: Database, folder: Path, *, mirrors_sessions: bool) -> None:
    """Import files unasked only into a new database. Later, one may be of a deleted thread."""
    with database.transaction(write=False) as connection:
        is_new = mirrors_sessions and not mirrors.is_reached(connection, DEFAULT_OWNER, IMPORTED)
    if folder.is_dir():
        make_data_folder(folder.parent)
        for path in folder, *folder.rglob("*"):
            if not path.is_symlink():
                make_private(path)
    left = take_in(database, folder, folder, imports=is_new).left
    if is_new:
        with database.transaction(write=True) as connection:
            mirrors.reach(connection, DEFAULT_OWNER, IMPORTED)
    if left:
        logger.warning(
            "%d session files are not in the database: %s. Delete them, or run "
            "`tailrace import %s`, with --owner for an owner's subfolder.",
            len(left),
            ", ".join(str(file.relative_to(folder)) for file in left[:NAMED_IN_LOG]),
            folder,
        )


def take_in(
    database: Database, source: Path, mirror: Path, *, imports: bool, owner: str = DEFAULT_OWNER
) -> Taken:
    """Go through the files in `source` that no thread has.

    One that is in its thread's place under `mirror` becomes that thread's file, and so is deleted
    with it. With `imports`, one whose id is free becomes a conversation of `owner`.
    """
    taken = Taken()
    for file in _unclaimed(database, source, mirror):
        conversation = _read(file, owner)
        if conversation is None:
            continue
        thread, transcript = conversation
        with database.transaction(write=True, long=True) as connection:
            is_wanted = imports and file.parent == source
            is_added = is_wanted and turns.add_conversation(connection, thread, transcript)
            original = _original_of(connection, thread, file, mirror)
            if original:
                mirrors.claim(connection, original.key, [file.name])
        if is_added:
            taken.imported += 1
        elif original:
            _warn_if_ahead(database, original, transcript, file)
        elif is_wanted:
            logger.warning("%s was not imported: a conversation has its id already.", file)
        else:
            taken.left.append(file)
    return taken


def _unclaimed(database: Database, source: Path, mirror: Path) -> Iterable[Path]:
    # Listed first, because a running server claims a name before it writes the file.
    files = {*source.glob("*.json"), *source.glob("*/*.json")} - {source / "index.json"}
    with database.transaction(write=False) as connection:
        claims = mirrors.all_names(connection)
    return sorted(files - {folder_of(mirror, owner) / name for owner, name in claims})


def _original_of(connection: Connection, copy: Thread, file: Path, mirror: Path) -> Thread | None:
    """Find the stored thread that this file mirrors, unless it has another file by now."""
    if file.parent == folder_of(mirror, copy.owner):
        owners = [copy.owner]
    else:
        owners = mirrors.owners_of(connection, copy.thread_id)
    for owner in owners:
        key = ThreadKey(owner, copy.thread_id)
        stored = threads.find(connection, key)
        if stored is None or file.parent != folder_of(mirror, owner):
            continue
        is_free = mirrors.file_name(connection, key) in (None, file.name)
        if is_free and mirrors.is_same_start(stored.created_at, copy.created_at):
            return stored
    return None


def _warn_if_ahead(database: Database, thread: Thread, in_file: list[Turn], file: Path) -> None:
    with database.transaction(write=False) as connection:
        entries = session_format.entries(connection, thread.key, {})
    if sum(len(turn.messages) for turn in in_file) > sum(map(len, entries.values())):
        logger.warning(
            "%s has later messages than the database. Copy it to keep them: "
            "the conversation's next turn writes over it.",
            file,
        )


def _read(file: Path, owner: str) -> tuple[Thread, list[Turn]] | None:
    try:
        session = Session.model_validate_json(file.read_text(encoding="utf-8-sig"))
        check_id("session id", session.session_id)
        return session_format.as_conversation(session, owner)
    except (OSError, ValueError, TailraceError) as error:
        cause = describe_mistakes(error.errors()) if isinstance(error, ValidationError) else error
        logger.warning("%s was not imported, and is left as it is: %s", file, cause)
        return None
