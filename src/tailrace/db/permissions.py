"""Keeps what is stored on disk from the machine's other users."""

import logging
import stat
from contextlib import suppress
from pathlib import Path

FILE_MODE = 0o600
FOLDER_MODE = 0o700
_GROUP_AND_OTHERS = 0o077
logger = logging.getLogger(__name__)


def make_private(path: Path) -> None:
    """Take away all access but the owner's, if the file or folder exists."""
    try:
        with suppress(FileNotFoundError):
            mode = stat.S_IMODE(path.stat().st_mode)
            if mode & _GROUP_AND_OTHERS:
                path.chmod(mode & ~_GROUP_AND_OTHERS)
    except OSError as error:
        logger.warning("%s stays open to other users of this machine: %s.", path, error.strerror)


def make_data_folder(folder: Path) -> None:
    """Make the folder, and make it private, unless it is plainly not for data alone."""
    folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    holds_project = Path.cwd().is_relative_to(folder.resolve())
    is_everyones = folder.stat().st_mode & stat.S_ISVTX  # as /tmp is
    if not (holds_project or is_everyones):
        make_private(folder)
