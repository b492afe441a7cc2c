"""Tokens for a test's server, without the second that the command takes to start."""

from sqlalchemy import create_engine

from tailrace.db.tables import tokens


def issue(server, kind="admin", **fields):
    """`kind` is "admin", "owner" or "shared"; `fields` are those of `tokens.Token`."""
    if kind != "admin":
        agent = fields.setdefault("agent", "agent")
        fields.setdefault("owner", tokens.SHARED_OWNER + agent if kind == "shared" else "acme")
    url = server.environment.get("TAILRACE_DATABASE_URL") or f"sqlite:///{server.data}/tailrace.db"
    options = {"timeout": 30} if url.startswith("sqlite") else {}
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), connect_args=options)
    with engine.begin() as connection:
        text = tokens.issue(connection, tokens.Token(kind=kind, **fields))
    engine.dispose()
    return text


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
