"""Makes the user's message from what a client sent: text, content parts, file ids and URLs."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastapi import Request
from langchain_core.messages import HumanMessage
from sqlalchemy import Connection

from tailrace.agents.agent import Agent
from tailrace.agents.builtin.attachments import inline, reference_to
from tailrace.db.tables import files
from tailrace.errors import InvalidRequest, TooLarge
from tailrace.http.caller import Caller
from tailrace.http.content_parts import Enclosed, Linked, Part, Uploaded, parse_parts, parse_url
from tailrace.http.headers import keys_in
from tailrace.http.protocol import Server
from tailrace.http.request_files import RequestFiles
from tailrace.http.uploads import new_file
from tailrace.jsontext import Json
from tailrace.models.media import Intake, Room
from tailrace.records import File, ThreadKey
from tailrace.tools.download import download

MAX_ATTACHMENTS = 20
_FilePart = Uploaded | Linked | Enclosed


class _Attachment(NamedTuple):
    file: File
    data: bytes | None  # None if it is stored already


async def user_message(
    server: Server,
    request: Request,
    agent: Agent,
    content: object,
    *,
    thread_id: str | None,
    model: str | None = None,
    file_ids: Sequence[str] = (),
    urls: Sequence[str] = (),
    message_id: str | None = None,
    where: str = "content",
) -> HumanMessage:
    """Refuses a message that is empty, or has a file that the model could not read.

    Files are referred to, and stored with the run. A user's graph, and a run with no
    `thread_id`, get them inline. `where` is the content's name in the request, for errors.
    """
    parts = [part for part in parse_parts(content, where) if not _is_blank(part)]
    parts += [*map(Uploaded, file_ids), *(parse_url(url, "attachment_urls") for url in urls)]
    if not parts:
        raise InvalidRequest(f"`{where}` is empty. Send the user's message in it.")
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return HumanMessage("\n\n".join(texts), id=message_id)
    caller = Caller.of(request)
    intake = await agent.intake(model, keys_in(request))
    thread = caller.thread(thread_id) if intake and thread_id is not None else None
    wanted = [part for part in parts if not isinstance(part, str)]
    if len(wanted) > MAX_ATTACHMENTS:
        raise InvalidRequest(f"A message may have {MAX_ATTACHMENTS} files, not {len(wanted)}.")
    brought = RequestFiles.of(request)
    brought.expect(len(wanted))
    attachments = await _gather(server, caller.owner, thread, wanted, intake)
    brought.weigh(sum(file.size for file, _ in attachments), server.settings.max_body_bytes)
    if thread:
        brought.unstored += [(file, data) for file, data in attachments if data]
        blocks = [reference_to(file) for file, _ in attachments]
    else:
        brought.unstored += [(file, b"") for file, _ in attachments]  # only to be counted
        blocks = await server.database.read(_as_inline, attachments)
    in_order = iter(blocks)
    whole: list[Any] = [
        {"type": "text", "text": part} if isinstance(part, str) else next(in_order)
        for part in parts
    ]
    return HumanMessage(whole, id=message_id)


async def _gather(
    server: Server,
    owner: str,
    thread: ThreadKey | None,
    wanted: list[_FilePart],
    intake: Intake | None,
) -> list[_Attachment]:
    """One by one, so that no more is fetched after the first that is refused."""
    room, most = Room(intake) if intake else None, server.settings.max_body_bytes
    attachments: list[_Attachment] = []
    for part in wanted:
        attachments.append(await _obtain(server, owner, thread, part))
        file = attachments[-1].file
        if room and (obstacle := room.take(file.media_type, file.size)):
            raise InvalidRequest(
                f"The file {file.name!r} cannot be attached: {obstacle}. Use another model, or "
                "another file. Text must be UTF-8.",
                code="unsupported_attachment",
            )
        if sum(each.file.size for each in attachments) > most:
            raise TooLarge(f"A message's files may have {most:,} bytes in all.")
    return attachments


async def _obtain(
    server: Server, owner: str, thread: ThreadKey | None, part: _FilePart
) -> _Attachment:
    settings = server.settings
    if isinstance(part, Uploaded):
        return _Attachment(await server.database.read(files.get, owner, part.file_id), None)
    if isinstance(part, Linked):
        name, data = await download(
            part.url,
            max_bytes=settings.max_file_bytes,
            seconds=settings.fetch_seconds,
            allowed=settings.fetch_networks,
        )
    else:
        name, data = "", await asyncio.to_thread(part.decode, part.payload)
    file = await asyncio.to_thread(new_file, settings, owner, part.name or name, data, thread)
    return _Attachment(file, data)


def _as_inline(connection: Connection, attachments: list[_Attachment]) -> list[Json]:
    return [inline(file, data or files.content(connection, file)) for file, data in attachments]


def _is_blank(part: Part) -> bool:
    return isinstance(part, str) and (not part or part.isspace())
