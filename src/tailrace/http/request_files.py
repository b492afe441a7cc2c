"""The files that came inside a request's messages. They are stored when its run is admitted."""

from dataclasses import dataclass, field

from fastapi import Request

from tailrace.errors import TooLarge
from tailrace.records import File

MAX_FILES = 100


class TooManyFiles(TooLarge):
    """No one message is at fault."""

    def __init__(self) -> None:
        super().__init__(
            f"A request may bring {MAX_FILES} files, and as many bytes of them as its body may "
            "have (TAILRACE_MAX_BODY_BYTES). Leave out the oldest."
        )


@dataclass
class RequestFiles:
    unstored: list[tuple[File, bytes]] = field(default_factory=list)
    _count: int = 0
    _size: int = 0

    @staticmethod
    def of(request: Request) -> "RequestFiles":
        found: RequestFiles = request.scope.setdefault("tailrace.files", RequestFiles())
        return found

    def expect(self, count: int) -> None:
        """Before they are fetched, so that one which cannot be had counts too."""
        self._count += count
        if self._count > MAX_FILES:
            raise TooManyFiles

    def weigh(self, size: int, most: int) -> None:
        self._size += size
        if self._size > most:
            raise TooManyFiles

    def take(self) -> list[tuple[File, bytes]]:
        taken, self.unstored = self.unstored, []
        return taken
