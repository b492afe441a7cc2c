"""`tailrace token`. It works on the database, whether or not a server is running."""

import re
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.database import connected
from tailrace.cli.options import ConfigOption, DatabaseOption, DataOption, explained, load_settings
from tailrace.errors import InvalidRequest

if TYPE_CHECKING:
    from tailrace.config import Settings
    from tailrace.db.tables.tokens import Token

LONGEST_NAME = 128
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
FIRST_TOKEN = (
    "This is the first token, so `tailrace serve` now needs one from callers on its own machine "
    "too. `tailrace token create --admin` makes one for the console. To let local callers in "
    "without one, start the server with TAILRACE_REQUIRE_TOKEN=0."
)

app = typer.Typer(help="Create, list and revoke access tokens.", no_args_is_help=True)


@app.command()
def create(
    agent: Annotated[
        list[str] | None,
        typer.Option(help="An agent it may use. May be repeated.", show_default="the default one"),
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="It may do everything.")] = False,
    owner: Annotated[
        str | None,
        typer.Option(help="Whose data it may read. Without this it is shared, and only chats."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GRANTS", help="For a shared token, any of: debug,overrides,models,config."
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="A note for `token list`.")] = "",
    expires: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 90s, 15m, 12h, 30d or 4w.")
    ] = None,
    rate_limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1_000_000,
            metavar="N",
            help="Requests a minute.",
            show_default="120 for a shared token, and else no limit",
        ),
    ] = None,
    config: ConfigOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    from tailrace.db.tables import tokens

    with explained():
        if admin and agent:
            raise InvalidRequest("An admin token may use every agent. Give --admin or --agent.")
        if allow and (admin or owner):
            raise InvalidRequest("--allow is for a shared token. Any other has all of its grants.")
        for each in agent or ():
            _check_name("--agent", each)
        _check_name("--owner", owner)
        _check_name("--name", name or None)
        settings = load_settings(config=config, data=data, database_url=database)
        token = _grant(() if admin else _agent_names(settings, agent or []), owner)
        token.allowed = _allowances(allow or [])
        token.name, token.requests_per_minute = name, rate_limit
        token.expires_at = None if expires is None else time.time() + _seconds(expires)
        with connected(settings) as connection:
            is_first = not tokens.any_issued(connection)
            text = tokens.issue(connection, token)
    typer.echo(text)
    if is_first and settings.require_token is None:
        typer.echo(FIRST_TOKEN, err=True)


@app.command("list")
def list_(
    config: ConfigOption = None, data: DataOption = None, database: DatabaseOption = None
) -> None:
    """Show every token's id and what it may do."""
    from tailrace.db.tables import tokens

    with explained(), connected(load_settings(data=data, database_url=database)) as connection:
        found = tokens.oldest_first(connection)
    heads = ["ID", "KIND", "AGENT", "OWNER", "STATUS"]
    heads += ["CREATED", "EXPIRES", "LIMIT", "ALLOW", "NAME"]
    rows = [heads, *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def revoke(
    token: Annotated[str, typer.Argument(help="Its id, or the token itself.")],
    config: ConfigOption = None,
    data: DataOption = None,
    database: DatabaseOption = None,
) -> None:
    """Refuse a token from now on."""
    from tailrace.db.tables import tokens

    with explained(), connected(load_settings(data=data, database_url=database)) as connection:
        token_id = tokens.revoke(connection, token.strip())
    typer.echo(f"Revoked {token_id}.")


def _grant(agents: tuple[str, ...], owner: str | None) -> "Token":
    from tailrace.access.principal import USER_OWNER
    from tailrace.db.tables.tokens import SHARED_OWNER, Token
    from tailrace.records import DEFAULT_OWNER

    if not agents:
        return Token(kind="admin", owner=owner or DEFAULT_OWNER)
    if owner and owner.startswith((SHARED_OWNER, USER_OWNER)):
        raise InvalidRequest(
            f"Owners that begin with {SHARED_OWNER!r} or {USER_OWNER!r} are reserved. Use another, "
            "or add --admin to manage what shared tokens or a host app's users have stored."
        )
    if owner is None:
        return Token(kind="shared", agents=agents, owner=SHARED_OWNER + ",".join(sorted(agents)))
    return Token(kind="owner", agents=agents, owner=owner)


def _allowances(options: list[str]) -> tuple[str, ...]:
    from tailrace.access.principal import ALLOWANCES

    asked = ",".join(options).replace(",", " ").lower().split()
    for name in asked:
        if name not in ALLOWANCES:
            raise InvalidRequest(f"--allow takes any of {','.join(ALLOWANCES)}, not {name!r}.")
    return tuple(name for name in ALLOWANCES if name in asked)


def _check_name(option: str, value: str | None) -> None:
    if value is not None and not (value.isprintable() and 0 < len(value) <= LONGEST_NAME):
        raise InvalidRequest(f"{option} must be 1 to {LONGEST_NAME} printable characters.")


def _agent_names(settings: "Settings", asked: list[str]) -> tuple[str, ...]:
    from tailrace.agents.registry import agent_names, default_name
    from tailrace.config import load_config

    config = load_config(settings.config)
    known = agent_names(config, settings.graphs)
    names = tuple(dict.fromkeys(asked or [default_name(config, known)]))
    for name in names:
        if name not in known:
            # Not an error: only the server knows what it was given with --graph.
            typer.echo(
                f"Warning: {name!r} is not among the configured agents ({', '.join(known)}).",
                err=True,
            )
    return names


def _seconds(text: str) -> int:
    if not (found := re.fullmatch(r"0*([1-9][0-9]{0,4})([smhdw])", text.strip().lower())):
        raise InvalidRequest(
            "--expires must be a number from 1 to 99999 and a unit: 90s, 15m, 12h, 30d or 4w."
        )
    return int(found[1]) * SECONDS[found[2]]


def _row(token: "Token") -> list[str]:
    def when(at: float | None) -> str:
        return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%MZ}" if at else "never"

    limit = f"{token.rate_limit}/min" if token.rate_limit else "-"
    grant = [token.id, token.kind, ",".join(token.agents) or "*", token.owner, token.status]
    times = [when(token.created_at), when(token.expires_at)]
    return [*grant, *times, limit, ",".join(token.allowed) or "-", token.name]
