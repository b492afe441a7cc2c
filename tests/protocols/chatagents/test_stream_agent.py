import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.programs import require
from tests.support.server import events_of, new_id, text_of

PROVIDERS = {
    "claude": "sonnet",
    "openai": "gpt-5.1",
    "groq": "openai/gpt-oss-120b",
    "compatible": "local-model",
}
NO_KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GROQ_API_KEY", "TAVILY_API_KEY"])


def search(query):
    return Call("TavilySearch", query=query)


@pytest.fixture(scope="module")
def keyless(serve_for_module):
    return serve_for_module(env=NO_KEYS | {"TAILRACE_HEARTBEAT_SECONDS": 0.2})


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_turn_has_exactly_the_events_of_the_spec(server, provider):
    message = script(
        Reply(
            reasoning="I should look.", calls=[Call("TavilySearch", query="tides", topic="news")]
        ),
        Reply("The Moon."),
    )
    response = server.post(message, llm_provider=provider, llm_model=PROVIDERS[provider])
    start, end, *answer = events_of(response)

    assert response.headers["content-type"] == "application/json"
    tool = {"tool_name": "TavilySearch", "tool_type": "search", "operation_index": 0}
    assert start == {"type": "tool_start", **tool, "content": {"query": "tides", "topic": "news"}}
    assert len(json.loads(end.pop("content"))["results"]) == 3
    assert end == {"type": "tool_end", **tool}
    assert answer == [{"type": "chatbot", "content": word} for word in ("The", " Moon.")]


@pytest.mark.parametrize(
    ("mode", "depth", "results", "images", "pages"),
    [
        ("fast", "basic", 3, False, 5),
        ("deep", "advanced", 5, True, 15),
        (" Fast", "basic", 3, False, 5),
    ],
)
def test_the_mode_sets_how_deep_tavily_goes(server, sim, mode, depth, results, images, pages):
    word = new_id()
    calls = [search(word), Call("TavilyCrawl", url=f"https://example.com/{word}")]
    server.ask(script(Reply(calls=calls), Reply("Done.")), agent_type=mode)

    sent = {seen.path: seen.body for seen in sim.seen(word, service="tavily")}
    asked = [sent["/search"][name] for name in ("search_depth", "max_results", "include_images")]
    assert asked == [depth, results, images]
    assert (sent["/crawl"]["extract_depth"], sent["/crawl"]["limit"]) == (depth, pages)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (Call("TavilyExtract", urls=["https://example.com/size:450000"]), "extract"),
        (Call("TavilyCrawl", url="https://example.com/size:60000"), "crawl"),
    ],
)
def test_pages_are_summarised_from_their_whole_content(server, sim, call, kind):
    question = f"What does it say? {new_id()}"
    start, end, *answer = server.ask(script(Reply(calls=[call]), Reply("So."), text=question))

    result = json.loads(end["content"])
    assert (start["tool_name"], end["tool_type"]) == (call.name, kind)
    assert "FIRST-FACT" in result["summary"]
    assert "LAST-FACT" in result["summary"]
    assert len(result["summary"]) < 1000
    assert result["urls"]
    assert text_of(answer) == "So."
    assert any(question in seen.system for seen in sim.seen(question))


def test_parallel_calls_are_numbered_in_start_order(server, sim):
    gates = [new_id() for _ in range(3)]
    calls = [
        search(f"gate:{gates[0]}"),
        search(f"gate:{gates[1]} fail:500"),
        search(f"gate:{gates[2]}"),
    ]
    with server.asking(script(Reply(calls=calls), Reply("Done."))) as response:
        events = events_of(response)
        starts = [next(events) for _ in gates]
        ends = []
        for gate in reversed(gates):
            sim.release(gate)
            ends.append(next(events))
        assert text_of(events) == "Done."

    assert [event["operation_index"] for event in starts + ends] == [0, 1, 2, 2, 1, 0]
    assert [event["content"]["query"][5:41] for event in starts] == gates
    assert gates[2] in ends[0]["content"]
    assert "Tavily answered 500" in ends[1]["content"]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (search("fail:432"), "Tavily answered 432"),
        (Call("TavilySearch"), "`query` is required"),
        (Call("TavilyExtract", urls=["https://example.com/unreachable"]), "No page could be read"),
        (Call("made_up", x=1), "no such tool"),
    ],
)
def test_a_tools_failure_goes_to_the_model(server, sim, thread, call, told):
    events = server.ask(script(Reply(calls=[call]), Reply("Sorry."), text=thread))

    assert [event["type"] for event in events] == ["tool_start", "tool_end", "chatbot"]
    assert told in sim.seen(thread, service="anthropic")[-1].turns[-1].text


