"""The lane must change nothing but cost, however the network cuts a stream."""

import asyncio
import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler

from tailrace.events import MessageFinished, ReasoningDelta, TextDelta, ToolArgumentsDelta
from tailrace.models import lane
from tailrace.models.anthropic import Anthropic
from tailrace.models.groq import Groq
from tailrace.models.openai import Compatible, OpenAI
from tailrace.runs.log import Log
from tailrace.runs.recording.model_call import ModelCall
from tailrace.runs.recording.recorder import Recorder
from tailrace.testing import Call, Reply, script

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOL = {"name": "look", "description": "Look.", "parameters": SCHEMA}
DIALECTS = {
    "anthropic": (Anthropic, "claude-sonnet-5-6", ""),
    "openai_responses": (OpenAI, "gpt-5.1", "/v1"),
    "openai_chat": (Compatible, "local", "/v1"),
    "groq": (Groq, "openai/gpt-oss-120b", ""),
}
RECORDED = sorted((Path(__file__).parents[3] / "shared" / "recorded").glob("*.sse"))


class WantsEveryToken(BaseCallbackHandler):
    """Its presence turns the lane off."""

    run_inline = True

    def on_llm_new_token(self, token, **_):
        pass


class CountingRecorder(Recorder):
    chunks = 0

    def on_llm_new_token(self, *args, **kwargs):
        self.chunks += 1
        super().on_llm_new_token(*args, **kwargs)


class Relay:
    """Serves one stream to real SDKs, cut at the given offsets."""

    def __init__(self, sim):
        self.sim, self.stream, self.cuts, self.gzip = sim, None, [], False

    async def start(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._answer)
        self.runner = web.AppRunner(app)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        self.providers = {name: make(url + path) for name, (make, _, path) in DIALECTS.items()}
        self.upstream = httpx.AsyncClient(base_url=self.sim.url)

    async def close(self):
        for provider in self.providers.values():
            await provider.close()
        await self.upstream.aclose()
        await self.runner.cleanup()

    async def call(self, dialect, prompt, *handlers):
        model = self.providers[dialect].model(DIALECTS[dialect][1], "key").bind_tools([TOOL])
        recorder, message = CountingRecorder(log := Log()), None
        with suppress(Exception):
            message = await model.ainvoke(prompt, {"callbacks": [recorder, *handlers]})
        return message and message.model_dump(exclude={"id"}), log.events, recorder.chunks

    async def _answer(self, request):
        if self.stream is None:
            headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
            reply = await self.upstream.post(
                request.path, content=await request.read(), headers=headers
            )
            self.stream = reply.raise_for_status().content
        response = web.Response(body=self.stream, content_type="text/event-stream")
        if self.gzip:
            response.enable_compression(web.ContentCoding.gzip)
        return response

    async def cut(self, whole):
        """On the client's side, because a socket would join the pieces again."""
        data = b"".join([chunk async for chunk in whole])
        offsets = sorted({0, len(data), *(cut % len(data) for cut in self.cuts if data)})
        for start, stop in pairwise(offsets):
            yield data[start:stop]


@pytest.fixture(scope="module")
def compare(sim):
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        runner.run((relay := Relay(sim)).start())
        diverted = lane.diverted
        patch.setattr(lane, "diverted", lambda chunks: diverted(relay.cut(chunks)))

        def compare(dialect, cuts, prompt="Hi", stream=None, line_end=b"\n", gzip=False):
            relay.stream, relay.cuts, relay.gzip = stream, [], gzip
            slow, slow_events, slow_chunks = runner.run(
                relay.call(dialect, prompt, WantsEveryToken())
            )
            relay.stream, relay.cuts = relay.stream.replace(b"\n", line_end), cuts
            fast, fast_events, fast_chunks = runner.run(relay.call(dialect, prompt))
            assert fast == slow
            assert deltas(fast_events) == deltas(slow_events)
            return fast, fast_events, slow_chunks - fast_chunks

        yield compare
        runner.run(relay.close())


def deltas(events):
    kinds = TextDelta, ReasoningDelta, ToolArgumentsDelta
    return [(type(e), getattr(e, "call_id", None), e.text) for e in events if type(e) in kinds]


def joined(events, kind):
    return "".join(event.text for event in events if type(event) is kind)


WORDS = st.lists(
    st.sampled_from(["a", " é", " 🙂", "\n\n", "\r\n", ' "q"', " data: x", "\u2028", "\0"])
)
TEXTS = WORDS.map(lambda words: "Start" + "".join(words))


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(
    text=TEXTS,
    reasoning=st.none() | TEXTS,
    queries=st.lists(TEXTS, max_size=2),
    cuts=st.lists(st.integers(0, 2**20), max_size=200),
    line_end=st.sampled_from([b"\n", b"\r\n"]),
    gzip=st.booleans(),
)
def test_the_message_is_equal_with_the_lane_on_and_off(
    compare, dialect, text, reasoning, queries, cuts, line_end, gzip
):
    calls = [Call("look", query=query) for query in queries]
    prompt = script(Reply(text, reasoning=reasoning, calls=calls))

    message, events, _ = compare(dialect, cuts, prompt, line_end=line_end, gzip=gzip)

    assert [call["args"]["query"] for call in message["tool_calls"]] == queries
    assert joined(events, TextDelta) == text
    assert joined(events, ReasoningDelta) == (reasoning or "")
    assert sum(type(event) is MessageFinished for event in events) == 1


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_lane_takes_the_tokens_off_the_slow_path(compare, dialect):
    _, _, chunks_saved = compare(dialect, [], script(Reply(tokens=100)))

    assert chunks_saved >= 98


@pytest.mark.parametrize("dialect", DIALECTS)
def test_langchain_gets_a_calls_arguments_as_whole_json(compare, dialect, monkeypatch):
    """It parses any other piece a character at a time, which holds up every stream."""
    pieces, take_chunk = [], ModelCall.take_chunk

    def noting(call, chunk):
        pieces.extend(piece["args"] for piece in chunk.tool_call_chunks if piece["args"])
        take_chunk(call, chunk)

    monkeypatch.setattr(ModelCall, "take_chunk", noting)

    compare(dialect, [], script(Reply(calls=[Call("look", query="word " * 50)])))

    assert json.loads(pieces[-1]) == {"query": "word " * 50}


def test_a_lone_surrogate_from_the_provider_is_logged_as_a_replacement(compare, sim):
    body = {
        "model": "local",
        "stream": True,
        "messages": [{"role": "user", "content": script(Reply("a X b"))}],
    }
    stream = httpx.post(f"{sim.url}/v1/chat/completions", json=body).content

    _, events, _ = compare("openai_chat", [], stream=stream.replace(b" X", rb" \ud83d"))

    assert joined(events, TextDelta) == "a \ufffd b"


if RECORDED:

    @pytest.mark.parametrize("file", RECORDED, ids=lambda file: file.stem)
    @pytest.mark.parametrize("step", [1, 7, 2**20])
    def test_recorded_streams(compare, file, step):
        dialect = next(name for name in DIALECTS if file.name.startswith(name))
        stream = file.read_bytes()

        message, _, _ = compare(dialect, range(0, len(stream), step), stream=stream)

        assert (message is None) == ("error" in file.name)
