"""The record of each run. A run is live while it has a worker, which alone may write for it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, insert, select, tuple_, update

from tailrace.db.outbox import Row, write_rows
from tailrace.db.prepared import Prepared
from tailrace.db.schema import run_labels, runs, turns
from tailrace.db.statements import in_thread
from tailrace.db.tables.filters import reachable
from tailrace.errors import no_such_run
from tailrace.jsontext import Json, dumps
from tailrace.records import Filter, Run, RunKind, Status, Stop, ThreadKey

NOBODY = ""  # the worker of a run that waits for any server to take it
NO_TURN = 0  # the turn of a stateless run
LABEL_LENGTH = 256


class Signals(NamedTuple):
    """What other servers have told a run's worker."""

    stop_requested: Stop | None
    superseded: bool
    read_at: float | None


_ADD = Prepared(insert(runs))
_IS_RUN = runs.c.id == bindparam("of_run")
_IS_WORKERS = runs.c.worker == bindparam("of_worker")
_FIND = Prepared(select(runs).where(_IS_RUN))
_UPDATE = Prepared(update(runs).where(_IS_RUN))
_UPDATE_OWN = Prepared(update(runs).where(_IS_RUN, _IS_WORKERS))
_OF_THREAD = select(runs).where(in_thread(runs))
_NEWEST_FIRST = runs.c.turn.desc(), runs.c.attempt.desc()
_ITS_TURN = select(turns.c.number).where(
    turns.c.owner == runs.c.owner,
    turns.c.thread_id == runs.c.thread_id,
    turns.c.number == runs.c.turn,
)
# A run that was withdrawn or rolled back has left nothing in its thread but its turn's number.
STANDS = ~runs.c.undone & ((runs.c.status != "stopped") | _ITS_TURN.correlate(runs).exists())
_NEWEST_STANDING = _OF_THREAD.where(STANDS).order_by(*_NEWEST_FIRST).limit(1)
_ROLLED_BACK = (runs.c.status == "stopped") & runs.c.stop_requested.is_not_distinct_from("rollback")
_LAST = Prepared(_NEWEST_STANDING)
_LAST_TURN = Prepared(select(func.max(runs.c.turn)).where(in_thread(runs)))
_IS_EARLIER = tuple_(runs.c.turn, runs.c.attempt) < tuple_(
    bindparam("of_turn"), bindparam("of_attempt")
)
_PREVIOUS = Prepared(_NEWEST_STANDING.where(_IS_EARLIER))
_OF_TURN = Prepared(_OF_THREAD.where(runs.c.turn == bindparam("of_turn"), ~runs.c.undone))
_HAS_KEY = runs.c.owner == bindparam("of_owner"), runs.c.idempotency_key == bindparam("key")
_WITH_KEY = Prepared(
    select(runs).where(*_HAS_KEY, ~runs.c.undone).order_by(*_NEWEST_FIRST).limit(1)
)
_IS_LIVE = runs.c.worker.is_not(None)
_LIVE = Prepared(_OF_THREAD.where(_IS_LIVE).order_by(runs.c.turn, runs.c.attempt))
_BUSY_WORKERS = Prepared(select(runs.c.worker).where(_IS_LIVE).distinct())
_HELD = Prepared(select(runs.c.id).where(_IS_WORKERS))
_SIGNALS = select(runs.c.id, runs.c.stop_requested, runs.c.superseded, runs.c.read_at)
_SIGNALS_OF_ALL = Prepared(_SIGNALS.where(_IS_WORKERS).with_for_update())
_SIGNALS_OF_ONE = Prepared(_SIGNALS.where(_IS_WORKERS, _IS_RUN).with_for_update())


def add(connection: Connection, run: Run) -> None:
    _ADD.run(connection, msgspec.structs.asdict(run))
    if labels := set(_labels(run.metadata)):
        rows = [{"run_id": run.id, "owner": run.owner, "name": n, "value": v} for n, v in labels]
        connection.execute(insert(run_labels), rows)


def find(connection: Connection, run_id: str) -> Run | None:
    if not run_id.isprintable():
        return None
    return _first(connection, _FIND, {"of_run": run_id})


def get(connection: Connection, run_id: str) -> Run:
    if run := find(connection, run_id):
        return run
    raise no_such_run(run_id)


def last(connection: Connection, thread: ThreadKey) -> Run | None:
    return _first(connection, _LAST, thread.where())


def last_turn(connection: Connection, thread: ThreadKey) -> int:
    """The highest number that any run has taken, or 0."""
    return _LAST_TURN.scalar(connection, thread.where()) or 0


def previous(connection: Connection, run: Run) -> Run | None:
    return _first(connection, _PREVIOUS, run.thread.where(of_turn=run.turn, of_attempt=run.attempt))


def of_turn(connection: Connection, run: Run) -> list[Run]:
    """The attempts that stand at the turn whose latest is this run."""
    if run.attempt == 1:
        return [run]
    return [_run(row) for row in _OF_TURN.rows(connection, run.thread.where(of_turn=run.turn))]


def that_answered(connection: Connection, thread: ThreadKey, checkpoint_id: str) -> list[Run]:
    """The runs that brought an answer to this checkpoint's interrupts, and were not undone."""
    may_answer = (runs.c.kind == RunKind.RESUME) | (runs.c.kind == RunKind.FORK)
    rows = connection.execute(_OF_THREAD.where(may_answer, STANDS, ~_ROLLED_BACK), thread.where())
    return [_run(row) for row in rows if row.options.get("answers_at") == checkpoint_id]


