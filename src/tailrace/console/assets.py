"""The console's scripts, styles and icon."""

import asyncio
from functools import cache
from hashlib import sha256
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from tailrace.console.pages import HEADERS
from tailrace.errors import NotFound

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def add_route(router: APIRouter) -> None:
    @router.get("/console/static/{name}")
    async def asset(request: Request, name: str) -> Response:
        content = (await asyncio.to_thread(_contents)).get(name)
        if content is None:
            raise NotFound(f"The console has no file called {name!r}.")
        tag = f'"{sha256(content).hexdigest()[:16]}"'
        headers = HEADERS | {"ETag": tag, "Cache-Control": "no-cache"}
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(content, 200, headers, _MEDIA_TYPES.get(name.rpartition(".")[2]))


@cache
def _contents() -> dict[str, bytes]:
    folder = files("tailrace.console") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir()}
