"""The lane must change nothing but cost, however the network cuts a stream."""

import asyncio
import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import aiohttp
import httpx
import pytest
from aiohttp import web
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from tailrace.events import MessageFinished, ReasoningDelta, TextDelta, ToolArgumentsDelta
from tailrace.models.lane.stream import StreamFilter
from tailrace.testing import Call, Reply, script
from tests.support.models import (
    MODELS,
    MODELS_OF_EXTRAS,
    WantsEveryToken,
    call_in_a_run,
    with_extras,
)

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOL = {"name": "look", "description": "Look.", "parameters": SCHEMA}
RECORDINGS = Path(__file__).parents[3] / "shared" / "recorded"
NO_RECORDINGS = pytest.param(None, marks=pytest.mark.skip(reason=f"{RECORDINGS} is not there"))
every_model = pytest.mark.parametrize("name", MODELS)
both_ways = pytest.mark.parametrize("sync", [False, True], ids=["ainvoke", "invoke"])


class Relay:
    """Serves one stream again and again, so that its ids and times are the same."""

    def __init__(self, sim):
        self.sim, self.stream, self.cuts, self.gzip = sim, None, [], False

    async def start(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._answer)
        self.runner = web.AppRunner(app)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"

    async def _answer(self, request):
        if self.stream is None:
            headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
            url, body = self.sim.url + request.path, await request.read()
            async with aiohttp.request("POST", url, data=body, headers=headers) as reply:
                self.stream = await reply.read()
                assert reply.ok, self.stream
        response = web.Response(body=self.stream, content_type="text/event-stream")
        if self.gzip:
            response.enable_compression(web.ContentCoding.gzip)
        return response

    async def cut(self, whole):
        """Cut the stream on the client's side, because a socket would join the pieces again."""
        data = b"".join([chunk async for chunk in whole])
        offsets = sorted({0, len(data), *(cut % len(data) for cut in self.cuts if data)})
        for start, stop in pairwise(offsets):
            yield data[start:stop]


@pytest.fixture(scope="module")
def compare(sim):
    """Calls a model with the lane off and on, checks that all is equal, and gives both calls."""
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        runner.run((relay := Relay(sim)).start())
        filtered = StreamFilter.stream
        patch.setattr(StreamFilter, "offer", lambda *_: False)  # it would get ahead of the cuts
        patch.setattr(StreamFilter, "stream", lambda it, chunks: filtered(it, relay.cut(chunks)))

        @cache
        def model(name, output_version):
            options = {"output_version": output_version} if output_version else {}
            return (MODELS | MODELS_OF_EXTRAS)[name](relay.url, **options)

        def compare(
            name,
            prompt="Hi",
            *,
            cuts=(),
            stream=None,
            line_end=b"\n",
            gzip=False,
            sync=False,
            output_version=None,
            using=lambda model: model.bind_tools([TOOL]),
        ):
            runnable = using(model(name, output_version))
            relay.stream, relay.cuts, relay.gzip = stream, [], gzip
            slow = runner.run(call_in_a_run(runnable, prompt, WantsEveryToken(), sync=sync))
            relay.stream, relay.cuts = relay.stream.replace(b"\n", line_end), cuts
            fast = runner.run(call_in_a_run(runnable, prompt, sync=sync))
            assert comparable(fast.result) == comparable(slow.result)
            assert deltas(fast.events) == deltas(slow.events)
            assert set(slow.lanes) == {"handler_wants_tokens"}
            assert fast.pooled == (name not in ("mistralai", "openrouter"))  # they make a client
            return fast, slow

        yield compare
        runner.run(relay.runner.cleanup())


def comparable(result):
    if isinstance(result, Exception):
        return type(result), str(result)
    return re.sub(r"lc_run--[\w-]+", "", repr(result.model_dump()))


def deltas(events):
    kinds = TextDelta, ReasoningDelta, ToolArgumentsDelta
    return [(type(e), getattr(e, "call_id", None), e.text) for e in events if type(e) in kinds]


WORDS = st.lists(
    st.sampled_from(["a", " é", " 🙂", "\n\n", "\r\n", ' "q"', " data: x", "\u2028", "\0"])
)
TEXTS = WORDS.map(lambda words: "Start" + "".join(words))


@every_model
@settings(max_examples=25, phases=[Phase.generate], suppress_health_check=[HealthCheck.too_slow])
@given(
    text=TEXTS,
    reasoning=st.none() | TEXTS,
    queries=st.lists(TEXTS, max_size=2),
    how=st.fixed_dictionaries(
        {
            "cuts": st.lists(st.integers(0, 2**20), max_size=200),
            "line_end": st.sampled_from([b"\n", b"\r\n"]),
            "gzip": st.booleans(),
            "sync": st.booleans(),
            "output_version": st.sampled_from([None, "v0", "v1"]),
        }
    ),
)
def test_the_message_is_equal_with_the_lane_on_and_off(
    compare, name, text, reasoning, queries, how
):
    calls = [Call("look", query=query) for query in queries]

    fast, _ = compare(name, script(Reply(text, reasoning=reasoning, calls=calls)), **how)

    assert [call["args"]["query"] for call in fast.result.tool_calls] == queries
    assert fast.text(TextDelta) == text
    assert sum(type(event) is MessageFinished for event in fast.events) == 1
    assert fast.lanes == ["taken"]


