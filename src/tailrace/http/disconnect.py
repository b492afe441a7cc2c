"""For a reply that is sent whole, and so would not notice that its client or token has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from fastapi import Request, Response

from tailrace.errors import Unauthorized
from tailrace.http.auth import on_token_lapse

CLIENT_LEFT = 499


async def unless_client_leaves(request: Request, reply: Coroutine[Any, Any, Response]) -> Response:
    """Await `reply`, and cancel it if the client leaves or its token lapses first."""
    replying = asyncio.create_task(reply)
    # The body has been read, so the next message can only be the disconnect.
    left = asyncio.ensure_future(request.receive())
    lapsed: asyncio.Future[Unauthorized] = asyncio.Future()
    ends: list[asyncio.Future[Any]] = [replying, left, lapsed]
    try:
        with on_token_lapse(request.scope, lapsed.set_result):
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if lapsed.done():
            raise lapsed.result()
        return replying.result() if replying.done() else Response(status_code=CLIENT_LEFT)
    finally:
        replying.cancel()
        left.cancel()
        await asyncio.gather(replying, left, return_exceptions=True)
