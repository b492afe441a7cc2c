"""Questions about many runs at once, for people who look at them."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Text, case, cast, func, select

from tailrace.db.schema import runs, threads
from tailrace.db.statements import in_thread
from tailrace.db.tables.filters import reachable
from tailrace.records import UNFILTERED, Filter, Run, Tally, ThreadKey

RECENT_RUNS = 2000


def tally(
    connection: Connection,
    columns: Mapping[str, str | None],
    *,
    since: int,
    period: int,
    within: Filter = UNFILTERED,
) -> list[Tally]:
    """Periods are `period` seconds long, and numbered from `since`. A column's None is any value.

    SQLite has no percentiles, and window functions would sort the runs once for each grouping.
    So one pass gives each group's times as text, which is also far smaller than a row a run.
    """
    run = runs.c
    spent = run.input_tokens + run.output_tokens > 0
    each = (
        select(
            (_milliseconds(run.created_at - since) // (period * 1000)).label("period"),
            *run["agent", "model", "input_tokens", "output_tokens", "cost"],
            case((run.status == "failed", 1)).label("failed"),
            case((run.cost.is_(None) & spent, 1)).label("unpriced"),
            _time_until(run.finished_at).label("duration"),
            _time_until(run.first_token_at).label("first_token"),
        )
        .where(run.created_at >= since, *_having(columns), *reachable(connection, runs, within))
        .subquery()
        .c
    )
    group = each.period, each.agent, each.model
    query = select(
        *group,
        func.count(),
        func.count(each.failed),
        cast(func.sum(each.input_tokens), BigInteger),
        cast(func.sum(each.output_tokens), BigInteger),
        func.coalesce(func.sum(each.cost), 0.0),
        func.count(each.unpriced),
        func.aggregate_strings(each.duration, " "),
        func.aggregate_strings(each.first_token, " "),
    ).group_by(*group)
    return [
        Tally._make([*sums, _numbers(durations), _numbers(first_tokens)])
        for *sums, durations, first_tokens in connection.execute(query)
    ]


def recent_models(connection: Connection, within: Filter) -> list[str]:
    newest = (
        select(runs.c.model)
        .where(*reachable(connection, runs, within))
        .order_by(runs.c.created_at.desc())
    )
    model = newest.limit(RECENT_RUNS).subquery().c.model
    return sorted(connection.scalars(select(model).where(model.is_not(None)).distinct()))


def titles(connection: Connection, run_ids: Collection[str]) -> dict[str, str | None]:
    """The titles of these runs' threads, by run id."""
    same = (threads.c.owner == runs.c.owner) & (threads.c.thread_id == runs.c.thread_id)
    query = select(runs.c.id, threads.c.title).join(threads, same).where(runs.c.id.in_(run_ids))
    return {row.id: row.title for row in connection.execute(query)}


def attempts(connection: Connection, thread: ThreadKey, turn: int | None = None) -> list[Run]:
    """The runs of a thread, or of one of its turns, in order."""
    query = select(runs).where(in_thread(runs), *_having({"turn": turn}))
    rows = connection.execute(query.order_by(runs.c.turn, runs.c.attempt), thread.where())
    return [Run(**row) for row in rows.mappings()]


def _having(columns: Mapping[str, object]) -> list[ColumnElement[bool]]:
    return [runs.c[name] == value for name, value in columns.items() if value is not None]


def _milliseconds(seconds: ColumnElement[Any]) -> ColumnElement[int]:
    return cast(seconds * 1000, BigInteger)


def _time_until(moment: ColumnElement[Any]) -> ColumnElement[Any]:
    elapsed = cast(_milliseconds(moment - runs.c.created_at), Text)
    return case((runs.c.status == "completed", elapsed))


def _numbers(text: str | None) -> list[int]:
    return [*map(int, (text or "").split())]
