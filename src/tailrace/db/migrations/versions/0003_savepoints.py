"""A run can be undone, by a savepoint that it takes before it changes its thread's past."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "runs", sa.Column("undone", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "savepoints",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("thread_id", sa.Text(), primary_key=True),
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
