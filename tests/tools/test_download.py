import asyncio
import gzip
from ipaddress import ip_address, ip_network

import pytest
from aiohttp import web

from tailrace.errors import InvalidRequest
from tailrace.tools.download import download, is_public

ALLOWED = [ip_network("127.0.0.1/32")]


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_public_addresses(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1"),
        *("169.254.0.1", "192.0.0.100", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff02::1", "2001::1", "::7f00:1"),
        *("::ffff:127.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


class Site:
    """A server on 127.0.0.1 that records what it is asked for."""

    def __init__(self):
        self.paths = []
        self.done = asyncio.Event()

    async def answer(self, request):
        self.paths.append(request.path)
        match request.path:
            case "/moved":
                raise web.HTTPFound(request.query.get("to", "/moved"))
            case "/packed":
                packed = gzip.compress(bytes(100_000))
                return web.Response(body=packed, headers={"Content-Encoding": "gzip"})
            case "/slow":
                await self.done.wait()
            case "/gone":
                raise web.HTTPNotFound
        return web.Response(text="Hello")


@pytest.fixture
async def site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    site.port = runner.addresses[0][1]
    site.url = f"http://127.0.0.1:{site.port}"
    yield site
    site.done.set()
    await runner.cleanup()


async def fetch(url, allowed=ALLOWED, seconds=20):
    return await download(url, max_bytes=1000, seconds=seconds, allowed=allowed)


async def test_a_file_is_fetched_through_a_redirect(site):
    assert await fetch(f"{site.url}/a%20b.txt?x=1") == ("a b.txt", b"Hello")
    assert (await fetch(f"{site.url}/moved?to=/b"))[1] == b"Hello"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_never_connected_to(site, host):
    with pytest.raises(InvalidRequest, match="not public"):
        await fetch(f"http://{host}:{site.port}/a", allowed=[])
    assert site.paths == []


async def test_a_redirect_is_checked_again(site):
    # The same server, by an address that is not on the allowed list.
    with pytest.raises(InvalidRequest, match="not public"):
        await fetch(f"{site.url}/moved?to=http://[::ffff:127.0.0.1]:{site.port}/inner")
    assert site.paths == ["/moved"]


@pytest.mark.parametrize(
    ("path", "said"),
    [("/packed", "1,000 bytes"), ("/moved", "redirects"), ("/gone?key=hush", "/gone cannot.*404")],
)
async def test_a_fetch_is_bounded_and_its_failure_explained(site, path, said):
    with pytest.raises(InvalidRequest, match=said):
        await fetch(site.url + path)


async def test_a_slow_fetch_is_given_up(site):
    with pytest.raises(InvalidRequest, match="took over"):
        await fetch(f"{site.url}/slow", seconds=0.1)


@pytest.mark.parametrize("url", ["", "file:notes.txt", "http://", "http://[", "/a"])
async def test_only_http_is_fetched(url):
    with pytest.raises(InvalidRequest, match="not an http"):
        await fetch(url)
