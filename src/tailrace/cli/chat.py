"""`tailrace chat`: talk to a running server from the terminal."""

import uuid
from typing import Annotated

import typer


def chat(
    message: Annotated[
        str | None, typer.Argument(help="Ask this and exit. Without it, start a conversation.")
    ] = None,
    url: Annotated[str, typer.Option(help="Where the server is.")] = "http://127.0.0.1:8080",
    thread: Annotated[
        str | None, typer.Option(help="The thread to continue.", show_default="a new one")
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Research more thoroughly, and more slowly.")
    ] = False,
    provider: Annotated[
        str | None, typer.Option(help="Such as claude or openai.", show_default="the server's")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model of that provider.", show_default="the server's")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="TAILRACE_TOKEN", help="For a server that needs one.")
    ] = None,
) -> None:
    """Chat with a running server. Ctrl-C stops an answer and Ctrl-D exits."""
    # Imported here to keep `tailrace --help` quick.
    from tailrace.cli.terminal import Conversation, Terminal

    conversation = Conversation(
        url=url,
        thread=thread or str(uuid.uuid4()),
        deep=deep,
        provider=provider,
        model=model,
        token=token,
    )
    terminal = Terminal(conversation)
    raise typer.Exit(terminal.converse() if message is None else terminal.answer(message))
