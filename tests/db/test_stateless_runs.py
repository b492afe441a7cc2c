"""What the migrations make of format 1's calls without a thread."""

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, Table, select

from tailrace.db.schema import run_labels
from tailrace.db.tables import runs
from tests.db.test_typed_runs import old_run

OPTIONS = {"stateless": True, "agent": {"instructions": "A patient's record."}}
CALL = {"turn": 0, "options": OPTIONS, "metadata": {"plan": "pro"}, "status": "completed"}
ROWS = {
    "kept": CALL,
    "failed": CALL | {"status": "failed"},
    "expired": CALL | {"log_kept": False},
    "of a thread": CALL | {"turn": 1, "status": "failed", "log_kept": False},
}


def test_an_expired_call_is_forgotten_and_a_failed_one_gives_up_its_key(database):
    with database.transaction(write=True, long=True) as connection:
        tables = MetaData()
        tables.reflect(connection)
        tables.drop_all(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "tailrace.db:migrations")
        command.upgrade(config, "0001")
        old_runs = Table("runs", MetaData(), autoload_with=connection)
        for name, fields in ROWS.items():
            connection.execute(old_runs.insert(), old_run(name, fields | {"idempotency_key": name}))
            label = {"run_id": name, "owner": "acme", "name": "plan", "value": "pro"}
            connection.execute(run_labels.insert(), label)

        command.upgrade(config, "head")

        found = {name: runs.get(connection, name) for name in ROWS}
        labelled = set(connection.scalars(select(run_labels.c.run_id)))

    assert [run.idempotency_key for run in found.values()] == ["kept", None, None, "of a thread"]
    expired = found.pop("expired")
    assert (expired.options, expired.metadata) == ({"stateless": True}, {})
    assert [run.options for run in found.values()] == [OPTIONS] * 3
    assert labelled == found.keys()
