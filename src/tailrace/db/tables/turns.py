"""A thread's transcript. It is kept apart from the graph's state, which a graph may trim."""

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage
from sqlalchemy import Connection, bindparam, delete, func, select, update

from tailrace.db import schema
from tailrace.db.checkpoints.compression import decompress
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.unpacker import Unpacker, UnreadableValue, load_value
from tailrace.db.checkpoints.values import decode_packed, encode
from tailrace.db.outbox import Outbox, write_rows
from tailrace.db.prepared import Prepared
from tailrace.db.schema import blobs, turns
from tailrace.db.statements import in_thread, insert_if_absent
from tailrace.db.tables import runs, threads
from tailrace.jsontext import Json
from tailrace.records import RunKind, Thread, ThreadKey, Turn

_ONE = in_thread(turns) & (turns.c.number == bindparam("of_number"))
ADD = Prepared(insert_if_absent(turns))
UPDATE = Prepared(update(turns).where(_ONE))
REMOVE = Prepared(delete(turns).where(_ONE))
_FIND = Prepared(select(turns).where(_ONE))
_LAST_NUMBER = Prepared(select(func.max(turns.c.number)).where(in_thread(turns)))
_LAST_ATTEMPT = Prepared(
    select(func.max(schema.runs.c.attempt)).where(
        in_thread(schema.runs), schema.runs.c.turn == bindparam("of_number")
    )
)
_SHOWN = Prepared(select(turns).where(in_thread(turns), ~turns.c.hidden).order_by(turns.c.number))


def contents(packer: Packer, messages: Sequence[BaseMessage]) -> dict[str, Any]:
    """The columns that hold a turn's messages. All that the agent said counts as one."""
    said = (m.type for m in messages if m.type == "human" or (m.type == "ai" and m.text))
    count = sum(len([*same]) if kind == "human" else 1 for kind, same in groupby(said))
    return {"messages": encode(packer.pack([*messages])), "message_count": count}


def transcript(connection: Connection, thread: ThreadKey) -> list[Turn]:
    """The turns of the branch that the thread is on."""
    return load(connection, thread, shown(connection, thread))


def shown(connection: Connection, thread: ThreadKey) -> list[Hashable]:
    """Those turns as they are stored. Two that are equal have the same content."""
    return _SHOWN.rows(connection, thread.where())


def find(connection: Connection, thread: ThreadKey, number: int) -> Turn | None:
    rows = _FIND.rows(connection, thread.where(of_number=number))
    return load(connection, thread, rows)[0] if rows else None


def threads_saying(connection: Connection, among: Sequence[Thread], text: str) -> list[Thread]:
    """Those of one owner's threads with `text`, in any case, in a title, question or answer.

    There is no index, so a write costs nothing more.
    """
    wanted = text.casefold()
    likely = _with_bytes(connection, among, wanted)

    def says(thread: Thread) -> bool:
        try:
            said = [m for turn in transcript(connection, thread.key) for m in turn.messages]
        except UnreadableValue:
            return False
        return any(wanted in m.text.casefold() for m in said if m.type in ("human", "ai"))

    return [
        thread
        for thread in among
        if wanted in (thread.title or "").casefold()
        or (thread.thread_id in likely and says(thread))
    ]


def next_number(connection: Connection, thread: ThreadKey) -> int:
    """The next turn's number. A withdrawn run has no turn, and an imported turn has no run."""
    taken = runs.last_turn(connection, thread) or _LAST_NUMBER.scalar(connection, thread.where())
    return (taken or 0) + 1


def next_attempt(connection: Connection, thread: ThreadKey, number: int) -> int:
    """The number of a turn's next run. One that was undone has kept its own."""
    return (_LAST_ATTEMPT.scalar(connection, thread.where(of_number=number)) or 0) + 1


def add_conversation(connection: Connection, thread: Thread, transcript: Sequence[Turn]) -> bool:
    """Store a conversation that took place elsewhere. False if its id is taken."""
    if not threads.create(connection, thread):
        return False
    outbox = Outbox()
    packer = Packer(thread.key, outbox)
    for turn in transcript:
        for message in turn.messages:
            message.id = message.id or str(uuid4())
        times = {"started_at": turn.started_at, "ended_at": turn.ended_at}
        row = {"number": turn.number, "hidden": False} | times | contents(packer, turn.messages)
        outbox.add(ADD, thread.key.columns | row)
    write_rows(connection, outbox.peek()[0])
    return True


def show_branch(connection: Connection, thread: ThreadKey, lineage: set[str], before: int) -> None:
    """Of the turns before that number, show only those that ended at one of these checkpoints."""
    ends = select(turns.c.number, turns.c.checkpoint_id, turns.c.hidden).where(
        in_thread(turns), turns.c.number < before
    )
    for number, end, hidden in connection.execute(ends, thread.where()).all():
        # An imported turn has no checkpoint, and comes before all that do.
        should_hide = end not in lineage if end else not lineage
        if hidden != should_hide:
            UPDATE.run(connection, thread.where(of_number=number, hidden=should_hide))
    _show_edits(connection, thread, lineage)


def record_edits(
    connection: Connection, packer: Packer, run_id: str, checkpoint_id: str | None, edits: Json
) -> None:
    """Keep as a state update's input what it made of earlier turns, which a fork may take back.

    `edits` has each turn's messages `before` and `after`, by the turn's number.
    """
    recorded = {"checkpoint_id": checkpoint_id, "turns": edits}
    runs.change(connection, run_id, input=encode(packer.pack(recorded)))


def _show_edits(connection: Connection, thread: ThreadKey, lineage: set[str]) -> None:
    """Give each turn that state updates have edited the messages that it has on this branch."""
    run = schema.runs.c
    updates = select(run.input).where(
        in_thread(schema.runs), run.kind == RunKind.UPDATE, run.input != b""
    )
    versions: dict[str, list[BaseMessage]] = {}
    for data in connection.scalars(updates.order_by(run.turn, run.attempt), thread.where()).all():
        recorded = load_value(connection, thread, data)
        for number, edit in recorded["turns"].items():
            if recorded["checkpoint_id"] in lineage:
                versions[number] = edit["after"]
            else:
                versions.setdefault(number, edit["before"])
    outbox = Outbox()
    packer = Packer(thread, outbox)
    for number, messages in versions.items():
        outbox.add(UPDATE, thread.where(of_number=int(number), **contents(packer, messages)))
    write_rows(connection, outbox.peek()[0])


def load(connection: Connection, thread: ThreadKey, rows: Sequence[Any]) -> list[Turn]:
    packed = [decode_packed(row.messages) for row in rows]
    unpack = Unpacker(connection, thread, packed).unpack
    return [
        Turn(row.number, unpack(messages), row.checkpoint_id, row.started_at, row.ended_at)
        for row, messages in zip(rows, packed, strict=True)
    ]


def _with_bytes(connection: Connection, among: Sequence[Thread], wanted: str) -> set[str]:
    """The ids of the threads whose stored bytes hold this text. The rest need not be unpacked."""
    owners, ids = {t.owner for t in among}, [t.thread_id for t in among]
    found = set()
    for table, packed in (blobs, blobs.c.data), (turns, turns.c.messages):
        query = select(table.c.thread_id, packed)
        query = query.where(table.c.owner.in_(owners), table.c.thread_id.in_(ids))
        for thread_id, data in connection.execute(query):
            if thread_id not in found:
                raw = decompress(data) if table is blobs else data
                if wanted in raw.decode(errors="replace").casefold():
                    found.add(thread_id)
    return found
