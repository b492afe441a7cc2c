"""Statements that every turn runs. SQLAlchemy writes their SQL, and the driver runs it directly.

For a statement this small, `Connection.execute` takes several times as long as the database.
Going around it saves over a tenth of a short turn's CPU.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import Connection, Dialect, Select, UpdateBase
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError

Values = Mapping[str, Any]
if TYPE_CHECKING:
    Statement = Select[*tuple[Any, ...]] | UpdateBase


class Prepared:
    """A statement that is compiled once for each database and each set of parameters.

    As with `Connection.execute`, the values' names say which columns to insert or update.
    """

    def __init__(self, statement: "Statement") -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def run(self, connection: Connection, values: Values) -> int:
        """Run the statement, and return how many rows it changed."""
        count, _ = self._compiled_for(connection.dialect, values).execute(connection, [values])
        return count

    def run_many(self, connection: Connection, batch: Sequence[Values]) -> None:
        """Run the statement for each item of the batch. They must all have the same names."""
        self._compiled_for(connection.dialect, batch[0]).execute(connection, batch)

    def rows(self, connection: Connection, values: Values) -> list[Any]:
        """Run the statement, and return its rows as named tuples."""
        _, rows = self._compiled_for(connection.dialect, values).execute(connection, [values])
        return rows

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
    def __init__(self, statement: "Statement", dialect: Dialect, names: list[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=names)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._sql = compiled.string
        self._dialect = dialect
        self._order = compiled.positiontup
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._encoders = []
        for name, bind in binds.items():
            encode = bind.type.dialect_impl(dialect).bind_processor(dialect)
            if encode:
                self._encoders.append((name, encode))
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
            if not self._row._fields:
                return cursor.rowcount, []
            return cursor.rowcount, self._read(cursor)
        except connection.dialect.loaded_dbapi.Error as error:
            raise as_sqlalchemy_error(error, connection, self._sql) from error

    def _bind(self, values: Values) -> Any:
        bound = {**self._constants, **values}
        for name, encode in self._encoders:
            bound[name] = encode(bound[name])
        if self._order is None:
            return bound
        return [bound[name] for name in self._order]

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
            type_code = cursor.description[position][1]
            column_type = column.type.dialect_impl(self._dialect)
            decode = column_type.result_processor(self._dialect, type_code)
            if decode:
                yield position, decode


def as_sqlalchemy_error(error: Any, connection: Connection, sql: str) -> Exception:
    """Wrap a driver's error as `Connection.execute` does, and drop the connection if it is lost."""
    dialect = connection.dialect
    is_lost = dialect.is_disconnect(error, connection.connection, None)
    if is_lost:
        connection.invalidate(error)
    base = dialect.loaded_dbapi.Error
    return cast(
        Exception, DBAPIError.instance(sql, None, error, base, connection_invalidated=is_lost)
    )
