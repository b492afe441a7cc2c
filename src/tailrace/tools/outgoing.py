"""HTTP connections to the services that tools call."""

import aiohttp

from tailrace.proxies import certificates


class Outgoing:
    """The tools' HTTP client. It keeps no cookie, since one pool serves every caller."""

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, *, idempotent: bool) -> aiohttp.ClientSession:
        """A request with a side effect gets a new connection: if an idle one turned out to be
        closed, nobody could tell whether the request had arrived."""
        if idempotent not in self._sessions:
            self._sessions[idempotent] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, ssl=certificates(), force_close=not idempotent
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                middlewares=() if idempotent else (_never_again,),
            )
        return self._sessions[idempotent]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


async def _never_again(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After these errors aiohttp would send a GET, PUT or DELETE a second time."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


async def read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytearray:
    """The body, or a little more than `limit` bytes of it."""
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > limit:
            break
    return data
