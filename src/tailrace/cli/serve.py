"""`tailrace serve`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.options import (
    ConfigOption,
    DatabaseOption,
    DataOption,
    GraphOption,
    explained,
    load_settings,
    named_graphs,
)

if TYPE_CHECKING:
    from tailrace.config import Settings


def serve(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 picks a free one.", show_default="8080")
    ] = None,
    config: ConfigOption = None,
    data: DataOption = None,
    graph: GraphOption = None,
    database: DatabaseOption = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Use scripted answers, and need no keys.")
    ] = False,
) -> None:
    """Start the server."""
    with explained():
        settings = load_settings(
            host=host,
            port=port,
            config=config,
            data=data,
            database_url=database,
            graphs=named_graphs(graph),
        )
        from tailrace.cli.server import run_server

        with _on_simulator(settings) if demo else nullcontext(settings) as settings:
            run_server(settings, demo=demo)


@contextmanager
def _on_simulator(settings: "Settings") -> Iterator["Settings"]:
    from pydantic import SecretStr

    from tailrace.testing import Simulator, demo_responder

    with Simulator(responder=demo_responder, keep=1) as simulator:
        services = {
            name.lower(): SecretStr(value) if name.endswith("KEY") else value
            for name, value in simulator.environment().items()
        }
        apart = {"data": settings.data / "demo", "database_url": None}
        yield settings.model_copy(update=services | apart)