def test_text_before_a_tool_call_is_its_own_paragraph(server, thread):
    events = server.ask(script(Reply("Let me look.", calls=[search("x")]), Reply("Found.")), thread)

    assert text_of(events) == "Let me look.\n\nFound."
    assert server.history(thread)[-1] == ("assistant", text_of(events))


def test_the_steps_are_bounded(server, sim, thread):
    events = server.ask(script(*[Reply("Hm.", calls=[search("again")])] * 30, text=thread), thread)

    requests = sim.seen(thread, service="anthropic")
    assert len(requests) == 16
    assert requests[-1].body["tool_choice"] == {"type": "none"}
    assert events[-1]["type"] in ("chatbot", "error")
    assert text_of(server.ask(script(Reply("Fine.")), thread)) == "Fine."


@pytest.mark.parametrize(
    ("provider", "name", "real"),
    [
        (None, None, "anthropic:claude-sonnet-5-6"),
        ("claude", "haiku", "anthropic:claude-haiku-5-5"),
        (None, "Opus", "anthropic:claude-opus-5-6"),
        ("claude", "claude-sonnet-4-5", "anthropic:claude-sonnet-4-5"),
        ("openai", None, "openai:gpt-6.2-sol"),
        ("openai", "gpt-5.1", "openai:gpt-5.1"),
        ("openai", "gpt-5", "openai:gpt-6.2-sol"),
        ("openai", "gpt-5-mini", "openai:gpt-6.1-terra"),
        ("openai", "gpt-5-nano", "openai:gpt-6-luna"),
        ("OpenAI", "gpt-4.1-nano", "openai:gpt-6-luna"),
        ("groq", None, "groq:openai/gpt-oss-120b"),
        ("compatible", "qwen3:0.6b", "compatible:qwen3:0.6b"),
    ],
)
def test_the_run_records_the_model_really_used(server, sim, thread, provider, name, real):
    response = server.post(thread, llm_provider=provider, llm_model=name)

    assert server.run(response.headers["x-run-id"])["model"] == real
    assert sim.seen(thread)[0].body["model"] == real.partition(":")[2]
    assert text_of(events_of(response))


def test_the_default_model_and_the_aliases_can_be_configured(serve):
    toml = '[models.aliases]\n"anthropic:sonnet" = "anthropic:claude-sonnet-4-5"\n'
    server = serve(env={"TAILRACE_MODEL": "openai:gpt-5.1"}, files={"tailrace.toml": toml})

    def model(**fields):
        return server.run(server.post("Hi", **fields).headers["x-run-id"])["model"]

    assert model() == model(llm_provider="openai") == "openai:gpt-5.1"
    assert model(llm_model="gpt-5-nano") == "openai:gpt-6-luna"
    assert model(llm_provider="claude") == "anthropic:claude-sonnet-4-5"


def test_a_thread_can_switch_provider_model_and_mode(server, sim, thread):
    route = [
        *PROVIDERS.items(),
        ("claude", "opus"),
        ("groq", None),
        ("openai", "gpt-5"),
        ("claude", "haiku"),
    ]
    for number, (provider, model) in enumerate(route):
        message = script(
            Reply(reasoning="Hm.", calls=[search("a"), search("b")]),
            Reply(f"Answer {number}.", reasoning="So."),
            text=thread,
        )
        mode = ["fast", "deep"][number % 2]
        events = server.ask(
            message, thread, llm_provider=provider, llm_model=model, agent_type=mode
        )
        assert text_of(events) == f"Answer {number}.", events

    answers = [turn.text for turn in sim.seen(thread)[-1].turns if turn.role == "assistant"]
    assert [text for text in answers if text] == [f"Answer {n}." for n in range(len(route) - 1)]


def test_claude_is_asked_to_cache_the_prompt(server, sim, thread):
    server.ask(thread)

    body = sim.seen(thread)[0].body
    # Early versions of LangChain mark the last block, and later ones the whole request.
    marked = body if "cache_control" in body else body["messages"][-1]["content"][-1]
    assert marked["cache_control"] == {"type": "ephemeral"}


def test_keys_come_from_headers(keyless, sim, thread):
    headers = {"X-Tavily-Key": "tvly-mine", "X-Groq-Key": "gsk-mine", "X-Claude-Key": ""}
    message = script(Reply(calls=[search(thread)]), Reply("Done."))
    keyless.ask(message, headers=headers, llm_provider="groq")

    assert {(s.service, s.key) for s in sim.seen(thread)} == {
        ("groq", "gsk-mine"),
        ("tavily", "tvly-mine"),
    }


GOOD = {"X-Tavily-Key": "tvly-good", "X-Claude-Key": "sk-ant-good"}


