"""`tailrace serve`."""

import os
from contextlib import ExitStack
from typing import Annotated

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
from tailrace.errors import ConfigError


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
    workers: Annotated[int, typer.Option(min=1, help="Processes, each with a core to use.")] = 1,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when code or configuration changes.")
    ] = False,
    demo: Annotated[
        bool, typer.Option("--demo", help="Use scripted answers, and need no keys.")
    ] = False,
) -> None:
    """Start the server."""
    from tailrace.cli import processes

    options = {"host": host, "port": port, "config": config, "data": data, "database_url": database}
    with explained(), ExitStack() as stack:
        if reload and workers > 1:
            raise ConfigError("--reload runs one process. Leave out --workers.")
        job = processes.Job(options | {"graphs": named_graphs(graph)}, demo)
        settings = load_settings(**job.options)
        if demo:
            from tailrace.testing import Simulator, demo_responder

            simulator = stack.enter_context(Simulator(responder=demo_responder, keep=1))
            # In the environment, so that a user's own graph talks to the simulator too.
            os.environ.update(simulator.environment())
            data = settings.data / "demo"
            job.options |= {"data": data, "database_url": f"sqlite:///{data / 'tailrace.db'}"}
        listener = stack.enter_context(processes.listen(settings.host, settings.port))
        if reload:
            processes.run_reloading(job, listener, settings)
        elif workers > 1:
            processes.run_workers(job, listener, workers)
        else:
            job.run(listener)
