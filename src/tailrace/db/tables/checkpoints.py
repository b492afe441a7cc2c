"""The rows behind the checkpointer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import Connection, bindparam, delete, select

from tailrace.db.checkpoints.compression import decompress
from tailrace.db.checkpoints.unpacker import HistoryUnpacker, Unpacker
from tailrace.db.checkpoints.values import KnownList, Packed, decode_packed
from tailrace.db.prepared import Prepared
from tailrace.db.schema import checkpoint_writes as writes
from tailrace.db.schema import checkpoints
from tailrace.db.statements import in_thread
from tailrace.records import ThreadKey

if TYPE_CHECKING:  # early versions of LangGraph have no delta channels
    from langgraph.checkpoint.base import DeltaChannelHistory
PAGE = 200


class Body(msgspec.Struct, array_like=True):
    channels: dict[str, Packed]
    bookkeeping: tuple[str, bytes]  # the checkpoint without its id and values
    metadata: tuple[str, bytes]


@dataclass
class Loaded:
    saved: CheckpointTuple
    channels: dict[str, Packed]
    unpacker: Unpacker


_decode = msgspec.msgpack.Decoder(Body).decode
_IN_NAMESPACE = select(checkpoints).where(
    in_thread(checkpoints), checkpoints.c.namespace == bindparam("in_namespace")
)
_LATEST = Prepared(_IN_NAMESPACE.order_by(checkpoints.c.id.desc()).limit(1))
_BY_ID = Prepared(_IN_NAMESPACE.where(checkpoints.c.id == bindparam("of_id")))
_WRITES = Prepared(
    select(writes).where(
        in_thread(writes),
        writes.c.namespace == bindparam("in_namespace"),
        writes.c.checkpoint_id.between(bindparam("oldest"), bindparam("newest")),
    )
)


def address(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": where}


def get(
    connection: Connection,
    serializer: SerializerProtocol,
    thread: ThreadKey,
    namespace: str,
    checkpoint_id: str | None,
    known: KnownList | None,
) -> Loaded | None:
    where = thread.where(in_namespace=namespace, of_id=checkpoint_id)
    rows = (_BY_ID if checkpoint_id else _LATEST).rows(connection, where)
    return _load(connection, serializer, rows, known)[0] if rows else None


def search(
    connection: Connection,
    serializer: SerializerProtocol,
    columns: dict[str, str],
    metadata: dict[str, Any],
    before: str | None,
    limit: int,
) -> list[CheckpointTuple]:
    """The newest checkpoints that have these column values and this metadata."""
    query = select(checkpoints).filter_by(**columns).order_by(checkpoints.c.id.desc())
    if before:
        query = query.where(checkpoints.c.id < before)
    groups = defaultdict(list)
    with connection.execute(query if metadata else query.limit(limit)) as rows:
        for row in rows:
            found = serializer.loads_typed(decode_body(row.body).metadata)
            if all(found.get(key) == value for key, value in metadata.items()):
                groups[row.thread_id, row.namespace].append(row)
                if (limit := limit - 1) == 0:
                    break
    loaded = (each for group in groups.values() for each in _load(connection, serializer, group))
    return sorted((each.saved for each in loaded), key=lambda s: s.checkpoint["id"], reverse=True)


def deltas(
    connection: Connection,
    serializer: SerializerProtocol,
    thread: ThreadKey,
    namespace: str,
    checkpoint_id: str | None,
    channels: Sequence[str],
) -> dict[str, "DeltaChannelHistory"]:
    """For each channel, its last stored value before a checkpoint, and the writes since."""
    histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
    where = thread.where(in_namespace=namespace, of_id=checkpoint_id)
    row = (_BY_ID if checkpoint_id else _LATEST).first(connection, where)
    unseeded, rows = set(channels), []
    while unseeded and row and row.parent_id:
        if row := _BY_ID.first(connection, where | {"of_id": row.parent_id}):
            body = decode_body(row.body)
            body.channels = {name: body.channels[name] for name in unseeded & {*body.channels}}
            rows.append((row.id, body, set(unseeded)))
            unseeded -= body.channels.keys()
    if not rows:
        return histories
    pending = _pending(connection, thread, namespace, rows[-1][0], rows[0][0])
    written = [w for id, _, wanted in reversed(rows) for w in pending[id] if w[1] in wanted]
    seeds = {name: value for _, body, _ in rows for name, value in body.channels.items()}
    packed = [*seeds.values(), *(value for *_, value in written)]
    unpack = Unpacker(connection, thread, packed, serializer).unpack
    for task, name, value in written:
        histories[name]["writes"].append((task, name, unpack(value, name)))
    for name, value in seeds.items():
        histories[name]["seed"] = unpack(value, name)
    return histories


def lineage(connection: Connection, thread: ThreadKey, checkpoint_id: str | None) -> set[str]:
    """A checkpoint of the root graph, and its ancestors."""
    links = _IN_NAMESPACE.with_only_columns(checkpoints.c.id, checkpoints.c.parent_id)
    parents = dict(connection.execute(links, thread.where(in_namespace="")).all())
    found = set()
    while checkpoint_id and checkpoint_id in parents:
        found.add(checkpoint_id)
        checkpoint_id = parents[checkpoint_id]
    return found


def latest_id(connection: Connection, thread: ThreadKey) -> str | None:
    latest = _LATEST.first(connection, thread.where(in_namespace=""))
    return latest.id if latest else None


def remove_from(connection: Connection, thread: ThreadKey, checkpoint_id: str) -> None:
    """Remove a checkpoint and all that were made after it. Ids are in the order of time."""
    for table, column in (checkpoints, checkpoints.c.id), (writes, writes.c.checkpoint_id):
        doomed = delete(table).where(in_thread(table), column >= checkpoint_id)
        connection.execute(doomed, thread.where())


def drop_writes(connection: Connection, thread: ThreadKey, checkpoint_id: str) -> None:
    pending = delete(writes).where(in_thread(writes), writes.c.checkpoint_id == checkpoint_id)
    connection.execute(pending, thread.where())


def _pending(
    connection: Connection, thread: ThreadKey, namespace: str, oldest: str, newest: str
) -> defaultdict[str, list[tuple[str, str, Packed]]]:
    """The writes of a span of checkpoints, by checkpoint, as task, channel and value."""
    span = thread.where(in_namespace=namespace, oldest=oldest, newest=newest)
    found = _WRITES.rows(connection, span)
    pending = defaultdict(list)
    for write in sorted(found, key=lambda w: (w.task_path, w.task_id, w.position)):
        entry = write.task_id, write.channel, decode_packed(write.value)
        pending[write.checkpoint_id].append(entry)
    return pending


def decode_body(data: bytes) -> Body:
    return _decode(decompress(data))


def _load(
    connection: Connection,
    serializer: SerializerProtocol,
    rows: list[Any],
    known: KnownList | None = None,
) -> list[Loaded]:
    """`rows` are of one thread and namespace, newest first."""
    thread, namespace = ThreadKey(rows[0].owner, rows[0].thread_id), rows[0].namespace
    bodies = {row.id: decode_body(row.body) for row in rows}
    pending = _pending(connection, thread, namespace, rows[-1].id, rows[0].id)
    packed = [value for id in bodies for *_, value in pending[id]]
    packed += (value for body in bodies.values() for value in body.channels.values())
    unpacker_class = HistoryUnpacker if len(rows) > 1 else Unpacker
    unpacker = unpacker_class(connection, thread, packed, serializer, known)

    def rebuild(row: Any) -> Loaded:
        body = bodies[row.id]
        values = {name: unpacker.unpack(value, name) for name, value in body.channels.items()}
        rest = serializer.loads_typed(body.bookkeeping)
        saved = CheckpointTuple(
            address(thread.thread_id, namespace, row.id),
            cast(Checkpoint, rest | {"id": row.id, "channel_values": values}),
            cast(CheckpointMetadata, serializer.loads_typed(body.metadata)),
            address(thread.thread_id, namespace, row.parent_id) if row.parent_id else None,
            [(task, name, unpacker.unpack(value, name)) for task, name, value in pending[row.id]],
        )
        return Loaded(saved, body.channels, unpacker)

    return [rebuild(row) for row in rows]
