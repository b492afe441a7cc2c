"""What migration 0002 makes of format 1's runs."""

import msgspec
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, Table

from tailrace.access.principal import Principal
from tailrace.db.checkpoints.compression import compress
from tailrace.db.tables import logs, runs
from tailrace.events import Failure
from tailrace.interrupts import was_denied
from tailrace.records import SecretName

QUOTING = "OpenAI rejected the request. (Bad call. (really))"
ROWS = {
    "new": {"options": {"fork_from": None, "view": {"fork_from": "x"}}, "owner": "shared:agent"},
    "fork": {"options": {"fork_from": ""}},
    "resume": {"attempt": 2, "brought_secrets": ["the openai key", "the override A key"]},
    "retry": {"attempt": 2, "origin": "fork", "options": {"fork_from": ""}},
    "recovery": {"attempt": 3, "origin": "new", "recoveries": 1, "error_message": QUOTING},
    "update": {"attempt": 2, "protocol": "state_update"},
}


def old_run(name, fields):
    counts = dict.fromkeys(["recoveries", "input_tokens", "output_tokens", "created_at"], 0)
    return {
        **dict.fromkeys(["id", "origin", "thread_id"], name),
        "owner": "acme",
        "agent": "agent",
        "protocol": "v3",
        "status": "failed",
        "turn": 1,
        "attempt": 1,
        "input": b"",
        "fingerprint": b"",
        "options": {},
        "metadata": {},
        "brought_secrets": [],
        "interrupts": [],
        "superseded": False,
        "delivered": True,
        "log_kept": True,
        **counts,
        **fields,
    }


@pytest.fixture
def upgraded(database):
    with database.transaction(write=True, long=True) as connection:
        tables = MetaData()
        tables.reflect(connection)
        tables.drop_all(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "tailrace.db:migrations")
        command.upgrade(config, "0001")
        old_runs, pages = (
            Table(n, MetaData(), autoload_with=connection) for n in ("runs", "log_pages")
        )
        for name, fields in ROWS.items():
            connection.execute(old_runs.insert(), old_run(name, fields))
        events = [[0, 1.0], [13, 2.0, "failed", [0, 0, 0, 0], ["provider_error", QUOTING]]]
        page = {"run_id": "recovery", "owner": "acme", "stop": 2}
        connection.execute(
            pages.insert(), page | {"events": compress(msgspec.msgpack.encode(events))}
        )
        command.upgrade(config, "head")
        yield connection


def test_old_runs_gain_their_types(upgraded):
    found = {name: runs.get(upgraded, name) for name in ROWS}

    assert [run.kind for run in found.values()] == [*ROWS]
    assert {run.assistant for run in found.values()} == {"agent"}
    assert Principal.of(found["new"]) == Principal(
        owner="shared:agent", role="shared", agents=("agent",)
    )
    assert Principal.of(found["fork"]) == Principal(owner="acme", role="owner", agents=("agent",))
    assert found["resume"].brought_secrets == [
        SecretName("key", "openai"),
        SecretName("override", "A key"),
    ]
    finished = logs.read(upgraded, found["recovery"], whole=True)[-1]
    assert finished.error == Failure("provider_error", QUOTING, "OpenAI rejected the request.")


def test_a_denial_is_known_by_its_mark_or_by_the_words_of_format_1():
    assert was_denied({"content": "No.", "response_metadata": {"denied": True}})
    assert was_denied({"content": "The user did not approve this call, so it was not made."})
    assert not was_denied({"content": "No."})
