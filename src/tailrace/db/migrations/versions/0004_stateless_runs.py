"""A call without a thread leaves only its usage once its log is gone, and can be tried again."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

runs = sa.table(
    "runs",
    *map(sa.column, ["id", "turn", "status", "idempotency_key", "error_message"]),
    *(sa.column(name, sa.JSON) for name in ["options", "metadata", "interrupts"]),
    sa.column("fingerprint", sa.LargeBinary),
    sa.column("log_kept", sa.Boolean),
)
run_labels = sa.table("run_labels", sa.column("run_id"))
IS_STATELESS = runs.c.turn == 0


def upgrade() -> None:
    expired = IS_STATELESS & ~runs.c.log_kept
    expired_ids = sa.select(runs.c.id).where(expired)
    op.execute(sa.delete(run_labels).where(run_labels.c.run_id.in_(expired_ids)))
    forgotten: dict[str, object] = {
        "options": {"stateless": True},
        "metadata": {},
        "fingerprint": b"",
        "idempotency_key": None,
        "error_message": "",
        "interrupts": [],
    }
    op.execute(sa.update(runs).where(expired).values(forgotten))
    # These kept no steps to go on from. Without its key, the same request starts afresh.
    unfinished = IS_STATELESS & runs.c.status.not_in(["completed", "waiting"])
    op.execute(sa.update(runs).where(unfinished).values(idempotency_key=None))
