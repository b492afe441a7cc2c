"""The further providers, each through its own LangChain package, against the simulator."""

import socket
from functools import cache

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tailrace import chat_model
from tailrace.config import load_config
from tailrace.config.providers import PROVIDERS
from tailrace.errors import ConfigError, ModelError
from tailrace.events import ModelCalled, TextDelta
from tailrace.models import failures, pool, retries
from tailrace.models.endings import ending_of
from tailrace.models.prices import cost_of
from tailrace.testing import Call, Fault, Reply, script
from tests.support.models import call_in_a_run, with_extras
from tests.support.server import new_id, text_of

ON_THE_LANE = [
    "azure_openai:gpt-5.1",
    "work:llama",
    *with_extras(
        "deepseek:deepseek-v4-pro",
        "mistralai:mistral-large-latest",
        "openrouter:anthropic/claude-sonnet-4.5",
        "xai:grok-4.3",
    ),
]
WITH_OWN_API = with_extras(
    "bedrock_converse:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "google_genai:gemini-3.1-pro-preview",
    "ollama:qwen3:8b",
)
every_provider = pytest.mark.parametrize("name", [*ON_THE_LANE, *WITH_OWN_API])
CONFIG = '[providers.work]\nbase_url = "${WORK_URL}"\napi_key = "${WORK_KEY}"\n'
LOOK = {"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def variables(sim):
    return sim.further_environment() | {"WORK_URL": f"{sim.url}/v1", "WORK_KEY": "work-simulated"}


@pytest.fixture(autouse=True)
def environment(variables, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0)
    (tmp_path / "tailrace.toml").write_text(CONFIG)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def server(serve_for_module, variables):
    return serve_for_module(env=variables, files={"tailrace.toml": CONFIG})


model = cache(chat_model)


@every_provider
def test_the_built_in_agent_uses_tools_and_goes_on_with_anothers_thread(server, sim, thread, name):
    provider, _, model_name = name.partition(":")
    searches = [Call("TavilySearch", query=f"{thread} {number}") for number in range(2)]
    message = script(Reply(reasoning="Let me see.", calls=searches), Reply("It is so."))
    server.ask(message, thread)

    for _ in range(2):
        events = server.ask(message, thread, llm_provider=provider, llm_model=model_name)
        assert text_of(events) == "It is so."

    last = sim.seen(thread)[-1]
    roles = ["user", "assistant", "tool", "tool", "assistant"] * 3
    assert [turn.role for turn in last.turns] == roles[:-1]
    assert [call.arguments for call in last.turns[-3].calls] == [c.arguments for c in searches]
    assert len(sim.seen(thread, service="tavily")) == 6
    assert {seen.status for seen in sim.seen(thread)} == {200}
    assert provider == "ollama" or "simulated" in last.key


@every_provider
async def test_it_streams_and_counts_its_tokens(name):
    reply = Reply(tokens=40)

    called = await call_in_a_run(model(name), script(reply))

    assert called.result.text == called.text(TextDelta) == reply.answer
    assert ending_of(called.result) == "complete"
    assert called.lanes == ["unknown_model" if name.startswith(("b", "g", "ol")) else "taken"]
    calls = [event for event in called.events if type(event) is ModelCalled]
    assert calls[0].usage.output_tokens == len(reply.answer) // 4 + 1
    assert bool(cost_of(calls)) != name.startswith(("work", "ollama"))


@every_provider
def test_an_answer_that_ran_out_of_tokens_is_cut(name):
    assert ending_of(model(name).invoke(script(Reply("So far", stop="max_tokens")))) == "cut"


@pytest.mark.parametrize("name", [*ON_THE_LANE, WITH_OWN_API[0]])
def test_a_call_that_was_cut_off_is_never_given_out(name):
    reply = Reply(calls=[Call("look", amount=1500)], cut_arguments=3)

    with pytest.raises(failures.StreamCutOff):
        model(name).bind_tools([LOOK]).invoke(script(reply))


@every_provider
@pytest.mark.parametrize(
    ("fault", "code", "attempts"),
    [
        (Fault(status=401), "provider_key_refused", 1),
        (Fault(status=400), "provider_rejected_request", 1),
        (Fault(status=429), "provider_rate_limited", 3),
        (Fault(status=503), "provider_unavailable", 3),
        (Fault(kind="error", after=1), "provider_unavailable or provider_cut_off", 3),
        (Fault(kind="end", after=1), "provider_unavailable or provider_cut_off", 3),
    ],
    ids=lambda value: "" if isinstance(value, Fault) else str(value),
)
async def test_its_failures_are_understood(sim, name, fault, code, attempts):
    reply = Reply("Yes.", reasoning="Let me see.", fault=fault)

    called = await call_in_a_run(model(name), script(reply, text=(marker := new_id())))

    assert failures.explain(called.result).code in code.split()
    assert len(sim.seen(marker)) == attempts


@pytest.mark.parametrize("name", with_extras("ollama:llama-4k"))
def test_ollamas_window_is_learned(name):
    with pytest.raises(ModelError, match="read only 4,096 tokens"):
        model(name).invoke("word " * 30_000)

    assert model(name).learned_window == 4096


@pytest.mark.parametrize("name", with_extras("mistralai:mistral-large-latest"))
def test_mistral_takes_a_turn_after_one_that_was_stopped(name):
    step = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "a"}])
    stopped = [HumanMessage("Look."), step, ToolMessage("Seen.", tool_call_id="a")]

    assert model(name).invoke([*stopped, HumanMessage(script(Reply("Yes.")))]).text == "Yes."


def test_azure_takes_the_address_that_its_portal_shows(sim):
    url = f"{sim.url}/openai/responses?api-version=2027-01-01"

    chat_model("azure_openai:gpt-5.1", base_url=url).invoke(marker := new_id())

    [seen] = sim.seen(marker)
    assert (seen.path, seen.query) == ("/openai/responses", {"api-version": "2027-01-01"})


@pytest.mark.parametrize("name", [name for name, each in PROVIDERS.items() if each.extra])
def test_a_missing_extra_is_named(monkeypatch, name):
    monkeypatch.setattr(pool, "_is_installed", lambda package: False)

    with pytest.raises(ModelError, match=rf'pip install "\.\[{PROVIDERS[name].extra}\]"'):
        chat_model(f"{name}:any")


@pytest.mark.parametrize(
    ("table", "mistake"),
    [
        ('[providers.openai]\nbase_url = "http://a"', "providers.openai: Tailrace has a provider"),
        ('[providers.Work]\nbase_url = "http://a"', "providers.Work: Name it with lower-case"),
        ('[providers.work]\nbase_url = "a"', "providers.work.base_url: It must be an address"),
        (f'{CONFIG}[agents.a]\nmodel = "wrok:m"', "agents.a.model: .* Did you mean `work`"),
    ],
)
def test_a_mistake_in_a_named_provider_is_explained(tmp_path, table, mistake):
    (tmp_path / "tailrace.toml").write_text(table)

    with pytest.raises(ConfigError, match=mistake):
        load_config(None)


def test_the_proxy_in_dotenv_is_used(sim, serve):
    """The simulator serves as the proxy, to a port that refuses connections."""
    env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"), "")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{reserved.getsockname()[1]}"

        server = serve(env=env, files={".env": f"HTTP_PROXY={sim.url}\n"})

        assert text_of(server.ask(script(Reply("Through.")))) == "Through."
