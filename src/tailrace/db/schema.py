"""The tables, for SQLite and PostgreSQL alike. Times are seconds since the epoch."""

from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

from tailrace.interrupts import Interrupt
from tailrace.records import RunKind, SecretName


class AnyText(TypeDecorator[str]):
    """Text from a client. PostgreSQL refuses NUL, so it is stored escaped."""

    impl = Text
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return lambda text: text and text.replace("\x01", "\x01\x02").replace("\x00", "\x01\x03")

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        return lambda text: text and text.replace("\x01\x03", "\x00").replace("\x01\x02", "\x01")


class Typed(TypeDecorator[Any]):
    """JSON that is read back as the structs of `python_class`."""

    impl = JSON
    cache_ok = True

    def __init__(self, python_class: Any) -> None:
        super().__init__()
        self.python_class = python_class

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return msgspec.to_builtins(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return value and msgspec.convert(value, self.python_class)


class KindOfRun(TypeDecorator[RunKind]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: RunKind | None, dialect: Dialect) -> str:
        return str(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> RunKind:
        return RunKind(value)


metadata = MetaData()


def _thread_key() -> tuple[Column[str], Column[str]]:
    return Column("owner", AnyText, primary_key=True), Column(
        "thread_id", AnyText, primary_key=True
    )


threads = Table(
    "threads",
    metadata,
    *_thread_key(),
    Column("agent", AnyText),
    Column("title", AnyText),
    Column("metadata", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Index("threads_by_age", "owner", "updated_at"),
)

turns = Table(
    "turns",
    metadata,
    *_thread_key(),
    Column("number", Integer, primary_key=True),
    Column("messages", LargeBinary, nullable=False),
    Column("message_count", Integer, nullable=False),
    Column("checkpoint_id", Text),
    Column("hidden", Boolean, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    sqlite_with_rowid=False,
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", AnyText, nullable=False),
    Column("thread_id", AnyText, nullable=False),
    Column("turn", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("agent", AnyText, nullable=False),
    Column("protocol", Text, nullable=False),
    Column("model", AnyText),
    Column("options", JSON, nullable=False),
    Column("metadata", JSON, nullable=False),
    Column("input", LargeBinary, nullable=False),
    Column("fingerprint", LargeBinary, nullable=False),
    Column("idempotency_key", AnyText),
    Column("brought_secrets", Typed(list[SecretName]), nullable=False),
    Column("origin", Text, nullable=False),
    Column("resumed_from", Text),
    Column("recoveries", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("error_code", Text),
    Column("error_message", AnyText),
    Column("interrupts", Typed(list[Interrupt]), nullable=False),
    Column("worker", Text),
    Column("stop_requested", Text),
    Column("superseded", Boolean, nullable=False),
    Column("read_at", Double),
    Column("delivered", Boolean, nullable=False),
    Column("log_kept", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("first_token_at", Double),
    Column("finished_at", Double),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost", Double),
    Column("kind", KindOfRun, nullable=False, server_default="new"),
    Column("assistant", AnyText, nullable=False, server_default=""),
    Column("principal", JSON, nullable=False, server_default="{}"),
    Column("undone", Boolean, nullable=False, server_default=false()),
    Index("runs_in_order", "owner", "thread_id", "turn", "attempt", unique=True),
    Index("runs_by_age", "created_at"),
    Index("runs_by_owner", "owner", "created_at"),
)


def _index_runs_where(name: str, condition: str, *columns: str) -> None:
    where = text(condition)
    Index(name, *(runs.c[c] for c in columns), sqlite_where=where, postgresql_where=where)


_index_runs_where("live_runs", "worker IS NOT NULL", "worker")
_index_runs_where("runs_by_key", "idempotency_key IS NOT NULL", "owner", "idempotency_key")
_index_runs_where("runs_with_logs", "log_kept", "finished_at")

run_labels = Table(
    "run_labels",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Column("value", AnyText, primary_key=True),
    Column("owner", AnyText, nullable=False),
    Index("runs_by_label", "name", "value"),
)

log_pages = Table(
    "log_pages",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("stop", Integer, primary_key=True),  # how many events the log has up to here
    Column("owner", AnyText, nullable=False),
    Column("events", LargeBinary, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    *_thread_key(),
    Column("namespace", AnyText, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("parent_id", Text),
    Column("body", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

checkpoint_writes = Table(
    "checkpoint_writes",
    metadata,
    *_thread_key(),
    Column("namespace", AnyText, primary_key=True),
    Column("checkpoint_id", Text, primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("task_path", AnyText, nullable=False),
    Column("channel", AnyText, nullable=False),
    Column("value", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

blobs = Table(
    "blobs",
    metadata,
    *_thread_key(),
    Column("digest", LargeBinary, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

list_edits = Table(
    "list_edits",
    metadata,
    *_thread_key(),
    Column("digest", LargeBinary, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

side_effects = Table(
    "side_effects",
    metadata,
    *_thread_key(),
    Column("call", AnyText, primary_key=True),
    Column("result", LargeBinary),
)

savepoints = Table(
    "savepoints",
    metadata,
    *_thread_key(),
    Column("run_id", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

mirrors = Table(
    "mirrors",
    metadata,
    *_thread_key(),
    Column("file_name", Text, nullable=False),
    Column("folded_name", Text, nullable=False),
    Index("mirrors_by_name", "owner", "folded_name", unique=True),
)

milestones = Table(
    "milestones",
    metadata,
    Column("owner", AnyText, primary_key=True),
    Column("name", Text, primary_key=True),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("lease_until", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("owner", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("agents", Typed(tuple[str, ...]), nullable=False, server_default="[]"),
    Column("allowed", Typed(tuple[str, ...]), nullable=False, server_default="[]"),
    Column("name", AnyText, nullable=False),
    Column("requests_per_minute", Integer),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    Column("spent_until", Double),  # how far ahead of its rate limit the token is
)

files = Table(
    "files",
    metadata,
    Column("owner", AnyText, primary_key=True),
    Column("id", AnyText, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("thread_id", AnyText),  # set for a file that came inside a message
    Column("created_at", Double, nullable=False),
    Index("files_by_digest", "owner", "digest"),
    Index("files_by_thread", "owner", "thread_id"),
)

file_contents = Table(
    "file_contents",
    metadata,
    Column("owner", AnyText, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

file_usage = Table(
    "file_usage",
    metadata,
    Column("owner", AnyText, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)

skills = Table(
    "skills",
    metadata,
    Column("owner", AnyText, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("description", AnyText, nullable=False),
    Column("files", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("published_at", Double),
)
