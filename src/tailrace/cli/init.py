"""`tailrace init`."""

from importlib.resources import files
from pathlib import Path

import typer

from tailrace.cli.options import ConfigOption, explained
from tailrace.errors import ConfigError


def init(config: ConfigOption = None) -> None:
    """Write a commented tailrace.toml."""
    path = config or Path("tailrace.toml")
    with explained():
        try:
            with path.open("xb") as file:
                file.write(files("tailrace.cli").joinpath("starter.toml").read_bytes())
        except FileExistsError:
            raise ConfigError(f"{path} exists. Move it, or name another with --config.") from None
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    option = f" --config {path}" if config else ""
    typer.echo(f"Wrote {path}. Edit it, then run `tailrace check{option}`.")
