"""What the commands have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailrace.errors import ConfigError, TailraceError

if TYPE_CHECKING:
    from tailrace.config import Settings

ConfigOption = Annotated[
    Path | None, typer.Option(help="The configuration file.", show_default="tailrace.toml")
]
DataOption = Annotated[
    Path | None, typer.Option(help="The folder for SQLite and session files.", show_default="data")
]
DatabaseOption = Annotated[
    str | None, typer.Option(metavar="URL", help="The database.", show_default="SQLite in --data")
]
GraphOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=FILE.py:ATTR", help="Serve your own graph. May be repeated."),
]


def named_graphs(options: list[str] | None) -> dict[str, str] | None:
    """Parse `--graph` options. One that has no name is the default agent, `agent`."""
    graphs: dict[str, str] = {}
    for option in options or ():
        name, target = map(str.strip, option.split("=", 1) if "=" in option else ["agent", option])
        if name in graphs:
            raise ConfigError(f"Two graphs are called {name!r}. Write --graph NAME={target}.")
        graphs[name] = target
    return graphs or None


def load_settings(**options: Any) -> "Settings":
    """The environment and `.env`, overridden by the options that were given."""
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from tailrace.config import Settings

    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        mistakes = (f"TAILRACE_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors())
        raise ConfigError(" ".join(mistakes)) from None
    except SettingsError:  # of the one setting that is JSON
        raise ConfigError(
            'TAILRACE_GRAPHS must be JSON, such as {"mine": "app.py:graph"}.'
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(".env is not UTF-8 text. Save it as UTF-8.") from None


@contextmanager
def explained() -> Iterator[None]:
    """Ends the command with a message, not a traceback, on an error that the user can mend."""
    try:
        yield
    except TailraceError as error:
        typer.echo(f"Error: {error.message}", err=True)
        raise typer.Exit(1) from None
