"""The files that a request's messages bring. They are stored when its run is admitted."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tailrace.errors import TooLarge
from tailrace.records import File

MAX_FILES = 100
MAX_ATTACHMENTS = 20  # of one message


@dataclass(frozen=True)
class Uploaded:
    file_id: str


@dataclass(frozen=True)
class Linked:
    url: str
    name: str = ""


@dataclass(frozen=True)
class Enclosed:
    """A file inside the request. Decoding it is left for a thread, since it may be large."""

    payload: str
    decode: Callable[[str], bytes]
    name: str = ""


FilePart = Uploaded | Linked | Enclosed


class TooManyFiles(TooLarge):
    """The request's files are over a limit together, so no one message is at fault."""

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

    def expect(self, count: int) -> None:
        """Count files before they are fetched, so that one which cannot be had counts too."""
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
