"""A stored message holds references to its files. The model is given their contents."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage
from sqlalchemy import Connection

from tailrace.agents.builtin.run_context import RunContext
from tailrace.db.tables import files
from tailrace.jsontext import Json
from tailrace.models.media import IMAGES, PDF, TEXTS, Intake, Room
from tailrace.records import File

REFERENCE = "attachment"
_SLICE_BYTES = 3 * 2**18
# What the blocks that hold a file themselves are called, and a type that stands for each.
_INLINE = {"image": IMAGES[0], "image_url": IMAGES[0], "file": PDF, "document": PDF}


def reference_to(file: File) -> Json:
    return {
        "type": REFERENCE,
        "file_id": file.id,
        "filename": file.name,
        "mime_type": file.media_type,
    }


def inline(file: File, data: bytes) -> Json:
    """The file as one of LangChain's standard content blocks."""
    if file.media_type in TEXTS:
        return _text(f'<file name="{escape(file.name)}">\n{data.decode("utf-8-sig")}\n</file>')
    family = file.media_type.partition("/")[0]
    block = {"base64": _base64(data), "mime_type": file.media_type}
    if family in ("image", "audio", "video"):
        return {"type": family} | block
    return {"type": "file", "filename": file.name} | block


def has_earlier_files(messages: Sequence[AnyMessage]) -> bool:
    return any(any(_files_in(message)) for message in _questions(messages)[:-1])


async def with_file_contents(
    messages: list[AnyMessage], context: RunContext, *, earlier_files: bool = True
) -> list[AnyMessage]:
    """A file that this model cannot have becomes a note, so that the conversation goes on."""
    if not any(any(_files_in(message)) for message in _questions(messages)):
        return messages
    intake = Intake.of(context.model_id, context.provider, context.model, context.context_window)
    owner = context.scope.thread.owner
    return await context.database.read(_resolved, owner, messages, intake, earlier_files)


def _resolved(
    connection: Connection,
    owner: str,
    messages: list[AnyMessage],
    intake: Intake,
    earlier_files: bool,
) -> list[AnyMessage]:
    questions = _questions(messages)
    shown = questions if earlier_files else questions[-1:]
    blocks = [block for message in shown for block in _files_in(message)]
    ids = [str(block.get("file_id")) for block in blocks if block["type"] == REFERENCE]
    stored = files.find_all(connection, owner, {*ids})
    # When room is short, the newest files have it.
    room, distinct = Room(intake), {stored[i].digest: stored[i] for i in ids[::-1] if i in stored}
    obstacles = {digest: room.take(f.media_type, f.size) for digest, f in distinct.items()}
    given: dict[str, File] = {}
    wanted = {id(block) for block in blocks}

    def resolve(block: Json) -> Json:
        if id(block) not in wanted:
            return _left_out(block, "the provider refused the conversation with its files")
        if block["type"] != REFERENCE:
            obstacle = room.take(_INLINE[block["type"]], 0)
            return _left_out(block, obstacle) if obstacle else block
        if (file := stored.get(str(block.get("file_id")))) is None:
            return _left_out(block, "it has been deleted")
        if obstacle := obstacles[file.digest]:
            return _left_out(block, obstacle)
        if first := given.get(file.digest):
            return _text(f"[Attached: {file.name!r}, which is the same as {first.name!r} above.]")
        given[file.digest] = file
        return inline(file, files.content(connection, file))

    def rewritten(message: AnyMessage) -> AnyMessage:
        parts: Sequence[Any] = message.content
        content = [resolve(part) if _is_file(part) else part for part in parts]
        return message.model_copy(update={"content": content})

    return [rewritten(m) if m.type == "human" and any(_files_in(m)) else m for m in messages]


def _base64(data: bytes) -> str:
    """Encode in slices, between which other threads get the interpreter."""
    whole, starts = memoryview(data), range(0, len(data), _SLICE_BYTES)
    return "".join([b64encode(whole[start : start + _SLICE_BYTES]).decode() for start in starts])


def _questions(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return [message for message in messages if message.type == "human"]


def _files_in(message: BaseMessage) -> Iterator[Json]:
    parts = message.content if isinstance(message.content, list) else ()
    return (part for part in parts if isinstance(part, dict) and _is_file(part))


def _is_file(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in (REFERENCE, *_INLINE)


def _left_out(block: Json, reason: str) -> Json:
    name = block.get("filename") or block["type"].removesuffix("_url")
    return _text(f"[The user attached {name!r}, but you cannot see it: {reason}.]")


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
