"""The `tailrace` command. A command imports what it needs only when it runs."""

import typer

from tailrace.cli import skill, token
from tailrace.cli.chat import chat
from tailrace.cli.check import check
from tailrace.cli.init import init
from tailrace.cli.serve import serve
from tailrace.cli.transfer import export, import_

app = typer.Typer(
    help="Put a LangGraph agent behind a streaming API.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command()(chat)
app.command()(init)
app.command()(check)
app.command()(export)
app.command("import")(import_)
app.add_typer(token.app, name="token")
app.add_typer(skill.app, name="skill")
