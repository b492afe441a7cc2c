"""`tailrace skill`. It works on the database, so a running server needs no restart."""

from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from tailrace.cli.database import connected
from tailrace.cli.options import ConfigOption, DatabaseOption, DataOption, explained, load_settings

app = typer.Typer(help="Add, publish and list skills.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The skill's name.")]


@app.command()
def add(
    folder: Annotated[Path, typer.Argument(help="A folder with a SKILL.md.")],
    publish: Annotated[bool, typer.Option("--publish", help="Publish it at once.")] = False,
    config: ConfigOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Store a folder as a skill's next draft."""
    from tailrace.db.tables import skills
    from tailrace.tools.skill_folder import read_skill

    with explained():
        skill = read_skill(folder)
        with connected(load_settings(data=data, database_url=database)) as connection:
            added = skills.add(connection, skill.name, skill.description, skill.files)
            if publish:
                skills.publish(connection, added.name, added.version)
    for warning in skill.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if publish or added.published_at:
        typer.echo(f"{added.name} version {added.version} is published.")
    else:
        typer.echo(f"{added.name} version {added.version} is a draft.")
        typer.echo(f"Publish it with: tailrace skill publish {added.name}")


@app.command()
def publish(
    name: Name,
    version: Annotated[
        int | None, typer.Option(help="An earlier one rolls back.", show_default="the newest")
    ] = None,
    config: ConfigOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Make a version the one that every run gets."""
    from tailrace.db.tables import skills

    with explained(), connected(load_settings(data=data, database_url=database)) as connection:
        version = skills.publish(connection, name, version)
    typer.echo(f"{name} version {version} is published.")


@app.command("list")
def list_(
    config: ConfigOption = None, data: DataOption = None, database: DatabaseOption = None
) -> None:
    """Show each skill's published version and draft."""
    from tailrace.db.tables import skills

    with explained(), connected(load_settings(data=data, database_url=database)) as connection:
        found = skills.find(connection)
    width = max(map(len, ["NAME", *found]))
    typer.echo(f"{'NAME':{width}}  PUBLISHED  DRAFT  DESCRIPTION")
    for name, skill in found.items():
        published, draft = (str(v.version) if v else "-" for v in (skill.published, skill.draft))
        description = shorten((skill.published or skill.versions[-1]).description, 80)
        typer.echo(f"{name:{width}}  {published:9}  {draft:5}  {description}")


@app.command()
def remove(
    name: Name,
    config: ConfigOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Delete every version of a skill."""
    from tailrace.db.tables import skills

    with explained(), connected(load_settings(data=data, database_url=database)) as connection:
        skills.remove(connection, name)
    typer.echo(f"Removed {name}.")
