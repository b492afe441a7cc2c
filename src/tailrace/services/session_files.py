"""Keeps `data/sessions/` in step with the database, which is the only source."""

import asyncio
import itertools
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache
from sqlalchemy import Connection

from tailrace.db import Database
from tailrace.db.permissions import FILE_MODE, FOLDER_MODE, make_data_folder
from tailrace.db.tables import mirrors, threads
from tailrace.records import DEFAULT_OWNER, Run, ThreadKey
from tailrace.runs.hooks import Hooks
from tailrace.services import session_format
from tailrace.services.session_format import STREAM_AGENT

T = TypeVar("T")
# A long thread's file is written again after each turn, mostly from memory.
REMEMBERED_FROM_TURNS = 10
REMEMBERED_BYTES = 2 * 2**20
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}")
# ChatAgents' list of sessions, and what Windows takes for devices.
_RESERVED_NAME = re.compile(r"index|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


class SessionFiles(Hooks):
    """A file is written only under a name that the database records as Tailrace's.

    Without `writes`, it only deletes the files that were written earlier.
    """

    def __init__(self, database: Database, folder: Path, *, writes: bool) -> None:
        self._writes = writes
        self._database = database
        self._folder = folder
        self._due: set[str] = set()  # runs of other protocols, on threads that have a file
        # One at a time, each reading the database afresh, so that the latest state always wins.
        self._files = ThreadPoolExecutor(1, "tailrace-mirror")
        self._recent: LRUCache[ThreadKey, tuple[session_format.Entries, int]] = LRUCache(
            REMEMBERED_BYTES, itemgetter(1)
        )

    def run_ending(self, connection: Connection, run: Run) -> None:
        if not self._writes:
            return
        if run.protocol == STREAM_AGENT:
            self.claim_file(connection, run.thread)
        elif mirrors.file_name(connection, run.thread):
            self._due.add(run.id)

    async def run_finished(self, run: Run) -> None:
        if run.protocol == STREAM_AGENT or run.id in self._due:
            self._due.discard(run.id)
            await self.thread_changed(run.thread)

    async def thread_changed(self, thread: ThreadKey) -> None:
        if self._writes:
            await self._in_turn(self._write, thread)

    def claim_file(self, connection: Connection, thread: ThreadKey) -> None:
        """Give the thread, which must exist, a file from now on."""
        if self._writes:
            mirrors.claim(connection, thread, self._free_names(thread))

    @asynccontextmanager
    async def deleting(self, thread: ThreadKey) -> AsyncIterator[None]:
        """Remove the file before, in case of a crash, and after, in case a turn ended between."""
        name = await self._database.read(mirrors.file_name, thread)
        await self._in_turn(self._remove, thread, name)
        yield
        await self._in_turn(self._remove, thread, name)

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
        file = self._folder_of(thread) / name
        try:
            _write_privately(file, json)
        except FileNotFoundError:
            make_data_folder(self._folder.parent)
            for folder in self._folder, file.parent:
                folder.mkdir(FOLDER_MODE, exist_ok=True)
            _write_privately(file, json)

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
        return folder_of(self._folder, thread.owner)


def folder_of(sessions: Path, owner: str) -> Path:
    """Return the folder for an owner's files."""
    if owner == DEFAULT_OWNER:
        return sessions
    is_safe = _is_plain(owner) and owner.islower() and "." not in owner
    return sessions / (owner if is_safe else _derived_name(owner))


def _is_plain(name: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(name)) and not _RESERVED_NAME.fullmatch(name)


def _derived_name(name: str, salt: str = "") -> str:
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40]
    return f"{readable}~{sha256((salt + name).encode()).hexdigest()[:12]}"


def _draft_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.tmp")


def _write_privately(file: Path, json: bytes) -> None:
    draft = _draft_of(file)
    with open(draft, "wb", opener=partial(os.open, mode=FILE_MODE)) as opened:
        opened.write(msgspec.json.format(json, indent=2))
    draft.replace(file)
