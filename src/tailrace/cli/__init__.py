"""The `tailrace` command. A command imports what it needs only when it runs."""

import typer

from tailrace.cli.chat import chat
from tailrace.cli.serve import serve

app = typer.Typer(
    help="Put a LangGraph agent behind a streaming API.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command()(chat)
