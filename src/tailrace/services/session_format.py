"""ChatAgents' form of a conversation, in its API and in its files."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from pydantic import BaseModel, WithJsonSchema
from sqlalchemy import Connection

from tailrace.db.tables import threads, turns
from tailrace.jsontext import Json, dumps, plain
from tailrace.models.history import CUT_SHORT, is_cut_short
from tailrace.records import Thread, ThreadKey, Turn
from tailrace.threads.messages import gap_after

STREAM_AGENT = "stream_agent"  # the protocol whose threads are sessions with a file
Entries = dict[Hashable, list[Json]]  # a session's messages, by their stored turn
# OpenAPI's `date-time` has a zone.
LocalTime = Annotated[datetime, WithJsonSchema({"type": "string", "format": "date-time-local"})]


class SessionMessage(BaseModel):
    role: Literal["user", "assistant"]
    content: str
    timestamp: LocalTime | None = None
    tool_calls: list[Json] | None = None
    cut_short: bool = False


class Session(BaseModel):
    session_id: str
    title: str | None = None
    created_at: LocalTime
    updated_at: LocalTime
    messages: list[SessionMessage]


def tool_event(kind: str, name: str, index: int, content: object) -> Json:
    category = next((word for word in ("extract", "crawl") if word in name.lower()), "search")
    if isinstance(content, dict):
        content = {k: v if isinstance(v, str) else dumps(v).decode() for k, v in content.items()}
    return {
        "type": kind,
        "tool_name": name,
        "tool_type": category,
        "operation_index": index,
        "content": content,
    }


def heading(thread: Thread) -> Json:
    return {
        "session_id": thread.thread_id,
        "title": thread.title or thread.thread_id,
        "created_at": _local_time(thread.created_at),
        "updated_at": _local_time(thread.updated_at),
    }


def load(connection: Connection, key: ThreadKey) -> tuple[Thread, Json]:
    thread = threads.get(connection, key)
    return thread, as_session(thread, entries(connection, key, {}))


def as_session(thread: Thread, by_turn: Entries) -> Json:
    return heading(thread) | {"messages": [entry for each in by_turn.values() for entry in each]}


def entries(connection: Connection, key: ThreadKey, known: Entries) -> Entries:
    """A session's messages, by turn. One that is `known` from an earlier call is not reread."""
    shown = turns.shown(connection, key)
    new = [row for row in shown if row not in known]
    made = {
        row: [entry for exchange in turn.exchanges() for entry in _entries(exchange)]
        for row, turn in zip(new, turns.load(connection, key, new), strict=True)
    }
    return {row: made[row] if row in made else known[row] for row in shown}


def as_conversation(session: Session, owner: str) -> tuple[Thread, list[Turn]]:
    created, updated = session.created_at.timestamp(), session.updated_at.timestamp()
    thread = Thread(
        owner=owner,
        thread_id=session.session_id,
        title=session.title,
        created_at=created,
        updated_at=updated,
    )
    transcript: list[Turn] = []
    for entry in session.messages:
        at = entry.timestamp.timestamp() if entry.timestamp else created
        if entry.role == "user" or not transcript or transcript[-1].ended_at is not None:
            transcript.append(Turn(len(transcript) + 1, [], None, at, None))
        if entry.role == "user":
            transcript[-1].messages.append(HumanMessage(entry.content))
        else:
            notes = {CUT_SHORT: entry.cut_short, "session_tool_calls": entry.tool_calls}
            kept = {name: note for name, note in notes.items() if note}
            transcript[-1].messages.append(AIMessage(entry.content, response_metadata=kept))
            transcript[-1].ended_at = at
    return thread, transcript


def _entries(turn: Turn) -> Iterator[Json]:
    reply, answers = "", []
    for message in turn.messages:
        if message.type == "human":
            asked_at = _local_time(turn.started_at)
            yield {"role": "user", "content": str(message.text), "timestamp": asked_at}
        elif message.type == "ai" and (text := message.text):
            reply += gap_after(reply) + text
            answers.append(message)
    if answers:
        answered_at = _local_time(turn.ended_at or turn.started_at)
        entry: Json = {"role": "assistant", "content": reply, "timestamp": answered_at}
        imported = answers[-1].response_metadata.get("session_tool_calls")
        if calls := imported or [*_tool_calls(turn.messages)]:
            entry["tool_calls"] = calls
        yield entry | {"cut_short": True} if is_cut_short(answers[-1]) else entry


def _tool_calls(messages: Sequence[BaseMessage]) -> Iterator[Json]:
    started: dict[str | None, tuple[str, int]] = {}
    count = 0
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in started:
            yield tool_event("end", *started[message.tool_call_id], plain(message.content))
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            started[call["id"]] = call["name"], count
            yield tool_event("start", call["name"], count, plain(call["args"]))
            count += 1


def _local_time(at: float) -> str:
    """A time with no zone, as ChatAgents writes it: its UI cannot parse a `Z`."""
    return datetime.fromtimestamp(at).isoformat(timespec="microseconds")
