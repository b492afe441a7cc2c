"""What a user has set up for a model's connections still applies on the lane."""

import asyncio
import socket
import ssl

import openai
import pytest
import trustme
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer as LocalServer
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from tailrace.events import TextDelta
from tailrace.models import lane
from tailrace.models.lane import pool
from tailrace.proxies import proxy_for
from tailrace.testing import Call, Fault, Reply, script
from tests.support.models import MODELS, WantsEveryToken, call_in_a_run, chat_openai, httpx
from tests.support.server import new_id

QUESTION = script(Reply("One two three."))
ANSWER = "One two three."
both_ways = pytest.mark.parametrize("sync", [False, True], ids=["ainvoke", "invoke"])
each_sdk = pytest.mark.parametrize("name", ["anthropic", "openai_chat", "groq"])
needs_chunk_timeouts = pytest.mark.skipif(
    "stream_chunk_timeout" not in ChatOpenAI.model_fields, reason="this LangChain has no such limit"
)


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    proxy_for.cache_clear()
    yield
    proxy_for.cache_clear()


class Gateway(LocalServer):
    """Notes each request, and passes it on to the simulator. It also works as a proxy."""

    def __init__(self, sim):
        self.sim, self.requests = sim, []
        app = web.Application(client_max_size=2**22)
        app.router.add_post("/moved/{path:.*}", self._redirect)
        app.router.add_post("/{path:.*}", self._pass_on)
        super().__init__(app, host="localhost")

    @property
    def url(self):
        return str(self.make_url("")).rstrip("/")

    async def _redirect(self, request):
        await request.read()
        raise web.HTTPTemporaryRedirect(f"/{request.match_info['path']}")

    async def _pass_on(self, request):
        self.requests.append(request)
        url, body = self.sim.url + request.path, await request.read()
        async with (
            ClientSession() as session,
            session.post(url, data=body, headers=request.headers) as reply,
        ):
            response = web.Response(body=await reply.read(), content_type=reply.content_type)
        response.set_cookie("session", "someone's")
        return response


@pytest.fixture
async def gateway(sim):
    async with Gateway(sim) as server:
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def assert_answered_on_the_lane(called, *, pooled):
    assert called.result.text == called.text(TextDelta) == ANSWER
    assert (called.lanes, called.pooled) == (["taken"], pooled)


@each_sdk
@both_ways
async def test_a_default_client_uses_the_pool_with_the_models_headers(gateway, name, sync):
    for _ in range(2):
        model = MODELS[name](gateway.url, default_headers={"X-Team": "blue"})
        assert_answered_on_the_lane(await call_in_a_run(model, QUESTION, sync=sync), pooled=True)

    first, second = gateway.requests
    assert second.headers["X-Team"] == "blue"
    assert "Cookie" not in second.headers
    assert first.protocol is second.protocol  # two models, and one connection


async def test_a_large_request_arrives_whole(sim):
    model = chat_openai(sim.url, extra_body={"user": (large := new_id() * 60_000)})

    assert_answered_on_the_lane(await call_in_a_run(model, QUESTION), pooled=True)
    assert sim.seen(large[:36])[0].body["user"] == large


@both_ways
async def test_a_redirect_is_left_to_the_client(gateway, sync):
    called = await call_in_a_run(chat_openai(f"{gateway.url}/moved"), QUESTION, sync=sync)

    assert_answered_on_the_lane(called, pooled=False)
    assert len(gateway.requests) == 1


@both_ways
async def test_a_users_own_client_keeps_its_hooks_and_auth(gateway, sync):
    bodies = []

    def read(response):
        bodies.append(response.status_code)

    async def read_async(response):
        read(response)

    auth = httpx.BasicAuth("me", "secret")
    with httpx.Client(event_hooks={"response": [read]}, auth=auth) as client:
        async with httpx.AsyncClient(event_hooks={"response": [read_async]}, auth=auth) as other:
            model = chat_openai(gateway.url, http_client=client, http_async_client=other)
            called = await call_in_a_run(model, QUESTION, sync=sync)

    assert_answered_on_the_lane(called, pooled=False)
    assert bodies == [200]
    assert gateway.requests[0].headers["Authorization"] == "Basic bWU6c2VjcmV0"


async def test_a_hook_that_reads_the_body_gets_it_as_it_was_sent(sim):
    bodies = []

    async def read(response):
        bodies.append(await response.aread())

    async with httpx.AsyncClient(event_hooks={"response": [read]}) as client:
        called = await call_in_a_run(chat_openai(sim.url, http_async_client=client), QUESTION)

    assert called.result.text == called.text(TextDelta) == ANSWER
    assert b'" two"' in bodies[0]


async def test_a_hook_on_a_default_client_applies(sim, monkeypatch):
    model, urls = chat_openai(sim.url), []

    async def note(request):
        urls.append(request.url.path)

    monkeypatch.setitem(model.root_async_client._client.event_hooks, "request", [note])

    assert_answered_on_the_lane(await call_in_a_run(model, QUESTION), pooled=False)
    assert urls == ["/v1/chat/completions"]


@both_ways
@pytest.mark.parametrize(
    ("name", "field"), [("anthropic", "anthropic_proxy"), ("openai_chat", "openai_proxy")]
)
async def test_a_models_own_proxy_applies(gateway, closed_port, name, field, sync):
    model = MODELS[name](f"http://127.0.0.1:{closed_port}", **{field: gateway.url})

    called = await call_in_a_run(model, QUESTION, sync=sync)
    slow = await call_in_a_run(model, QUESTION, WantsEveryToken(), sync=sync)

    assert not called.pooled
    assert type(called.result) is type(slow.result)
    if field == "openai_proxy" or "http_client" in ChatAnthropic.model_fields:
        assert_answered_on_the_lane(called, pooled=False)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_the_environments_proxy_applies(gateway, monkeypatch, closed_port, variable):
    monkeypatch.setenv(variable, f"me:secret@localhost:{gateway.port}")

    called = await call_in_a_run(chat_openai(f"http://127.0.0.1:{closed_port}"), QUESTION)

    assert_answered_on_the_lane(called, pooled=True)
    assert gateway.requests[0].headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"


