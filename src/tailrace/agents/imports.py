"""Imports the object that `file.py:attr` or `module:attr` names."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from tailrace.errors import ConfigError

_OUR_FOLDER = str(Path(__file__).parents[1])
_MACHINERY = _OUR_FOLDER, "<frozen ", importlib.__file__


def import_target(target: str, folder: Path) -> object:
    """Paths are relative to `folder`, and modules are looked for there first."""
    where, _, attribute = target.rpartition(":")
    if not (where and all(part.isidentifier() for part in attribute.split("."))):
        raise ConfigError(f"{target!r} names no graph. Write `file.py:attr` or `module:attr`.")
    make_importable(Path.cwd())  # as under `python -m`, whichever way the server was started
    make_importable(folder := folder.resolve())
    is_file, path = where.endswith(".py"), (folder / where).resolve()
    if not (is_file or all(part.isidentifier() for part in where.split("."))):
        raise ConfigError(f"{where} is neither a Python file nor the name of a module.")
    if is_file and not path.is_file():
        raise ConfigError(f"There is no file {path}, which {target!r} names.")
    with showing_traceback(f"{where} could not be imported"):
        found: object = _import_file(path, folder) if is_file else importlib.import_module(where)
    for name in attribute.split("."):
        if not hasattr(found, name):
            raise ConfigError(f"{where} has no `{attribute}`.{_candidates(found)}")
        found = getattr(found, name)
    return found


def make_importable(folder: Path) -> None:
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)


@contextmanager
def showing_traceback(summary: str) -> Iterator[None]:
    """Reports an error in the user's code with their frames, and without ours."""
    try:
        yield
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [f for f in report.stack if not f.filename.startswith(_MACHINERY)]
        raise ConfigError(f"{summary}.\n\n{''.join(report.format()).rstrip()}") from None


def _import_file(path: Path, folder: Path) -> ModuleType:
    """Under the name that its project imports it by, so that it runs only once."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    make_importable(root)
    if root == path.parent and path.is_relative_to(folder):
        root = folder  # a folder without `__init__.py` is a package too
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return importlib.import_module(name) if _leads_to(name, path) else _import_nameless(path)


def _leads_to(name: str, path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False
    except ValueError:
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


def _import_nameless(path: Path) -> ModuleType:
    """Import a file whose name another module has taken, such as a second `graph.py`."""
    name = f"_graph_{sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _candidates(module: object) -> str:
    names = [
        f"`{name}`"
        for name, value in getattr(module, "__dict__", {}).items()
        if hasattr(value, "nodes") and not isinstance(value, type)
    ]
    return f" Its graphs are: {', '.join(names)}." if names else ""
