"""Checks against real providers, which cost a few cents each. docs/providers.md says how."""

import json
import os

import pytest

from tailrace.config.providers import PROVIDERS, provider_named
from tests.support.server import events_of, text_of

CHEAP_MODELS = {
    "anthropic": "haiku",
    "openai": "gpt-6-luna",
    "groq": "openai/gpt-oss-20b",
    "bedrock": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "deepseek": "deepseek-flash",
    "google_genai": "gemini-flash-latest",
    "mistralai": "mistral-small-latest",
    "openrouter": "~anthropic/claude-haiku-latest",
    "xai": "grok-4.3",
}
ASKED = os.environ.get("LIVE_PROVIDERS", "").split()
NAMED = {provider_named(each.partition(":")[0]): each.partition(":")[2] for each in ASKED}


@pytest.fixture(params=PROVIDERS)
def live(request, serve):
    """A server whose model is the real one. Tavily is still the simulator's."""
    name, provider = request.param, PROVIDERS[request.param]
    if not NAMED.keys() & {name, "all"}:
        pytest.skip(f"LIVE_PROVIDERS does not name {name}")
    if name not in NAMED and not any(map(os.environ.get, provider.key_variables)):
        pytest.skip(f"{provider.key_variables[0]} is not set")
    model = NAMED.get(name) or CHEAP_MODELS.get(name)
    if model is None:
        pytest.skip(f"LIVE_PROVIDERS needs a model, as {name}:MODEL")
    variables = *provider.key_variables, *provider.address_variables
    real = {variable: os.environ.get(variable, "") for variable in variables}
    return serve(env=real | {"TAILRACE_MODEL": f"{name}:{model}"})


def test_a_turn_with_a_tool_then_a_stop_then_another_turn(live, sim, thread):
    searches = len(sim.seen(service="tavily"))
    question = "Remember the word marzipan. Search the web once for tides, then answer in a line."
    response = live.post(question, thread)
    run = live.run(response.headers["x-run-id"])
    assert run["status"] == "completed", json.dumps(run["error"])
    assert run["usage"]["output_tokens"] > 0
    assert any(seen.path == "/search" for seen in sim.seen(service="tavily")[searches:])

    with live.asking("Without any tool, write 2,000 words about rivers.", thread) as response:
        events = events_of(response)
        next(event for event in events if event["type"] == "chatbot")
        live.http.post(f"/api/runs/{response.headers['x-run-id']}/cancel").raise_for_status()
        assert live.ended(response.headers["x-run-id"])["status"] == "stopped"

    answer = text_of(live.ask("Which word did I ask you to remember?", thread))
    assert "marzipan" in answer.lower()