@pytest.mark.parametrize(
    ("headers", "fields", "status", "detail"),
    [
        ({"X-Claude-Key": "k"}, {}, 400, "X-Tavily-Key header, or set TAVILY_API_KEY"),
        (GOOD, {"agent_type": "slow"}, 400, '"fast" or "deep"'),
        (GOOD, {"agent_type": None}, 400, '"fast" or "deep"'),
        (GOOD, {"input": "  "}, 400, "`input` is empty"),
        (GOOD, {"thread_id": "x" * 257}, 400, "1 to 256 characters"),
        (GOOD, {"input": None}, 422, "`input`: Field required"),
        (GOOD | {"X-Tavily-Key": "tvly-bad"}, {}, 401, "Check the X-Tavily-Key header"),
        ({"X-Tavily-Key": "tvly-good"}, {}, 500, "X-Claude-Key"),
        (GOOD | {"X-Claude-Key": "sk-bad"}, {}, 500, "Anthropic refused the API key"),
        (GOOD | {"X-OpenAI-Key": "sk-bad"}, {"llm_provider": "openai"}, 500, "OpenAI refused"),
        (GOOD | {"X-Groq-Key": "sk-bad"}, {"llm_provider": "groq"}, 500, "Groq refused"),
        (GOOD, {"llm_model": "claude-nonesuch"}, 500, "does not have this model"),
        (
            GOOD | {"X-OpenAI-Key": "k"},
            {"llm_provider": "openai", "llm_model": "gpt-0"},
            500,
            "not have",
        ),
        (GOOD, {"llm_provider": "acme"}, 500, "no model provider called 'acme'"),
        (GOOD, {"llm_provider": "compatible"}, 500, "Name the model"),
    ],
)
def test_errors_name_the_cause_and_the_remedy(server, keyless, headers, fields, status, detail):
    # The quick heartbeat of `keyless` could come before the provider's refusal.
    needs_provider = "refused" in detail or "have" in detail
    response = (server if needs_provider else keyless).post("Hi", headers=headers, **fields)

    assert response.status_code == status
    assert detail in response.json()["detail"]


@pytest.mark.parametrize("kind", ["fine", "limited", "bad"])
def test_a_tavily_key_is_checked_once(server, sim, kind):
    key = f"tvly-{kind}-{len(sim.requests)}"
    statuses = {server.post("Hi", headers={"X-Tavily-Key": key}).status_code for _ in range(3)}

    assert statuses == {401 if kind == "bad" else 200}
    assert [seen.path for seen in sim.requests if seen.key == key] == ["/usage"]


def test_an_unreachable_tavily_is_not_a_refused_key(serve):
    server = serve(env={"TAVILY_BASE_URL": "http://127.0.0.1:9"})
    events = server.ask(script(Reply(calls=[search("x")]), Reply("No luck.")))

    assert "could not be reached" in events[1]["content"]
    assert text_of(events) == "No luck."


def test_blank_lines_keep_a_silent_stream_alive(keyless, sim, thread):
    with keyless.asking(script(Reply("Late.", gate=thread)), headers=GOOD) as response:
        lines = response.iter_lines()
        assert [next(lines), next(lines)] == ["", ""]
        sim.release(thread)
        assert [json.loads(line)["content"] for line in lines if line] == ["Late."]


def test_the_examples_in_the_manual_run(keyless):
    page = (Path(__file__).parents[3] / "docs" / "stream-agent.md").read_text()
    page = page.replace("http://localhost:8080", keyless.url)
    blocks = [block.partition("\n") for block in page.split("```")[1::2]]
    require("curl")
    outputs = [
        subprocess.run([*command, code], capture_output=True, text=True, check=True, env=os.environ)
        for language, _, code in blocks
        if (command := {"sh": ["sh", "-c"], "python": [sys.executable, "-c"]}.get(language))
    ]

    curl, python = (output.stdout for output in outputs)
    assert "scripted" in text_of(json.loads(line) for line in curl.splitlines() if line)
    assert "scripted" in python


SPEC = Path(__file__).parents[4] / "shared" / "spec" / "stream_agent.txt"


@pytest.mark.skipif(not SPEC.exists(), reason=f"there is no {SPEC}")
def test_the_examples_of_the_published_spec_run_unchanged(keyless):
    spec = SPEC.read_text().replace("localhost:8080", f"localhost:{keyless.port}")
    curls = ["curl" + part.partition("\n\n")[0] for part in spec.split("\n\ncurl")[1:]]
    python = "import httpx" + spec.partition("import httpx")[2].partition("\n\nAfter the")[0]

    assert len(curls) == 2
    for curl in curls:
        lines = subprocess.check_output(["sh", "-c", curl], text=True).splitlines()
        assert "scripted" in text_of(json.loads(line) for line in lines if line)
    assert "scripted" in subprocess.check_output([sys.executable, "-c", python], text=True)
    assert len(keyless.history("550e8400-e29b-41d4-a716-446655440000")) == 4
