"""A run gains its kind, assistant and principal, and what was stored as English gains a type."""

import msgspec
import sqlalchemy as sa
from alembic import op

from tailrace.db.checkpoints.compression import compress, decompress

revision = "0002"
down_revision = "0001"

runs = sa.table(
    "runs",
    *map(sa.column, ["id", "origin", "attempt", "recoveries", "kind", "agent", "assistant"]),
    *(sa.column(name, sa.Text) for name in ["owner", "protocol", "error_message"]),
    *(sa.column(name, sa.JSON) for name in ["options", "brought_secrets", "principal"]),
)
log_pages = sa.table(
    "log_pages", sa.column("run_id"), sa.column("stop"), sa.column("events", sa.LargeBinary)
)
RUN_FINISHED = 13  # the tag of a log's last event, whose own last field is its failure
QUOTE_BEGINS = ". ("


def upgrade() -> None:
    op.add_column("runs", sa.Column("kind", sa.Text(), nullable=False, server_default="new"))
    op.add_column("runs", sa.Column("assistant", sa.Text(), nullable=False, server_default=""))
    op.add_column("runs", sa.Column("principal", sa.JSON(), nullable=False, server_default="{}"))
    connection = op.get_bind()
    _fill_new_columns(connection)
    _mark_forks(connection)
    _type_secret_names(connection)
    _summarise_failures(connection)


def _fill_new_columns(connection: sa.Connection) -> None:
    """Who asked was not stored, so each run gets the least role that could have started it."""
    kind = sa.case(
        (runs.c.protocol == "state_update", "update"),
        (runs.c.recoveries > 0, "recovery"),
        (runs.c.origin != runs.c.id, "retry"),
        (runs.c.attempt > 1, "resume"),
        else_="new",
    )
    is_shared = runs.c.owner.startswith("shared:")
    for agent in connection.scalars(sa.select(runs.c.agent).distinct()).all():
        for role, has_role in ("shared", is_shared), ("owner", ~is_shared):
            principal = {"role": role, "agents": [agent]}
            chosen = sa.update(runs).where(runs.c.agent == agent, has_role)
            connection.execute(chosen.values(kind=kind, assistant=agent, principal=principal))


def _mark_forks(connection: sa.Connection) -> None:
    may_fork = sa.cast(runs.c.options, sa.Text).contains("fork_from")
    candidates = sa.select(runs.c.id, runs.c.options).where(runs.c.kind == "new", may_fork)
    for run_id, options in connection.execute(candidates).all():
        if options.get("fork_from") is not None:
            connection.execute(sa.update(runs).where(runs.c.id == run_id).values(kind="fork"))


def _type_secret_names(connection: sa.Connection) -> None:
    has_any = sa.cast(runs.c.brought_secrets, sa.Text) != "[]"
    found = connection.execute(sa.select(runs.c.id, runs.c.brought_secrets).where(has_any))
    for run_id, phrases in found.all():
        names = [_secret_name(phrase) for phrase in phrases]
        connection.execute(sa.update(runs).where(runs.c.id == run_id).values(brought_secrets=names))


def _secret_name(phrase: str) -> dict[str, str]:
    if phrase.startswith("the override "):
        return {"kind": "override", "name": phrase.removeprefix("the override ")}
    return {"kind": "key", "name": phrase.removeprefix("the ").removesuffix(" key")}


def _summarise_failures(connection: sa.Connection) -> None:
    """A provider's own words followed a failure's summary, in brackets."""
    quoting = sa.select(runs.c.id).where(runs.c.error_message.contains(QUOTE_BEGINS))
    for run_id in connection.scalars(quoting).all():
        pages = sa.select(log_pages).where(log_pages.c.run_id == run_id)
        page = connection.execute(pages.order_by(log_pages.c.stop.desc()).limit(1)).first()
        if page is None:  # the log has expired
            continue
        events = msgspec.msgpack.decode(decompress(page.events))
        tag, *_, failure = events[-1]
        if tag == RUN_FINISHED and failure:
            failure.append(failure[1].partition(QUOTE_BEGINS)[0] + ".")
            is_page = log_pages.c.run_id == run_id, log_pages.c.stop == page.stop
            data = compress(msgspec.msgpack.encode(events))
            connection.execute(sa.update(log_pages).where(*is_page).values(events=data))
