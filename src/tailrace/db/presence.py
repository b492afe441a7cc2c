"""Tells the servers that share a database which of them are still there."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from filelock import FileLock, Timeout


class Presence(Protocol):
    worker: str

    async def join(self, on_news: Callable[[str], None]) -> None:
        """`on_news` may be called with a run's id when another server has stored more of it."""

    async def leave(self) -> None: ...

    async def gone(self, workers: set[str]) -> set[str]: ...


class FilePresence:
    """For servers on one machine: the system drops a process's lock the moment it dies."""

    def __init__(self, folder: Path) -> None:
        self.worker = uuid4().hex
        self._folder = folder
        self._lock = FileLock(folder / self.worker, thread_local=False)

    async def join(self, on_news: Callable[[str], None]) -> None:
        self._lock.acquire()
        await self.gone({file.name for file in self._folder.iterdir()} - {self.worker})

    async def leave(self) -> None:
        self._lock.release()
        self._is_gone(self.worker)

    async def gone(self, workers: set[str]) -> set[str]:
        return {worker for worker in workers if self._is_gone(worker)}

    def _is_gone(self, worker: str) -> bool:
        try:
            with FileLock(self._folder / worker, timeout=0):
                pass
        except Timeout:
            return False
        with suppress(OSError):
            (self._folder / worker).unlink()
        return True
