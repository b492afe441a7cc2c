"""Stored event logs: small pages while a run is live, and large ones once it has ended."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any, cast

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, select, text, update

from tailrace.db.checkpoints.compression import compress, decompress
from tailrace.db.checkpoints.unpacker import JsonUnpacker
from tailrace.db.checkpoints.values import Packed, decode_packed
from tailrace.db.prepared import Prepared
from tailrace.db.schema import log_pages, run_labels, runs
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.db.tables import threads
from tailrace.db.tables.runs import NO_TURN
from tailrace.events import Detail, Event, TextDelta
from tailrace.records import Run, ThreadKey

EVENTS_PER_PAGE = 1000
EXPIRIES_PER_COMMIT = 200


class _TextDeltas(msgspec.Struct, array_like=True, tag=100):
    message_id: str
    lengths: list[int]
    text: str


ADD_PAGE = Prepared(insert_if_absent(log_pages))
_CLEAR = Prepared(delete(log_pages).where(log_pages.c.run_id == bindparam("of_run")))
_AFTER = (
    select(log_pages.c.stop, log_pages.c.events)
    .where(log_pages.c.run_id == bindparam("of_run"), log_pages.c.stop > bindparam("cursor"))
    .order_by(log_pages.c.stop)
)
_SOME_AFTER = _AFTER.limit(8)
_FORGOTTEN: dict[str, Any] = {
    "options": {"stateless": True},
    "metadata": {},
    "input": b"",
    "fingerprint": b"",
    "idempotency_key": None,
    "error_message": "",
    "interrupts": [],
}
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Event | _TextDeltas]).decode


def pages(run: Run, events: Sequence[Event], start: int = 0) -> Iterator[dict[str, Any]]:
    """The rows that hold `events[start:]`."""
    for first in range(start, len(events), EVENTS_PER_PAGE):
        page = events[first : first + EVENTS_PER_PAGE]
        data = _encoded(page)
        yield {"run_id": run.id, "owner": run.owner, "stop": first + len(page), "events": data}


def compact(connection: Connection, run: Run, events: Sequence[Event], *, paged: bool) -> None:
    """`paged` says whether the log may have pages already."""
    if paged:
        _CLEAR.run(connection, {"of_run": run.id})
    ADD_PAGE.run_many(connection, list(pages(run, events)))


def read(connection: Connection, run: Run, cursor: int = 0, *, whole: bool = False) -> list[Event]:
    """Events from `cursor` on: all of them, or about a page."""
    events: list[Event] = []
    where = {"of_run": run.id, "cursor": cursor}
    for stop, data in connection.execute(_AFTER if whole else _SOME_AFTER, where).all():
        events += [*_decoded(data)][cursor - stop :]
        cursor = stop
        if len(events) >= EVENTS_PER_PAGE and not whole:
            break
    packed = {
        i: decode_packed(e.packed) for i, e in enumerate(events) if type(e) is Detail and e.packed
    }
    unpack = JsonUnpacker(connection, run.thread, [*packed.values()][::-1]).unpack
    for position, value in packed.items():
        events[position] = replace(events[position], data=unpack(value, "log"))
    return events


def packed_in(page: bytes) -> list[Packed]:
    events = _decode(decompress(page))
    return [decode_packed(e.packed) for e in events if type(e) is Detail and e.packed]


def expire(connection: Connection, ended_before: float) -> bool:
    """Drop some of the logs of runs that ended before then. False if there were none."""
    old = select(runs.c.id).where(text("log_kept"), runs.c.finished_at < ended_before)
    if run_ids := list(connection.scalars(old.limit(EXPIRIES_PER_COMMIT))):
        connection.execute(update(runs).where(runs.c.id.in_(run_ids)).values(log_kept=False))
        connection.execute(delete(log_pages).where(log_pages.c.run_id.in_(run_ids)))
        _forget_stateless(connection, run_ids)
    return bool(run_ids)


def _forget_stateless(connection: Connection, run_ids: list[str]) -> None:
    """Keep only the usage of those runs that have no thread by which they could be deleted."""
    stateless = runs.c.id.in_(run_ids), runs.c.turn == NO_TURN
    keyed = select(runs.c.owner, runs.c.thread_id).where(
        *stateless, runs.c.idempotency_key.is_not(None)
    )
    for thread in map(ThreadKey._make, connection.execute(keyed.distinct()).all()):
        retry = select(runs.c.id).where(in_thread(runs), runs.c.log_kept).limit(1)
        if not (connection.scalar(retry, thread.where()) or threads.find(connection, thread)):
            threads.forget(connection, thread)
    ids = select(runs.c.id).where(*stateless)
    connection.execute(delete(run_labels).where(run_labels.c.run_id.in_(ids)))
    connection.execute(update(runs).where(*stateless).values(_FORGOTTEN))


def _encoded(events: Sequence[Event]) -> bytes:
    """A message's text stays in one piece, so that its copy in the message is nearly free."""
    items: list[Event | _TextDeltas] = []
    for message_id, same in groupby(events, lambda e: type(e) is TextDelta and e.message_id):
        if message_id is False:
            items += (replace(e, data=None) if type(e) is Detail and e.packed else e for e in same)
        else:
            texts = [cast(TextDelta, delta).text for delta in same]
            items.append(_TextDeltas(message_id, [*map(len, texts)], "".join(texts)))
    return compress(_encode(items))


def _decoded(data: bytes) -> Iterator[Event]:
    for item in _decode(decompress(data)):
        if isinstance(item, _TextDeltas):
            for start, stop in pairwise(accumulate(item.lengths, initial=0)):
                yield TextDelta(item.message_id, item.text[start:stop])
        else:
            yield item