@pytest.mark.parametrize("name", with_extras(*MODELS_OF_EXTRAS))
@pytest.mark.parametrize("field", [b'"reasoning"', b'"reasoning_content"'])
@both_ways
def test_the_models_of_the_extras_take_the_lane_too(compare, sim, name, field, sync):
    reply = Reply(tokens=50, reasoning="Hm. " * 5, calls=[Call("look", query="é " * 9)] * 2)
    messages = [{"role": "user", "content": script(reply)}]
    tools = [{"type": "function", "function": TOOL}]
    body = {"model": "local", "stream": True, "messages": messages, "tools": tools}
    stream = httpx.post(f"{sim.url}/v1/chat/completions", json=body).content

    fast, slow = compare(name, stream=stream.replace(b'"reasoning_content"', field), sync=sync)

    assert (fast.result.text, fast.lanes) == (reply.answer, ["taken"])
    assert len(slow.chunks) - len(fast.chunks) >= 48


@pytest.mark.parametrize("name", ["anthropic", "openai_responses", "groq", "compatible"])
def test_reasoning_takes_the_lane(compare, name):
    fast, slow = compare(name, script(Reply("Yes.", reasoning="Hm. " * 50)))

    assert fast.text(ReasoningDelta) == "Hm. " * 50
    assert len(slow.chunks) - len(fast.chunks) >= 48


@every_model
@both_ways
def test_the_lane_takes_the_tokens_off_the_slow_path(compare, name, sync):
    fast, slow = compare(name, script(Reply(tokens=100)), sync=sync)

    assert len(slow.chunks) - len(fast.chunks) >= 98


class Weather(BaseModel):
    """The weather in a city."""

    city: str


@every_model
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_is_equal(compare, name, method):
    reply = Reply('{"city": "San José"}')
    if method == "function_calling":
        reply = Reply(calls=[Call("Weather", city="San José")])

    fast, _ = compare(
        name, script(reply), using=lambda it: it.with_structured_output(Weather, method=method)
    )

    assert fast.result == Weather(city="San José")


@every_model
def test_langchain_gets_a_calls_arguments_as_whole_json(compare, name):
    """It parses any other piece a character at a time, which holds up every stream."""
    fast, _ = compare(name, script(Reply(calls=[Call("look", query="word " * 50)])))

    pieces = [p["args"] for chunk in fast.chunks for p in chunk.tool_call_chunks if p["args"]]
    assert [json.loads(piece) for piece in pieces] == [{"query": "word " * 50}]


def sse(*frames):
    return "".join(f"event: {f['type']}\ndata: {json.dumps(f)}\n\n" for f in frames).encode()


def test_the_arguments_of_a_providers_own_tool_are_not_taken_for_a_call(compare):
    def block(index, kind, *pieces):
        content = {"type": kind, "id": f"id{index}", "name": "look", "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": content}
        for piece in pieces:
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 1, "output_tokens": 1}
    stream = sse(
        {"type": "message_start", "message": {"id": "m", "model": "m", "usage": usage}},
        *block(0, "tool_use", '{"query"', ': "mine"}'),
        *block(1, "server_tool_use", '{"query"', ': "theirs"}'),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
    )

    fast, _ = compare("anthropic", stream=stream)

    assert fast.text(ToolArgumentsDelta) == '{"query": "mine"}'


def test_a_lone_surrogate_from_the_provider_is_logged_as_a_replacement(compare):
    def frame(delta, **choice):
        return f"data: {json.dumps({'choices': [{'delta': delta, **choice}]})}\n\n"

    pieces = "a", " \ud83d", " b"
    frames = [frame({"role": "assistant", "content": piece}) for piece in pieces]
    stream = "".join([*frames, frame({}, finish_reason="stop")]).encode()

    fast, _ = compare("compatible", stream=stream)

    assert fast.text(TextDelta) == "a \ufffd b"


@pytest.mark.parametrize(
    "file", sorted(RECORDINGS.glob("*.sse")) or [NO_RECORDINGS], ids=lambda f: f and f.stem
)
@pytest.mark.parametrize(("step", "sync"), [(1, False), (7, True), (2**20, False)])
def test_recorded_streams(compare, file, step, sync):
    names = [name for name in MODELS if file.name.startswith(name)]
    if names == ["openai_chat"]:
        names += ["azure", "compatible"]
    stream = file.read_bytes()

    for name in names:
        fast, _ = compare(name, cuts=range(0, len(stream), step), stream=stream, sync=sync)

        assert isinstance(fast.result, Exception) == ("error" in file.name)
    assert names
