"""Takes files in, attaches them to messages, and hands them back."""

import asyncio
import secrets
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection

from tailrace.access.principal import Principal
from tailrace.agents.builtin.attachments import inline, reference_to
from tailrace.config import Settings
from tailrace.db.tables import files
from tailrace.errors import InvalidRequest, TooLarge
from tailrace.jsontext import Json, dumps
from tailrace.models.media import Intake, Room, media_type_of
from tailrace.records import File, ThreadKey
from tailrace.services.attachments import MAX_ATTACHMENTS, FilePart, Linked, RequestFiles, Uploaded
from tailrace.services.service import Service, thread_key
from tailrace.tools.download import download

LONGEST_FILE_NAME = 255


class _Attachment(NamedTuple):
    file: File
    data: bytes | None  # None if it is stored already


class FileService(Service):
    async def upload(self, principal: Principal, name: str, data: bytes) -> File:
        await self._authorize(principal, "files", "create")
        file = await asyncio.to_thread(_new_file, self._settings, principal.owner, name, data)
        await self._database.write(files.add, file, data, self._settings.max_owner_file_bytes)
        return file

    async def uploads(self, principal: Principal, *, limit: int, offset: int) -> list[File]:
        await self._authorize(principal, "files", "search")
        return await self._database.read(files.uploads, principal.owner, limit=limit, offset=offset)

    async def get(self, principal: Principal, file_id: str) -> File:
        await self._authorize(principal, "files", "read", file_id=file_id)
        return await self._database.read(files.get, principal.owner, file_id)

    async def content(self, principal: Principal, file_id: str) -> tuple[File, bytes]:
        file = await self.get(principal, file_id)
        return file, await self._database.read(files.content, file)

    async def delete(self, principal: Principal, file_id: str) -> None:
        await self._authorize(principal, "files", "delete", file_id=file_id)
        await self._database.write(files.delete, principal.owner, file_id)
        await self._database.erase_deleted()

    async def attach(
        self,
        principal: Principal,
        wanted: list[FilePart],
        *,
        intake: Intake | None,
        thread_id: str | None,
        brought: RequestFiles,
    ) -> list[Json]:
        """Make a content block of each of a message's files, and add the new ones to `brought`.

        A block refers to its file. It holds the file itself if there is no thread to store it
        with, or no `intake`, as for a user's graph.
        """
        await self._authorize(principal, "files", "attach", thread_id=thread_id)
        if len(wanted) > MAX_ATTACHMENTS:
            raise InvalidRequest(f"A message may have {MAX_ATTACHMENTS} files, not {len(wanted)}.")
        thread = None
        if intake and thread_id is not None:
            thread = thread_key(principal, thread_id)
        brought.expect(len(wanted))
        attachments = await self._gather(principal.owner, thread, wanted, intake)
        brought.weigh(sum(file.size for file, _ in attachments), self._settings.max_body_bytes)
        if thread:
            brought.unstored += [(file, data) for file, data in attachments if data]
            return [reference_to(file) for file, _ in attachments]
        brought.unstored += [(file, b"") for file, _ in attachments]  # only to be counted
        return await self._database.read(_as_inline, attachments)

    async def _gather(
        self,
        owner: str,
        thread: ThreadKey | None,
        wanted: list[FilePart],
        intake: Intake | None,
    ) -> list[_Attachment]:
        """Obtain the files one by one, so that none is fetched after one that is refused."""
        room, most = Room(intake) if intake else None, self._settings.max_body_bytes
        attachments: list[_Attachment] = []
        for part in wanted:
            attachments.append(await self._obtain(owner, thread, part))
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

    async def _obtain(self, owner: str, thread: ThreadKey | None, part: FilePart) -> _Attachment:
        settings = self._settings
        if isinstance(part, Uploaded):
            return _Attachment(await self._database.read(files.get, owner, part.file_id), None)
        if isinstance(part, Linked):
            name, data = await download(
                part.url,
                max_bytes=settings.max_file_bytes,
                seconds=settings.fetch_seconds,
                allowed=settings.fetch_networks,
            )
        else:
            name, data = "", await asyncio.to_thread(part.decode, part.payload)
        file = await asyncio.to_thread(_new_file, settings, owner, part.name or name, data, thread)
        return _Attachment(file, data)


def _as_inline(connection: Connection, attachments: list[_Attachment]) -> list[Json]:
    return [inline(file, data or files.content(connection, file)) for file, data in attachments]


def _new_file(
    settings: Settings, owner: str, name: str, data: bytes, thread: ThreadKey | None = None
) -> File:
    """The record of some bytes from a client. It reads them all, so call it in a thread."""
    name = "".join(filter(str.isprintable, name.replace("\\", "/").rpartition("/")[2]))
    name = name.strip()[-LONGEST_FILE_NAME:] or "file"
    if not data:
        raise InvalidRequest(f"The file {name!r} is empty.")
    if len(data) > settings.max_file_bytes:
        raise TooLarge(
            f"The file {name!r} is over the limit of {settings.max_file_bytes:,} bytes "
            "(TAILRACE_MAX_FILE_BYTES)."
        )
    digest = sha256(data).hexdigest()
    # A message that is sent again must come out the same, to be known as a retry.
    unique = sha256(dumps([thread, name, digest])).hexdigest() if thread else secrets.token_hex(16)
    return File(
        owner=owner,
        id=f"file_{unique[:32]}",
        digest=digest,
        name=name,
        media_type=media_type_of(data, name),
        size=len(data),
        thread_id=thread.thread_id if thread else None,
    )
