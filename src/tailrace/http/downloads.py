"""Hands a stored file back to a client."""

from urllib.parse import quote

from fastapi import Response

from tailrace.records import File


def file_response(file: File, data: bytes) -> Response:
    """Send a file as a download: a user's file must never run as one of this server's pages."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-cache",
    }
    return Response(data, media_type=file.media_type, headers=headers)
