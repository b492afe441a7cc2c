"""Tokens for a test's server, without the second that the command takes to start."""

from tailrace import Settings
from tailrace.cli.database import connected
from tailrace.db.tables import tokens


def issue(server, kind="admin", agent="agent", **fields):
    """`kind` is "admin", "owner" or "shared"; `fields` are those of `tokens.Token`."""
    if kind != "admin":
        fields["agents"] = (agent,)
        fields.setdefault("owner", tokens.SHARED_OWNER + agent if kind == "shared" else "acme")
    url = server.environment.get("TAILRACE_DATABASE_URL")
    with connected(Settings(data=server.data, database_url=url, _env_file=None)) as connection:
        return tokens.issue(connection, tokens.Token(kind=kind, **fields))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
