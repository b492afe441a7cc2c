"""`tailrace check`."""

import asyncio
import logging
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
    from tailrace.agents.report import Finding
    from tailrace.config import Config, Settings

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def check(
    config: ConfigOption = None,
    data: DataOption = None,
    graph: GraphOption = None,
    database: DatabaseOption = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Only read the file, and try nothing.")
    ] = False,
) -> None:
    """Check the configuration, and try each key, each tool server and the fast lane."""
    from tailrace.agents.registry import check_declarations
    from tailrace.config import load_config

    with explained():
        graphs = named_graphs(graph)
        settings = load_settings(config=config, data=data, database_url=database, graphs=graphs)
        file = load_config(settings.config)
        check_declarations(file, settings.graphs)
        exists = file.path.exists()
        typer.echo(f"{file.path} is valid." if exists else f"There is no {file.path}.")
        findings = {} if offline else asyncio.run(_try_all(settings, file))
    for heading, found in findings.items():
        typer.echo(f"\n{heading}")
        width = max(len(finding.subject) for finding in found)
        for subject, status, detail in found:
            mark = typer.style(f"{status:7}", fg=COLOURS[status])
            typer.echo(f"  {mark}  {subject:{width}}  {detail}")
    if any(finding.status == "failed" for found in findings.values() for finding in found):
        raise typer.Exit(1)


async def _try_all(settings: "Settings", file: "Config") -> dict[str, list["Finding"]]:
    by_agent = await _try_agents(settings, file)
    findings = {f"agents.{name}": found for name, found in by_agent.items()}
    # Last, so that it meets whatever the project's own code has instrumented.
    findings["The fast lane"] = await _try_lane(settings)
    return findings


async def _try_lane(settings: "Settings") -> list["Finding"]:
    from tailrace.agents.report import Finding
    from tailrace.models.lane.trial import try_lane

    if not settings.fast_lane:
        return [Finding("all models", "warning", "TAILRACE_FAST_LANE turns it off.")]
    return [Finding(trial.model, trial.status, trial.detail) for trial in await try_lane()]


async def _try_agents(settings: "Settings", file: "Config") -> dict[str, list["Finding"]]:
    from tailrace.agents.builtin.agent import Resources
    from tailrace.agents.registry import load_agents, prepare_graphs

    logging.getLogger("tailrace").setLevel(logging.ERROR)  # the findings say it all
    resources = Resources.open(settings, file)
    try:
        await prepare_graphs(loaded := load_agents(resources, {}), resources)
        agents = loaded.by_name
        reports = await asyncio.gather(*(agent.check_health() for agent in agents.values()))
        return dict(zip(agents, reports, strict=True))
    finally:
        await resources.close()
