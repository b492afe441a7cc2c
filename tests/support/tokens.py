"""Tokens for a test's server, without the second that the command takes to start."""

from sqlalchemy import create_engine

from tailrace.store import tokens


def issue(server, kind="admin", **fields):
    """`kind` is "admin", "owner" or "shared"; `fields` are those of `tokens.Token`."""
    if kind != "admin":
        agent = fields.setdefault("agent", "agent")
        fields.setdefault("owner", tokens.SHARED_OWNER + agent if kind == "shared" else "acme")
    engine = create_engine(f"sqlite:///{server.data / 'tailrace.db'}", connect_args={"timeout": 30})
    with engine.begin() as connection:
        text = tokens.issue(connection, tokens.Token(kind=kind, **fields))
    engine.dispose()
    return text


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
