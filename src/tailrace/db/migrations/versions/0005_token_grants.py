"""A token may be for several agents, and a shared one may be allowed more than to chat."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

tokens = sa.table("tokens", sa.column("agent", sa.Text), sa.column("agents", sa.JSON))


def upgrade() -> None:
    op.add_column("tokens", sa.Column("agents", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("tokens", sa.Column("allowed", sa.JSON(), nullable=False, server_default="[]"))
    connection = op.get_bind()
    named = sa.select(tokens.c.agent).where(tokens.c.agent.is_not(None)).distinct()
    for agent in connection.scalars(named).all():
        connection.execute(sa.update(tokens).where(tokens.c.agent == agent).values(agents=[agent]))
    op.drop_column("tokens", "agent")
