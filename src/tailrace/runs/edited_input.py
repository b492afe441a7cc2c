"""Carries a graph's edit of the user's message to the run's stored input and the thread's title."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.types import Command
from sqlalchemy import Connection

from tailrace.db.checkpoints.values import encode
from tailrace.db.tables import runs, threads, usage
from tailrace.jsontext import squashed
from tailrace.records import Run
from tailrace.runs.prepare import ThreadCursor
from tailrace.runs.request import messages_in
from tailrace.threads.edits import Edit

Edits = Mapping[str | None, Edit]  # by the message's id


@dataclass(frozen=True)
class EditedInput:
    edits: Edits
    packed: bytes

    @staticmethod
    async def of(cursor: ThreadCursor, edits: Edits) -> "EditedInput | None":
        if not edits or cursor.packer is None:
            return None
        input = _with_edits(await cursor.stored_input(), edits)
        return EditedInput(edits, encode(cursor.packer.pack(input)))

    def store(self, connection: Connection, run: Run) -> None:
        for attempt in usage.attempts(connection, run.thread, run.turn):
            if attempt.origin == run.origin:
                runs.change(connection, attempt.id, input=self.packed)
        title = threads.get(connection, run.thread).title or ""
        quoted = squashed(title.removesuffix("...").removesuffix("…"))
        for before, after in self.edits.values():
            if squashed(before).startswith(quoted) and not squashed(after.text).startswith(quoted):
                threads.touch(connection, run.thread, title=threads.title_for(str(after.text)))
                break


def _with_edits(input: Any, edits: Edits) -> Any:
    if isinstance(input, Command):
        return replace(input, update=_with_edits(input.update, edits))
    edited = {id(m): edits[m.id].after for m in messages_in(input) if m.id in edits}
    if not edited:
        return input
    return input | {"messages": [edited.get(id(item), item) for item in input["messages"]]}
