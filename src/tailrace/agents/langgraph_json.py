"""Reads a project's `langgraph.json`, the file that LangGraph's own server starts from."""

import logging
import os
from pathlib import Path

from dotenv import load_dotenv
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tailrace.agents.imports import make_importable
from tailrace.errors import ConfigError

FILE_NAME = "langgraph.json"
# The other keys only say how to build an image. These change how a server behaves.
_NOT_APPLIED = frozenset({"auth", "checkpointer", "encryption", "http", "store", "webhooks"})
logger = logging.getLogger(__name__)


class Entry(BaseModel):
    path: str
    description: str | None = None


class Project(BaseModel):
    model_config = ConfigDict(extra="allow")

    graphs: dict[str, str | Entry] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str | int | float] | None = None


def open_project(path: Path) -> dict[str, Entry]:
    """Set a project's variables, make its packages importable, and return its graphs by name."""
    project = _read(path)
    if isinstance(project.env, str):
        load_dotenv(path.parent / project.env, encoding="utf-8-sig")
    elif project.env:
        os.environ.update({k: str(v) for k, v in project.env.items() if k not in os.environ})
    for dependency in reversed(project.dependencies):
        _add_if_local(path.parent / dependency)
    if ignored := sorted(_NOT_APPLIED.intersection(project.model_extra or ())):
        logger.warning("%s: Tailrace does not apply %s.", path, ", ".join(ignored))
    return {
        name: Entry(path=entry) if isinstance(entry, str) else entry
        for name, entry in project.graphs.items()
    }


def _read(path: Path) -> Project:
    try:
        return Project.model_validate_json(path.read_text(encoding="utf-8-sig"))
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
