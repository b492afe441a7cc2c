"""Takes in a file from a client, and hands one back."""

import asyncio
import secrets
from hashlib import sha256
from urllib.parse import quote

from fastapi import Response

from tailrace.config import Settings
from tailrace.db.tables import files
from tailrace.errors import InvalidRequest, TooLarge
from tailrace.http.protocol import Server
from tailrace.jsontext import dumps
from tailrace.models.media import media_type_of
from tailrace.records import File, ThreadKey

LONGEST_FILE_NAME = 255


async def store_upload(server: Server, owner: str, name: str, data: bytes) -> File:
    file = await asyncio.to_thread(new_file, server.settings, owner, name, data)
    await server.database.write(files.add, file, data, server.settings.max_owner_file_bytes)
    return file


async def file_response(server: Server, owner: str, file_id: str) -> Response:
    """Always a download: a user's file must never run as one of this server's pages."""
    file = await server.database.read(files.get, owner, file_id)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-cache",
    }
    data = await server.database.read(files.content, file)
    return Response(data, media_type=file.media_type, headers=headers)


def new_file(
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
