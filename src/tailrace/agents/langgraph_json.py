"""Reads a project's `langgraph.json`, the file that LangGraph's own server starts from."""

import logging
import os
from pathlib import Path
from typing import Any, TypeVar

from dotenv import load_dotenv
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tailrace.agents.imports import make_importable
from tailrace.errors import ConfigError

FILE_NAME = "langgraph.json"
# Other keys only say how to build an image. These change how a server behaves.
_NOT_APPLIED = frozenset({"checkpointer", "http", "store", "webhooks"})
logger = logging.getLogger(__name__)

Keys = TypeVar("Keys", bound=BaseModel)


class Entry(BaseModel):
    path: str
    description: str | None = None


class Protections(BaseModel):
    auth: Any = None
    encryption: Any = None


class Project(BaseModel):
    model_config = ConfigDict(extra="allow")

    graphs: dict[str, str | Entry] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str | int | float] | None = None


def nearest(folder: Path) -> Path | None:
    """The file of the project that this folder is in."""
    folder = folder.resolve()
    files = (each / FILE_NAME for each in [folder, *folder.parents])
    return next(filter(Path.is_file, files), None)


def graphs_in(path: Path) -> dict[str, Entry]:
    return {
        name: Entry(path=entry) if isinstance(entry, str) else entry
        for name, entry in _read(path, Project).graphs.items()
    }


def refuse_unapplied_protection(path: Path) -> None:
    keys = " and ".join(f"`{key}`" for key, value in _read(path, Protections) if value)
    if keys:
        raise ConfigError(
            f"{path} asks for {keys}, which Tailrace does not apply, so the project would be "
            f"served unprotected. If Tailrace's own tokens are enough, remove {keys}, or serve a "
            "copy of the file that lacks it: --graph COPY.json."
        )


def open_project(path: Path) -> None:
    """Set a project's variables, and make its packages importable."""
    project = _read(path, Project)
    if isinstance(project.env, str):
        load_dotenv(path.parent / project.env, encoding="utf-8-sig")
    elif project.env:
        os.environ.update({k: str(v) for k, v in project.env.items() if k not in os.environ})
    for dependency in reversed(project.dependencies):
        _add_if_local(path.parent / dependency)
    if ignored := sorted(_NOT_APPLIED.intersection(project.model_extra or ())):
        logger.warning("%s: Tailrace does not apply %s.", path, ", ".join(ignored))


def _read(path: Path, keys: type[Keys]) -> Keys:
    try:
        return keys.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        raise ConfigError(f"{path}: {key}{key and ': '}{first['msg']}.") from None
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} cannot be read as JSON in UTF-8: {error}") from None


def _add_if_local(dependency: Path) -> None:
    """Nothing is installed. A folder is a package, or holds packages, perhaps under `src`."""
    if (dependency / "__init__.py").is_file():
        make_importable(dependency.resolve().parent)
    for folder in filter(Path.is_dir, [dependency, dependency / "src"]):
        make_importable(folder)
