"""Finds conversations by what was said in them. It has no index, so a write costs nothing more."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from tailrace.db.checkpoints.compression import decompress
from tailrace.db.schema import blobs
from tailrace.db.schema import turns as turn_rows
from tailrace.db.tables import turns
from tailrace.records import Thread


def saying(connection: Connection, threads: Sequence[Thread], text: str) -> list[Thread]:
    """Those of one owner's threads with `text`, in any case, in a title, question or answer."""
    wanted = text.casefold()
    likely = _with_bytes(connection, threads, wanted)

    def says(thread: Thread) -> bool:
        said = (m for turn in turns.transcript(connection, thread.key) for m in turn.messages)
        return any(wanted in m.text.casefold() for m in said if m.type in ("human", "ai"))

    return [
        thread
        for thread in threads
        if wanted in (thread.title or "").casefold()
        or (thread.thread_id in likely and says(thread))
    ]


def _with_bytes(connection: Connection, threads: Sequence[Thread], wanted: str) -> set[str]:
    """A stored message holds its text as UTF-8, so most threads need not be unpacked."""
    owners, ids = {t.owner for t in threads}, [t.thread_id for t in threads]
    found = set()
    for table, packed in (blobs, blobs.c.data), (turn_rows, turn_rows.c.messages):
        query = select(table.c.thread_id, packed)
        query = query.where(table.c.owner.in_(owners), table.c.thread_id.in_(ids))
        for thread_id, data in connection.execute(query):
            if thread_id not in found:
                raw = decompress(data) if table is blobs else data
                if wanted in raw.decode(errors="replace").casefold():
                    found.add(thread_id)
    return found
