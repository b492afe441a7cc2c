"""Keeps `data/sessions/` in step with the database, which is the only source."""

import asyncio
import itertools
import logging
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from hashlib import sha256
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache
from pydantic import ValidationError
from sqlalchemy import Connection

from tailrace.db import Database
from tailrace.db.tables import mirrors, threads, turns
from tailrace.errors import TailraceError, describe_mistakes
from tailrace.records import DEFAULT_OWNER, Run, ThreadKey
from tailrace.runs.hooks import Hooks
from tailrace.runs.request import check_id
from tailrace.services import session_format
from tailrace.services.session_format import STREAM_AGENT

T = TypeVar("T")
IMPORTED = "sessions imported"
# A long thread's file is written again after each turn, mostly from memory.
REMEMBERED_FROM_TURNS = 10
REMEMBERED_BYTES = 2 * 2**20
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}")
# ChatAgents' list of sessions, and what Windows takes for devices.
_RESERVED_NAME = re.compile(r"index|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
logger = logging.getLogger(__name__)


class SessionFiles(Hooks):
    """A file is written only under a name that the database records as Tailrace's."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._folder = folder
        self._due: set[str] = set()  # runs of other protocols, on threads that have a file
        # One at a time, each reading the database afresh, so that the latest state always wins.
        self._files = ThreadPoolExecutor(1, "tailrace-mirror")
        self._recent: LRUCache[ThreadKey, tuple[session_format.Entries, int]] = LRUCache(
            REMEMBERED_BYTES, itemgetter(1)
        )

    def run_ending(self, connection: Connection, run: Run) -> None:
        if run.protocol == STREAM_AGENT:
            self.claim_file(connection, run.thread)
        elif mirrors.file_name(connection, run.thread):
            self._due.add(run.id)

    async def run_finished(self, run: Run) -> None:
        if run.protocol == STREAM_AGENT or run.id in self._due:
            self._due.discard(run.id)
            await self.thread_changed(run.thread)

    async def thread_changed(self, thread: ThreadKey) -> None:
        await self._in_turn(self._write, thread)

    def claim_file(self, connection: Connection, thread: ThreadKey) -> None:
        """Give the thread, which must exist, a file from now on."""
        mirrors.claim(connection, thread, self._free_names(thread))

    @asynccontextmanager
    async def deleting(self, thread: ThreadKey) -> AsyncIterator[None]:
        """Remove the file before, in case of a crash, and after, in case a turn ended between."""
        name = await self._database.read(mirrors.file_name, thread)
        await self._in_turn(self._remove, thread, name)
        yield
        await self._in_turn(self._remove, thread, name)

    def import_once(self) -> None:
        """Take in ChatAgents' own files when the database is new."""
        with self._database.transaction(write=True, long=True) as connection:
            self._database.backend.exclude_others(connection)
            if mirrors.is_reached(connection, DEFAULT_OWNER, IMPORTED):
                return
            for file in sorted(self._folder.glob("*.json")):
                if file.name != "index.json" and (conversation := _read(file)):
                    if turns.add_conversation(connection, *conversation):
                        mirrors.claim(connection, conversation[0].key, [file.name])
                    else:
                        logger.warning("%s was not imported: another file has its id.", file)
            mirrors.reach(connection, DEFAULT_OWNER, IMPORTED)

    async def _in_turn(self, job: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._files, job, *args)

    def _write(self, thread: ThreadKey) -> None:
        with self._database.transaction(write=False, often=True) as connection:
            if not (name := mirrors.file_name(connection, thread)):
                return
            known, _ = self._recent.pop(thread, ({}, 0))
            stored = threads.get(connection, thread)
            entries = session_format.entries(connection, thread, known)
        json = msgspec.json.encode(session_format.as_session(stored, entries))
        if len(entries) >= REMEMBERED_FROM_TURNS and len(json) <= REMEMBERED_BYTES:
            self._recent[thread] = entries, len(json)
        _replace(self._folder_of(thread) / name, json)

    def _remove(self, thread: ThreadKey, name: str | None) -> None:
        self._recent.pop(thread, None)
        if name:
            file = self._folder_of(thread) / name
            file.unlink(missing_ok=True)
            _draft_of(file).unlink(missing_ok=True)

    def _free_names(self, thread: ThreadKey) -> Iterator[str]:
        spares = (_derived_name(thread.thread_id, str(n)) for n in itertools.count())
        own = [thread.thread_id] if _is_plain(thread.thread_id) else []
        stems = itertools.chain(own, spares)
        names = (f"{stem}.json" for stem in stems)
        # Unlike `Path.exists`, this cannot raise, which would fail the run's commit.
        return (name for name in names if not os.path.lexists(self._folder_of(thread) / name))

    def _folder_of(self, thread: ThreadKey) -> Path:
        if (owner := thread.owner) == DEFAULT_OWNER:
            return self._folder
        is_safe = _is_plain(owner) and owner.islower() and "." not in owner
        return self._folder / (owner if is_safe else _derived_name(owner))


def _is_plain(name: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(name)) and not _RESERVED_NAME.fullmatch(name)


def _derived_name(name: str, salt: str = "") -> str:
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
    return f"{readable}~{sha256((salt + name).encode()).hexdigest()[:12]}"


def _draft_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.tmp")


def _replace(file: Path, json: bytes) -> None:
    draft, text = _draft_of(file), msgspec.json.format(json, indent=2)
    try:
        draft.write_bytes(text)
    except FileNotFoundError:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text)
    draft.replace(file)


def _read(file: Path) -> tuple[Any, Any] | None:
    try:
        session = session_format.Session.model_validate_json(file.read_text(encoding="utf-8-sig"))
        check_id("session id", session.session_id)
        return session_format.as_conversation(session, DEFAULT_OWNER)
    except (OSError, ValueError, TailraceError) as error:
        cause = describe_mistakes(error.errors()) if isinstance(error, ValidationError) else error
        logger.warning("%s was not imported, and is left as it is: %s", file, cause)
        return None
