"""What an SDK relies on its HTTP client for."""

import asyncio
import socket
import ssl
from contextlib import aclosing

import httpx
import httpx2
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer as LocalServer

from tailrace.models.http_client import http_client
from tailrace.proxies import proxy_for


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request, monkeypatch):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    proxy_for.cache_clear()
    yield request.param
    proxy_for.cache_clear()


async def echo(request):
    seen = {"url": str(request.url), "body": await request.text(), "headers": {**request.headers}}
    response = web.json_response(seen)
    response.set_cookie("session", "someone's")
    response.enable_compression(web.ContentCoding.gzip)
    return response


async def moved(request):
    await request.read()
    raise web.HTTPTemporaryRedirect("/echo")


async def silent(request):
    await (response := web.StreamResponse()).prepare(request)
    await asyncio.Event().wait()
    return response


def provider():
    app = web.Application(client_max_size=2**22)
    app.add_routes([web.post(f"/{each.__name__}", each) for each in (echo, moved, silent)])
    return LocalServer(app, host="localhost")


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize("size", [1, 2_000_000])
async def test_it_follows_a_redirect_and_keeps_no_cookie(library, size):
    async with provider() as server, aclosing(http_client(library)) as client:
        for _ in range(2):
            response = await client.post(str(server.make_url("/moved")), content="a" * size)

    assert response.json()["body"] == "a" * size
    assert "Cookie" not in response.json()["headers"]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_it_goes_through_the_environments_proxy(library, monkeypatch, closed_port, variable):
    url = f"http://127.0.0.1:{closed_port}/echo"
    async with provider() as proxy, aclosing(http_client(library)) as client:
        monkeypatch.setenv(variable, f"me:secret@localhost:{proxy.port}")
        seen = (await client.post(url)).json()

    assert (seen["url"], seen["headers"]["Proxy-Authorization"]) == (url, "Basic bWU6c2VjcmV0")


async def test_it_trusts_only_known_authorities(library, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    await (server := provider()).start_server(ssl=tls)
    url = f"https://localhost:{server.port}/echo"

    async with server:
        async with aclosing(http_client(library)) as client:
            with pytest.raises(library.NetworkError, match="certificate"):
                await client.post(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        async with aclosing(http_client(library)) as client:
            assert (await client.post(url)).status_code == 200


async def test_failures_are_the_librarys_own(library, closed_port):
    async with provider() as server, aclosing(http_client(library)) as client:
        with pytest.raises(library.NetworkError):
            await client.post(f"http://127.0.0.1:{closed_port}/echo")
        with pytest.raises(library.TimeoutException):
            await client.post(
                str(server.make_url("/silent")), timeout=library.Timeout(9, read=0.05)
            )
