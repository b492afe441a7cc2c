"""Brings a database's schema up to date. Alembic takes 8 MB, so it is loaded only to upgrade."""

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect

from tailrace.db import schema
from tailrace.errors import ConfigError

NEWEST = "0002"
_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def migrate(connection: Connection) -> None:
    if not inspect(connection).has_table(_VERSION.name):
        schema.metadata.create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=NEWEST))
    elif connection.scalar(_VERSION.select()) != NEWEST:
        upgrade(connection)


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tailrace.db:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(
            f"The database was written by a newer Tailrace ({error}). Upgrade this one."
        ) from error