def live(connection: Connection, thread: ThreadKey) -> list[Run]:
    """The thread's queue, with the run whose turn it is first."""
    return [_run(row) for row in _LIVE.rows(connection, thread.where())]


def with_key(connection: Connection, owner: str, idempotency_key: str) -> Run | None:
    return _first(connection, _WITH_KEY, {"of_owner": owner, "key": idempotency_key})


def search(
    connection: Connection,
    within: Filter,
    columns: Mapping[str, str | None],
    labels: Mapping[str, str] | None = None,
    *,
    before: float | None = None,
    limit: int = 50,
    offset: int = 0,
) -> list[Run]:
    """The newest runs with these column values (None is any) and these metadata values."""
    query = select(runs).filter_by(**{k: v for k, v in columns.items() if v is not None})
    query = query.where(*reachable(connection, runs, within))
    for name, value in (labels or {}).items():
        labelled = select(run_labels.c.run_id).filter_by(name=name, value=value[:LABEL_LENGTH])
        query = query.where(runs.c.id.in_(labelled))
    if before is not None:
        query = query.where(runs.c.created_at < before)
    query = query.order_by(runs.c.created_at.desc()).limit(limit).offset(offset)
    return [_run(row) for row in connection.execute(query)]


def of_thread(
    connection: Connection,
    thread: ThreadKey,
    statuses: Collection[Status] | None,
    *,
    limit: int,
    offset: int,
) -> list[Run]:
    """A thread's runs, newest first, without state updates and those that were rolled back."""
    query = _OF_THREAD.where(runs.c.kind != RunKind.UPDATE, ~_ROLLED_BACK)
    if statuses is not None:
        query = query.where(runs.c.status.in_(statuses))
    query = query.order_by(*_NEWEST_FIRST).limit(limit).offset(offset)
    return [_run(row) for row in connection.execute(query, thread.where())]


def all_live(connection: Connection, within: Filter, thread_id: str | None) -> list[Run]:
    """Live runs, newest first, so that stopping them in order starts none that was queued."""
    query = select(runs).where(_IS_LIVE, *reachable(connection, runs, within))
    if thread_id is not None:
        query = query.where(runs.c.thread_id == thread_id)
    return [_run(row) for row in connection.execute(query.order_by(*_NEWEST_FIRST))]


def predecessors(connection: Connection, run: Run) -> list[Run]:
    """The runs that this one went on from, latest first."""
    found = []
    while run.resumed_from:
        run = get(connection, run.resumed_from)
        found.append(run)
    return found


def turns_through(connection: Connection, thread: ThreadKey, protocol: str) -> set[int]:
    """The numbers of the turns that have a run of this protocol."""
    query = select(runs.c.turn).where(in_thread(runs), runs.c.protocol == protocol)
    return set(connection.scalars(query, thread.where()))


def change(connection: Connection, run_id: str, /, **changes: Any) -> None:
    _UPDATE.run(connection, {"of_run": run_id, **changes})


def change_own(connection: Connection, run_id: str, of_worker: str, **changes: Any) -> bool:
    """Change a worker's run. False if it has ended, or was deleted or taken over."""
    where = {"of_run": run_id, "of_worker": of_worker}
    return _UPDATE_OWN.run(connection, where | changes) == 1


def save(connection: Connection, worker: str, rows: Mapping[str, list[Row]]) -> dict[str, Signals]:
    """Write each run's rows if it is still this worker's, and give those runs' signals."""
    query = _SIGNALS_OF_ONE if len(rows) == 1 else _SIGNALS_OF_ALL
    found = query.rows(connection, {"of_worker": worker, "of_run": next(iter(rows))})
    owned = {run_id: Signals(*signals) for run_id, *signals in found if run_id in rows}
    write_rows(connection, (row for run_id in owned for row in rows[run_id]))
    return owned


def busy_workers(connection: Connection) -> set[str]:
    return {row.worker for row in _BUSY_WORKERS.rows(connection, {})}


def held_by(connection: Connection, worker: str) -> set[str]:
    return {row.id for row in _HELD.rows(connection, {"of_worker": worker})}


def take_over(connection: Connection, run_ids: set[str], gone: str, worker: str) -> list[Run]:
    taken = update(runs).where(runs.c.id.in_(run_ids), runs.c.worker == gone).values(worker=worker)
    return [_run(row) for row in connection.execute(taken.returning(runs))]


def _first(connection: Connection, query: Prepared, parameters: Json) -> Run | None:
    row = query.first(connection, parameters)
    return _run(row) if row else None


def _run(row: Any) -> Run:
    return Run(**row._asdict())


def _labels(metadata: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """`{"custom_tags": {"plan": "pro"}}` can be found as `custom_tags.plan` = `pro`."""
    for name, value in metadata.items():
        if isinstance(value, dict):
            yield from _labels(value, f"{prefix}{name}.")
            continue
        for item in value if isinstance(value, list) else [value]:
            text = item if isinstance(item, str) else dumps(item).decode()
            yield (prefix + name)[:LABEL_LENGTH], text[:LABEL_LENGTH]