@pytest.fixture
async def private_gateway(sim, tmp_path):
    """A gateway whose certificate is from an authority that nobody knows."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    await (server := Gateway(sim)).start_server(ssl=tls)
    server.authority = str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(server.authority)
    async with server:
        yield server


@both_ways
async def test_only_known_authorities_are_trusted(private_gateway, monkeypatch, sync):
    def ask():
        return call_in_a_run(chat_openai(private_gateway.url, max_retries=0), QUESTION, sync=sync)

    refused = await ask()
    monkeypatch.setenv("SSL_CERT_FILE", private_gateway.authority)

    assert isinstance(refused.result, openai.APIConnectionError)
    assert_answered_on_the_lane(await ask(), pooled=True)


async def test_a_clients_own_certificates_apply_to_it_alone(private_gateway):
    lane.install()
    lane.current_run.set(lane.LaneHandler())
    tls = ssl.create_default_context(cafile=private_gateway.authority)

    async with httpx.AsyncClient(verify=tls) as own, httpx.AsyncClient() as default:
        called = await call_in_a_run(
            chat_openai(private_gateway.url, http_async_client=own), QUESTION
        )
        with pytest.raises(httpx.ConnectError, match="certificate"):
            await default.post(private_gateway.url)

    assert_answered_on_the_lane(called, pooled=False)


async def test_clients_that_are_made_in_a_run_share_their_certificates():
    lane.install()
    outside = httpx.AsyncHTTPTransport()
    lane.current_run.set(lane.LaneHandler())
    inside = httpx.AsyncHTTPTransport(), httpx.HTTPTransport()

    assert [each._pool._ssl_context for each in inside] == [pool.tls_context(httpx)] * 2
    assert outside._pool._ssl_context is not pool.tls_context(httpx)


def causes(error):
    return [type(error), *causes(error.__cause__)] if error else []


@each_sdk
@both_ways
@pytest.mark.parametrize("fault", ["unreachable", "cut", "silence", "status"])
async def test_a_failure_raises_what_it_would_off_the_lane(sim, closed_port, name, sync, fault):
    url = f"http://127.0.0.1:{closed_port}" if fault == "unreachable" else sim.url
    model = MODELS[name](url, max_retries=0, timeout=0.2 if fault == "silence" else 60)
    failure = Fault(status=400) if fault == "status" else Fault(kind="cut", after=2)
    if fault == "silence":
        failure = Fault(kind="silence", after=2)
    question = script(Reply(tokens=5, fault=failure))

    slow = await call_in_a_run(model, question, WantsEveryToken(), sync=sync)
    fast = await call_in_a_run(model, question, sync=sync)

    def known(error):
        return [cls for cls in causes(error) if cls.__module__ in ("httpx", "httpx2")]

    assert fast.pooled
    assert isinstance(fast.result, Exception)
    assert (type(fast.result), known(fast.result)) == (type(slow.result), known(slow.result))


@each_sdk
@both_ways
async def test_the_sdk_retries_as_often_as_asked(sim, name, sync):
    busy = Fault(status=429, retry_after=0.01, times=3)
    question = script(Reply(ANSWER, fault=busy), text=(marker := new_id()))

    called = await call_in_a_run(MODELS[name](sim.url, max_retries=3), question, sync=sync)

    assert_answered_on_the_lane(called, pooled=True)
    assert len(sim.seen(marker)) == 4


@pytest.mark.parametrize("name", MODELS)
@both_ways
async def test_a_paced_reply_is_heard_in_order(sim, name, sync):
    """Each chunk then reaches the filter as it arrives, and not out of a buffer."""
    calls = [Call("look", query="one two"), Call("look", query="three four")]
    question = script(Reply(ANSWER, reasoning="Let me see.", calls=calls, pace=0.002))
    model = MODELS[name](sim.url).bind_tools(
        [{"name": "look", "description": "", "parameters": {}}]
    )

    def heard(called):
        return [(type(event), event.text) for event in called.events if hasattr(event, "text")]

    slow = await call_in_a_run(model, question, WantsEveryToken(), sync=sync)
    fast = await call_in_a_run(model, question, sync=sync)

    assert heard(fast) == heard(slow)
    assert [call["args"] for call in fast.result.tool_calls] == [call.arguments for call in calls]


@needs_chunk_timeouts
@pytest.mark.parametrize("name", ["anthropic", "openai_chat", "openai_responses"])
async def test_an_answer_may_outlast_the_limit_between_chunks(sim, name):
    model, reply = MODELS[name](sim.url, stream_chunk_timeout=1), Reply(tokens=75, pace=0.02)

    called = await call_in_a_run(model, script(reply))

    assert called.result.text == called.text(TextDelta) == reply.answer
    assert called.lanes == ["taken"]


@needs_chunk_timeouts
async def test_a_silence_still_reaches_the_limit_between_chunks(sim):
    question = script(Reply(tokens=5, fault=Fault(kind="silence", after=2)), text=(id := new_id()))

    called = await call_in_a_run(chat_openai(sim.url, stream_chunk_timeout=0.3), question)

    assert isinstance(called.result, TimeoutError)
    await asyncio.to_thread(sim.wait_for, lambda: sim.seen(id)[0].disconnected)
