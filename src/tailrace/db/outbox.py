"""Rows that wait for the next commit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from tailrace.db.prepared import Prepared

Row = tuple[Prepared, dict[str, Any]]


class Outbox:
    """Holds rows until their commit is confirmed, so that a failed commit loses none.

    Two commits that overlap both carry a row: every statement must be safe to repeat.
    """

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._confirmed = 0

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, statement: Prepared, values: dict[str, Any]) -> None:
        self._rows.append((statement, values))

    def peek(self) -> tuple[list[Row], int]:
        """Return the waiting rows, and the receipt to confirm once they are committed."""
        rows = self._rows.copy()
        return rows, self._confirmed + len(rows)

    def confirm(self, receipt: int) -> None:
        if receipt > self._confirmed:
            del self._rows[: receipt - self._confirmed]
            self._confirmed = receipt


def write_rows(connection: Connection, rows: Iterable[Row]) -> None:
    """Write the rows in batches, one for each statement and set of columns."""
    by_statement = defaultdict(list)
    for statement, values in rows:
        by_statement[statement, tuple(values)].append(values)
    for (statement, _), batch in by_statement.items():
        statement.run_many(connection, batch)
