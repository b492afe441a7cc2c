import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tailrace.errors import ToolError
from tailrace.tools.tavily import Tavily


async def search(*outcomes):
    """Search a server that gives these outcomes in turn. Return the result and what is left."""
    left = list(outcomes)

    async def answer(request):
        status, wait = left.pop(0)
        if status is None:
            request.transport.close()
        return web.json_response({"ok": 1}, status=status or 200, headers={"Retry-After": wait})

    async with RawTestServer(answer) as server:
        tavily = Tavily(str(server.make_url("")))
        try:
            return await tavily.call("search", {}, "key"), len(left)
        finally:
            await tavily.close()


async def test_a_lost_connection_and_a_rate_limit_are_retried():
    assert await search((None, ""), (429, "0"), (200, "")) == ({"ok": 1}, 0)


@pytest.mark.parametrize("outcomes", [[(429, "0")] * 3, [(429, "60")], [(432, "0")]])
async def test_a_refusal_that_lasts_is_reported(outcomes):
    with pytest.raises(ToolError, match=f"answered {outcomes[0][0]}"):
        await search(*outcomes, (200, ""))
