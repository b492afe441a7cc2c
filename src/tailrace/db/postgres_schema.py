"""Finds or creates the PostgreSQL schema that holds Tailrace's tables, and nothing else.

The schema is named after the one in which the connection would create a table: `tailrace_public`
for most. So deployments whose `search_path` differs stay apart. It is not called `tailrace`, since
a role of that name would then find our `checkpoints` ahead of its own.

Format 1 kept its tables in that default schema itself. They are moved from there.
"""

import logging
import re
import time
from collections.abc import Iterator
from hashlib import sha256

from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.schema import CreateSchema

from tailrace.db import migrations
from tailrace.errors import ConfigError

POLL_SECONDS = 0.2
logger = logging.getLogger(__name__)

# Each table of format 1, with its primary key. Other programs use some of the names too.
_FORMAT_1 = {
    "blobs": "owner thread_id digest",
    "checkpoint_writes": "owner thread_id namespace checkpoint_id task_id position",
    "checkpoints": "owner thread_id namespace id",
    "file_contents": "owner digest",
    "file_usage": "owner",
    "files": "owner id",
    "list_edits": "owner thread_id digest",
    "log_pages": "run_id stop",
    "milestones": "owner name",
    "mirrors": "owner thread_id",
    "run_labels": "run_id name value",
    "runs": "id",
    "side_effects": "owner thread_id call",
    "skills": "owner name version",
    "threads": "owner thread_id",
    "tokens": "id",
    "turns": "owner thread_id number",
    "workers": "id",
}
_NAME_IN_PATH = re.compile(r'"((?:[^"]|"")+)"|([^\s,"]+)')


def claim(connection: Connection) -> str:
    """Return the name of Tailrace's schema, which never needs quoting, once it is ready for use.

    The caller keeps other servers out until its transaction ends.
    """
    default = _default_schema(connection)
    own = _own_name(default)
    if not inspect(connection).has_schema(own):
        _create(connection, own)
    if not connection.scalar(select(func.has_schema_privilege(own, "USAGE"))):
        raise _needs_administrator(
            connection, f"use the schema {own}", f"GRANT ALL ON SCHEMA {own} TO"
        )
    if not inspect(connection).get_table_names(own) and _has_format_1(connection, default):
        _move(connection, default, own)
    return own


def _default_schema(connection: Connection) -> str:
    """Return the first schema on the search path that Tailrace has used, or else the current."""
    inspector = inspect(connection)
    for schema in _search_path(connection):
        if inspector.has_schema(_own_name(schema)) or _has_format_1(connection, schema):
            return schema
    current: str | None = connection.scalar(select(func.current_schema()))
    if current is None:
        raise ConfigError("The database's search_path names no schema that this role may use.")
    return current


def _search_path(connection: Connection) -> Iterator[str]:
    """Yield the path as it was written, so that dropping an emptied schema changes nothing."""
    path = connection.execute(select(func.current_setting("search_path"))).scalar_one()
    for quoted, bare in _NAME_IN_PATH.findall(path):
        name = quoted.replace('""', '"') or bare.lower()
        if name == "$user":
            name = _role(connection)
        yield name


def _own_name(default: str) -> str:
    """Name our schema in at most 63 plain characters, differently for each default schema."""
    plain = re.sub(r"[^a-z0-9_]", "_", default.lower())[:45]
    if plain == default:
        return f"tailrace_{plain}"
    return f"tailrace_{plain}_{sha256(default.encode()).hexdigest()[:8]}"


def _create(connection: Connection, own: str) -> None:
    may_create = func.has_database_privilege(func.current_database(), "CREATE")
    if not connection.scalar(select(may_create)):
        remedy = f"CREATE SCHEMA {own} AUTHORIZATION"
        raise _needs_administrator(connection, f"create the schema {own}", remedy)
    connection.execute(CreateSchema(own))


def _needs_administrator(connection: Connection, action: str, remedy: str) -> ConfigError:
    role = connection.dialect.identifier_preparer.quote(_role(connection))
    return ConfigError(
        f"The database role {role} may not {action}, where Tailrace keeps its tables. "
        f"Have an administrator run this in the same database: {remedy} {role};"
    )


def _role(connection: Connection) -> str:
    return connection.execute(select(func.current_user())).scalar_one()


def _has_format_1(connection: Connection, schema: str) -> bool:
    keys = inspect(connection).get_multi_pk_constraint(schema, filter_names=list(_FORMAT_1))
    ours = {
        table
        for (_, table), key in keys.items()
        if key["constrained_columns"] == _FORMAT_1[table].split()
    }
    if len(ours) < len(_FORMAT_1) / 2:  # an application may well have `runs` with the key `id`
        return False
    if lost := sorted(_FORMAT_1.keys() - ours):
        raise ConfigError(
            f"The schema {schema} holds an earlier Tailrace's tables, but these are missing or "
            f"are another program's: {', '.join(lost)}. Restore them, or drop the rest."
        )
    return True


def _move(connection: Connection, default: str, own: str) -> None:
    source = connection.dialect.identifier_preparer.quote_identifier(default)
    _require_no_live_server(connection, source)
    for table in _FORMAT_1:
        connection.exec_driver_sql(f"ALTER TABLE {source}.{table} SET SCHEMA {own}")
    # Format 1 wrote to an application's version table if it found one, so only the row is ours.
    if inspect(connection).has_table("alembic_version", default):
        connection.exec_driver_sql(
            f"DELETE FROM {source}.alembic_version WHERE version_num = '0001'"
        )
    # Format 1's server would find no tables, make new ones and serve them. A taken name stops it.
    connection.exec_driver_sql(
        f"CREATE VIEW {source}.list_edits AS SELECT '{own}' AS tailrace_has_moved_to"
    )
    connection.exec_driver_sql(f"SET LOCAL search_path = {own}")
    migrations.stamp(connection, "0001")
    logger.info("Moving Tailrace's tables from the schema %s to %s.", default, own)


def _require_no_live_server(connection: Connection, source: str) -> None:
    """Wait for each lease to run out, as a killed server's does. Refuse if one is renewed."""

    def leases() -> set[tuple[str, float]]:
        unexpired = "lease_until > extract(epoch FROM clock_timestamp())"
        query = f"SELECT id, lease_until FROM {source}.workers WHERE {unexpired}"
        return {(worker, until) for worker, until in connection.exec_driver_sql(query)}

    first = current = leases()
    if first:
        logger.warning("Waiting to see whether an earlier Tailrace still uses this database.")
    while current:
        time.sleep(POLL_SECONDS)
        current = leases()
        if current - first:
            raise ConfigError(
                "An earlier Tailrace is running on this database, and this version has to move "
                "its tables. Stop every replica, then start the new ones."
            )
