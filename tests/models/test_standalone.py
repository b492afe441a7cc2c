"""`chat_model`, away from any server."""

import asyncio

import pytest
from pydantic import BaseModel

from tailrace import chat_model
from tailrace.errors import ModelError
from tailrace.testing import Call, Fault, Reply, script
from tests.support.models import call_in_a_run
from tests.support.server import new_id

every_provider = pytest.mark.parametrize(
    "name", ["anthropic:sonnet", "openai", "groq", "compatible:llama"]
)


class Weather(BaseModel):
    """The weather in a city."""

    city: str


@pytest.fixture(autouse=True)
def environment(sim, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in sim.environment().items():
        monkeypatch.setenv(name, value)


@every_provider
def test_it_answers_in_every_way_and_on_any_event_loop(name):
    model, question = chat_model(name), script(Reply("One two three."))

    async def chunks():
        return [chunk.text async for chunk in model.astream(question) if chunk.text]

    assert model.invoke(question).text == "One two three."
    assert "".join(chunk.text for chunk in model.stream(question)) == "One two three."
    for _ in range(2):
        assert asyncio.run(model.ainvoke(question)).text == "One two three."
        assert asyncio.run(chunks()) == ["One", " two", " three."]


@every_provider
async def test_it_calls_tools_and_gives_structured_output(name):
    model, question = chat_model(name), script(Reply(calls=[Call("Weather", city="Oslo")]))
    [call] = (await model.bind_tools([Weather]).ainvoke(question)).tool_calls
    assert (call["name"], call["args"]) == ("Weather", {"city": "Oslo"})
    structured = model.with_structured_output(Weather, method="json_schema")
    question = script(Reply('{"city": "Oslo"}'))
    assert await structured.ainvoke(question) == Weather(city="Oslo")
    assert await asyncio.to_thread(structured.invoke, question) == Weather(city="Oslo")


@every_provider
async def test_its_tokens_take_the_fast_lane(name):
    reply = Reply(tokens=100)
    called = await call_in_a_run(chat_model(name).bind_tools([Weather]), script(reply))
    assert called.result.text == reply.answer
    assert (called.lanes, called.pooled) == (["taken"], True)


def test_options_reach_the_provider(sim, monkeypatch):
    monkeypatch.delenv("COMPATIBLE_BASE_URL", raising=False)
    url, question = f"{sim.url}/v1", new_id()
    chat_model("compatible:llama", base_url=url, api_key="mine", temperature=0.5).invoke(question)
    [seen] = sim.seen(question)
    assert (seen.key, seen.body["model"], seen.body["temperature"]) == ("mine", "llama", 0.5)


def test_it_follows_the_default_model_and_the_projects_aliases(sim, monkeypatch, tmp_path):
    (tmp_path / "tailrace.toml").write_text('[models.aliases]\n"groq:mine" = "anthropic:haiku"')
    monkeypatch.setenv("TAILRACE_MODEL", "groq:mine")
    chat_model().invoke(question := new_id())
    assert sim.seen(question)[0].body["model"].startswith("claude-haiku")


@pytest.mark.parametrize(("options", "attempts"), [({}, 3), ({"max_retries": 0}, 1)])
def test_a_refusal_is_retried_as_often_as_asked(sim, options, attempts):
    model = chat_model("openai", **options)
    for ask in model.invoke, lambda question: asyncio.run(model.ainvoke(question)):
        refusal = Reply(fault=Fault(status=429, retry_after=0.01))
        with pytest.raises(Exception, match="429"):
            ask(script(refusal, text=(marker := new_id())))
        assert len(sim.seen(marker)) == attempts


def test_a_missing_key_or_provider_is_named(monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY")
    with pytest.raises(ModelError, match="GROQ_API_KEY"):
        chat_model("groq")
    with pytest.raises(ModelError, match="no model provider called 'gpt-6'"):
        chat_model("gpt-6")
