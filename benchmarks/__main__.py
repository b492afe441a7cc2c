"""The command line."""

import asyncio
from collections.abc import Collection
from typing import Annotated

import typer

from benchmarks import compare, scale
from benchmarks.processes import Lab
from benchmarks.wires import WIRES

MODEL = "anthropic:claude-sonnet-5-6"

Database = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="A PostgreSQL server. Each measurement creates and drops a database of its own there.",
        show_default="SQLite",
    ),
]
Model = Annotated[str, typer.Option(help="The model that the simulator plays.")]
Quick = Annotated[bool, typer.Option("--quick", help="Do little work, to see that it runs.")]
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command("compare")
def run_compare(
    workloads: Annotated[list[str] | None, typer.Argument(help=", ".join(compare.LOADS))] = None,
    protocol: Annotated[list[str] | None, typer.Option(help=", ".join(WIRES))] = None,
    database: Database = None,
    model: Model = MODEL,
    quick: Quick = False,
) -> None:
    """CPU per turn and first token on each protocol, beside a plain FastAPI server."""
    loads, wires = _chosen(workloads, compare.LOADS), _chosen(protocol, WIRES)
    with Lab.open(model, database) as lab:
        asyncio.run(compare.report(lab, loads, wires, quick=quick))


@app.command("scale")
def run_scale(
    workloads: Annotated[list[str] | None, typer.Argument(help=", ".join(scale.NAMES))] = None,
    database: Database = None,
    model: Model = MODEL,
    quick: Quick = False,
) -> None:
    """Each workload at its usual size and at ten times that, while another user streams."""
    if workloads and scale.WRITES in workloads and not database:
        raise typer.BadParameter(f"`{scale.WRITES}` reads PostgreSQL's counters. Give --database.")
    names = _chosen(workloads, scale.NAMES)
    with Lab.open(model, database) as lab:
        asyncio.run(scale.report(lab, names, quick=quick))


def _chosen(names: list[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in names or () if name not in known]:
        raise typer.BadParameter(f"There is no {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return names or [*known]


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
