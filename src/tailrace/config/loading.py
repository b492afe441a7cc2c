"""Reads `tailrace.toml`, and says what is wrong with it."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path

from dotenv import dotenv_values
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tailrace.config.file import DEFAULT_PATH, Config
from tailrace.config.section import Mistake
from tailrace.errors import ConfigError
from tailrace.jsontext import Json

_READ_BY_LIBRARIES = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|AWS_\w+"
    r"|OPENAI_(ORG_ID|PROJECT_ID|API_VERSION)",
    re.IGNORECASE,
)
_TOOL_TYPE = 'It needs type = "http" or type = "mcp".'
_FIXES = {
    "missing": "This key is required. Add it.",
    "string_type": "It must be text, in quotes.",
    "bool_type": "It must be true or false, without quotes.",
    "int_type": "It must be a whole number, without quotes.",
    "float_type": "It must be a number, without quotes.",
    "list_type": 'It must be a list, such as ["a", "b"].',
    "dict_type": "It must be a table of names and values.",
    "model_type": "It must be a table, with a heading in single square brackets.",
    "model_attributes_type": "It must be a table, with a heading in single square brackets.",
    "union_tag_invalid": _TOOL_TYPE,
    "union_tag_not_found": _TOOL_TYPE,
}


def load_config(path: Path | None) -> Config:
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    # A langgraph.json holds only graphs, which are read where they are loaded.
    tables = {} if path.suffix == ".json" else _read(path)
    try:
        config = Config.model_validate(tables, context=_environment())
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {_explain(e)}" for e in error.errors())) from None
    config._path = path
    return config


def _read(path: Path) -> Json:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. `tailrace init` writes one.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.{_culprit(text, error)}") from None


def _culprit(text: str, error: tomllib.TOMLDecodeError) -> str:
    """What was pasted from a page may have curly quotes, no-break spaces or a code fence."""
    if not (at := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    character = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
    if character.isascii() and character != "`":
        return ""
    return f" There is a {unicodedata.name(character, 'stray character').lower()} there."


def export_library_variables() -> None:
    """Put in the environment those variables of `.env` that libraries read for themselves."""
    already_set = {name.upper() for name, value in os.environ.items() if value}
    for name, value in _environment().items():
        if _READ_BY_LIBRARIES.fullmatch(name) and name.upper() not in already_set:
            os.environ.pop(name.swapcase(), None)  # an empty `http_proxy` would win
            os.environ[name] = value


def _environment() -> dict[str, str]:
    """The variables that are set. As for the settings, an empty one counts as not set."""
    both = [*dotenv_values(".env", encoding="utf-8-sig").items(), *os.environ.items()]
    return {name: value for name, value in both if value}


def _explain(error: ErrorDetails) -> str:
    """Never with the value, which may be a secret."""
    path = [str(part) for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    if path[:1] == ["tools"]:
        del path[2:3]  # pydantic names the tool's type here
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, Mistake):
        path.append(cause.key)
    fix = cause or _FIXES.get(error["type"]) or f"{error['msg'].replace('Input', 'It')}."
    return f"{'.'.join(path)}: {fix}"
