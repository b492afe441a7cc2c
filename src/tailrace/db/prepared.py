"""Statements that every turn runs. SQLAlchemy writes their SQL, and the driver runs it directly.

For a statement this small, `Connection.execute` takes several times as long as the database.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import Connection, Dialect, Select, UpdateBase
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError

Values = Mapping[str, Any]
Statement = Select[*tuple[Any, ...]] | UpdateBase


class Prepared:
    """As with `Connection.execute`, the values' names say which columns to insert or update."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def run(self, connection: Connection, values: Values) -> int:
        """How many rows it changed."""
        return self._compiled_for(connection.dialect, values).execute(connection, [values])[0]

    def run_many(self, connection: Connection, batch: Sequence[Values]) -> None:
        """All of the batch's values must have the same names."""
        self._compiled_for(connection.dialect, batch[0]).execute(connection, batch)

    def rows(self, connection: Connection, values: Values) -> list[Any]:
        """As named tuples."""
        return self._compiled_for(connection.dialect, values).execute(connection, [values])[1]

    def first(self, connection: Connection, values: Values) -> Any:
        return next(iter(self.rows(connection, values)), None)

    def scalar(self, connection: Connection, values: Values) -> Any:
        row = self.first(connection, values)
        return row and row[0]

    def _compiled_for(self, dialect: Dialect, values: Values) -> "_Compiled":
        key = dialect.name, *values
        if key not in self._compiled:
            self._compiled[key] = _Compiled(self._statement, dialect, [*values])
        return self._compiled[key]


class _Compiled:
    def __init__(self, statement: Statement, dialect: Dialect, names: list[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=names)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._sql = compiled.string
        self._dialect = dialect
        self._order = compiled.positiontup
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._encoders = [
            (name, encode)
            for name, bind in binds.items()
            if (encode := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._columns = statement.exported_columns
        self._row: Any = namedtuple("Row", map(str, self._columns.keys()), rename=True)  # type: ignore[misc]
        self._decoders: list[tuple[int, Callable[[Any], Any]]] | None = None

    def execute(self, connection: Connection, batch: Sequence[Values]) -> tuple[int, list[Any]]:
        try:
            cursor = connection.connection.cursor()
            if len(batch) == 1:
                cursor.execute(self._sql, self._bind(batch[0]))
            else:
                cursor.executemany(self._sql, [*map(self._bind, batch)])
            return cursor.rowcount, self._read(cursor) if self._row._fields else []
        except connection.dialect.loaded_dbapi.Error as error:
            raise _as_sqlalchemy_raises(error, connection, self._sql) from error

    def _bind(self, values: Values) -> Any:
        bound = {**self._constants, **values}
        for name, encode in self._encoders:
            bound[name] = encode(bound[name])
        return bound if self._order is None else [bound[name] for name in self._order]

    def _read(self, cursor: DBAPICursor) -> list[Any]:
        if self._decoders is None:
            self._decoders = [*self._decoders_for(cursor)]
        rows: Sequence[Any] = cursor.fetchall()
        if self._decoders:
            rows = [*map(list, rows)]
        for position, decode in self._decoders:
            for row in rows:
                row[position] = decode(row[position])
        return [*map(self._row._make, rows)]

    def _decoders_for(self, cursor: DBAPICursor) -> Iterator[tuple[int, Callable[[Any], Any]]]:
        for position, column in enumerate(self._columns):
            kind, as_sent = column.type.dialect_impl(self._dialect), cursor.description[position][1]
            if decode := kind.result_processor(self._dialect, as_sent):
                yield position, decode


def _as_sqlalchemy_raises(error: Any, connection: Connection, sql: str) -> Exception:
    dialect = connection.dialect
    if is_lost := dialect.is_disconnect(error, connection.connection, None):
        connection.invalidate(error)
    base = dialect.loaded_dbapi.Error
    return cast(
        Exception, DBAPIError.instance(sql, None, error, base, connection_invalidated=is_lost)
    )
