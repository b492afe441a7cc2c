"""What providers really send, and what Tailrace's own models make of it."""

import asyncio
from functools import cache, reduce
from operator import add

import httpx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import AzureChatOpenAI

from tailrace import chat_model
from tailrace.errors import ModelError
from tailrace.events import ReasoningDelta, TextDelta, ToolArgumentsDelta
from tailrace.models import failures, retries
from tailrace.models.endings import ending_of
from tailrace.models.think_tags import ThinkTags
from tailrace.testing import Call, Fault, Reply, script
from tests.support.models import MODELS, WantsEveryToken, call_in_a_run
from tests.support.server import new_id, text_of

REFUND = {"name": "refund", "description": "Refund.", "parameters": {"type": "object"}}
CALLS = [Call("refund", order="A7", amount=1500), Call("refund", order="B2", amount=20)]
BASE_MODELS = ["anthropic", "openai", "groq", "compatible:llama"]
on_and_off_the_lane = pytest.mark.parametrize("handlers", [(), (WantsEveryToken(),)])


@pytest.fixture(autouse=True)
def environment(sim, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0)
    for name, value in sim.environment().items():
        monkeypatch.setenv(name, value)


@cache
def model(name="compatible:llama"):
    return chat_model(name).bind_tools([REFUND])


@pytest.mark.parametrize(
    ("name", "stop", "quirks"),
    [
        *((name, None, []) for name in BASE_MODELS),
        *((name, "max_tokens", []) for name in BASE_MODELS),
        ("compatible:llama", "length", ["repeated_stop"]),
        ("compatible:llama", "insufficient_system_resource", []),
        ("groq", "stop", ["groq_error"]),
    ],
)
async def test_a_call_that_was_cut_off_is_never_given_out(name, stop, quirks):
    question = script(Reply(calls=CALLS[:1], cut_arguments=3, stop=stop, quirks=quirks))

    assert isinstance((await call_in_a_run(model(name), question)).result, Exception)
    with pytest.raises((ModelError, failures.StreamCutOff)):
        list(model(name).stream(question))


def test_the_built_in_agent_runs_no_call_that_was_cut_off(server, sim, thread):
    call = Call("TavilySearch", query=f"{thread} and more")
    message = script(Reply(calls=[call], cut_arguments=4), Reply("Done."))

    response = server.post(message, thread, llm_provider="compatible", llm_model="llama")

    assert server.run(response.headers["x-run-id"])["error"]["code"] == "provider_cut_off"
    assert sim.seen(thread, service="tavily") == []


@pytest.mark.parametrize(
    ("stop", "quirks", "ending"),
    [
        ("stop", ["repeated_stop"], "complete"),
        ("eos", [], "complete"),
        ("length", ["repeated_stop"], "cut"),
        *((stop, [], "cut") for stop in ("abort", "error", "model_length", "something_new")),
        ("content_filter", [], "refused"),
        ("stop", ["refusal_field"], "refused"),
    ],
)
def test_only_a_known_good_ending_is_success(stop, quirks, ending):
    answer = model().invoke(script(Reply("So far", stop=stop, quirks=quirks)))

    assert (answer.text, ending_of(answer)) == ("So far", ending)
    assert answer.response_metadata["finish_reason"] == stop


@pytest.mark.parametrize(
    ("metadata", "ending"),
    [
        ({}, "complete"),
        ({"status": "ok"}, "complete"),
        ({"finish_reason": "tool_callsstop"}, "complete"),
        ({"finish_reason": "STOP"}, "complete"),
        ({"object": "response", "status": "completed"}, "complete"),
        ({"object": "response", "status": "incomplete"}, "cut"),
        ({"finish_reason": "lengthlength"}, "cut"),
        ({"finish_reason": "stoperror"}, "cut"),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, "cut"),
        ({"done_reason": "length"}, "cut"),
        ({"cut_short": True}, "cut"),
        ({"finish_reason": "SAFETY"}, "refused"),
        ({"stopReason": "guardrail_intervened"}, "refused"),
        ({"incomplete_details": {"reason": "content_filter"}}, "refused"),
    ],
)
def test_the_ending_of_any_models_answer(metadata, ending):
    assert ending_of(AIMessage("Text", response_metadata=metadata)) == ending


@on_and_off_the_lane
@pytest.mark.parametrize(
    "quirks",
    [
        "no_call_ids",
        "one_call_id",
        "no_indexes",
        "index_zero",
        "repeated_names",
        "repeated_calls",
        "no_call_ids index_zero",
        "no_call_ids no_indexes",
        "no_indexes repeated_names",
        "no_call_ids index_zero repeated_names",
    ],
)
async def test_parallel_calls_come_out_whole(quirks, handlers):
    question = script(Reply(calls=CALLS, quirks=quirks.split()))

    called = await call_in_a_run(model(), question, *handlers)

    calls = called.result.tool_calls
    assert [(call["name"], call["args"]) for call in calls] == [
        (call.name, call.arguments) for call in CALLS
    ]
    heard = {}
    for event in called.events:
        if type(event) is ToolArgumentsDelta:
            heard[event.call_id] = heard.get(event.call_id, "") + event.text
    assert heard == {
        calls[0]["id"]: '{"order":"A7","amount":1500}',
        calls[1]["id"]: '{"order":"B2","amount":20}',
    }


@pytest.mark.parametrize("name", ["deepseek-v4-pro", "gemini-4-argon", "anthropic/claude"])
def test_what_a_server_wants_back_goes_back(name):
    replies = Reply(reasoning="Let me see.", calls=CALLS), Reply("Done.")
    question = HumanMessage(script(*replies))

    step = model(f"compatible:{name}").invoke([question])
    results = [ToolMessage("Sent.", tool_call_id=call["id"]) for call in step.tool_calls]

    assert model(f"compatible:{name}").invoke([question, step, *results]).text == "Done."


@pytest.mark.parametrize("name", ["deepseek-v4-pro", "gemini-4-argon", "anthropic/claude"])
def test_the_built_in_agent_sends_it_back_though_ids_repeat(server, thread, name):
    search = Call("TavilySearch", query="tides")
    step = Reply(reasoning="Let me see.", calls=[search], quirks=["one_call_id"])
    for _ in range(2):
        message = script(step, step, Reply("Done."))
        events = server.ask(message, thread, llm_provider="compatible", llm_model=name)
        assert text_of(events) == "Done."


def test_a_server_that_did_not_send_reasoning_content_is_not_sent_it(sim):
    question = HumanMessage(script(Reply("Yes.", reasoning="Hm."), text=(marker := new_id())))
    answer = model("compatible:qwen3:8b").invoke([question])

    model("compatible:qwen3:8b").invoke([question, answer, HumanMessage("And?")])

    assert sim.seen(marker)[-1].body["messages"][1] == {"role": "assistant", "content": "Yes."}


def test_a_running_count_of_tokens_is_not_summed():
    def usage(*quirks):
        question = script(Reply(tokens=10, quirks=quirks), text="").rjust(400)
        return model().invoke(question).usage_metadata

    counts = "input_tokens", "output_tokens", "total_tokens"
    assert [usage("running_usage")[name] for name in counts] == [usage()[name] for name in counts]


@on_and_off_the_lane
@pytest.mark.parametrize("name", ["compatible:llama", "groq"])
async def test_think_tags_hold_reasoning(name, handlers):
    reply = Reply("Use <think> tags.", reasoning="Is a < b? " * 20, quirks=["think_tags"])

    called = await call_in_a_run(model(name), script(reply), *handlers)

    assert called.result.text == called.text(TextDelta) == reply.answer
    assert called.result.additional_kwargs["reasoning_content"] == reply.reasoning
    assert called.text(ReasoningDelta) == reply.reasoning


@settings(max_examples=200, phases=[Phase.generate])
@given(st.lists(st.sampled_from(["<", "think>", "<think>", "</", "</think>", " ", "\n", "a"])))
def test_think_tags_are_read_alike_however_the_text_is_split(pieces):
    def read(pieces):
        tags = ThinkTags()
        parts = [*map(tags.split, pieces), tags.rest()]
        return ["".join(part) for part in zip(*parts, strict=True)]

    text = "".join(pieces)
    assert read(pieces) == read([text]) == read(text)
    if not text.lstrip().startswith("<think>"):
        assert read(pieces) == ["", text]


@pytest.mark.parametrize("name", BASE_MODELS)
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_an_error_inside_a_200_is_retried(sim, name, way):
    async def gather(chunks):
        return [chunk async for chunk in chunks]

    after = 2 if "invoke" in way else 0
    reply = Reply(
        "Yes.", reasoning="One two three", fault=Fault(kind="error", after=after, times=2)
    )
    answer = getattr(model(name), way)(script(reply, text=(marker := new_id())))
    if way.startswith("a"):
        answer = asyncio.run(answer if way == "ainvoke" else gather(answer))
    if "stream" in way:
        answer = reduce(add, answer)

    assert (answer.text, ending_of(answer)) == ("Yes.", "complete")
    assert len(sim.seen(marker)) == 3


def test_the_built_in_agent_retries_a_call_that_had_only_reasoned(server, thread):
    reply = Reply("Yes.", reasoning="One two three", fault=Fault(kind="error", after=2, times=1))

    assert text_of(server.ask(script(reply, text=thread), thread)) == "Yes."
    assert server.history(thread)[1:] == [("assistant", "Yes.")]


def test_a_stream_is_not_retried_once_it_has_given_text(sim):
    reply = Reply("One two three", fault=Fault(kind="error", after=2, times=1))

    with pytest.raises(Exception, match="server had an error"):
        list(model().stream(script(reply, text=(marker := new_id()))))
    assert len(sim.seen(marker)) == 1


def test_an_organisation_that_is_not_verified_goes_without_summaries(sim):
    unverified, marker = chat_model("openai", api_key="sk-unverified"), new_id()

    for _ in range(2):
        unverified.invoke(marker, reasoning={"effort": "low", "summary": "auto"})

    assert [seen.status for seen in sim.seen(marker)] == [400, 200, 200]
    assert sim.seen(marker)[-1].body["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize("name", ["groq", "openai_chat", "anthropic"])
async def test_a_lost_connection_is_the_providers_failure_in_any_graph(sim, name):
    question = script(Reply(tokens=9, fault=Fault(kind="cut", after=3)))

    error = (await call_in_a_run(MODELS[name](sim.url), question)).result

    assert failures.raised_by_provider(error)
    assert failures.explain(error).code == "provider_cut_off"


def test_a_nodes_own_request_is_not_taken_for_a_providers():
    request = httpx.Request("POST", "https://mail.example/v3/messages", json={"to": "Ada"})

    assert not failures.raised_by_provider(httpx.ReadError("lost", request=request))
    assert not failures.raised_by_provider(httpx.ReadError("lost"))


def test_the_simulator_takes_azures_deployment_for_the_model(sim):
    azure = AzureChatOpenAI(
        azure_deployment="mine", azure_endpoint=sim.url, api_key="k", api_version="1"
    )

    assert azure.invoke(script(Reply("Yes."))).text == "Yes."


def test_an_error_in_a_list_gives_its_message():
    with pytest.raises(Exception, match="400") as raised:
        model().invoke(script(Reply(fault=Fault(status=400), quirks=["errors_in_list"])))

    assert failures.explain(raised.value).message.endswith("(The request could not be accepted.)")


@pytest.mark.parametrize("name", BASE_MODELS)
def test_the_query_of_an_address_is_kept(sim, name):
    path = "" if name in ("anthropic", "groq") else "/v1"
    chat_model(name, base_url=f"{sim.url}{path}?api-version=2027-01").invoke(marker := new_id())

    assert sim.seen(marker)[0].query == {"api-version": "2027-01"}


def test_only_openai_is_told_the_organisation(sim, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-mine")
    marker = new_id()

    for name in "openai", "compatible:llama":
        chat_model(name).invoke(marker)

    sent = [[v for v in seen.headers.values() if v.endswith("-mine")] for seen in sim.seen(marker)]
    assert sent == [["org-mine", "proj-mine"], []]


@pytest.mark.parametrize(("options", "sent"), [({}, 64_000), ({"max_tokens": 4096}, 4096)])
def test_a_claude_that_is_too_new_to_be_known_has_room_to_answer(sim, options, sent):
    with pytest.raises(Exception, match="404"):
        chat_model("anthropic:claude-sonnet-9", **options).invoke(marker := new_id())

    assert sim.seen(marker)[0].body["max_tokens"] == sent


def test_a_prompt_that_the_server_cut_silently_is_an_overflow(server, sim, thread):
    local = {"llm_provider": "compatible", "llm_model": f"{new_id()}-4k"}

    response = server.post(script(Reply("Yes."), text="word " * 30_000), thread, **local)
    assert server.run(response.headers["x-run-id"])["error"]["code"] == "context_overflow"

    assert text_of(server.ask(script(Reply("Fine."), text=thread), thread, **local)) == "Fine."
    assert sim.seen(thread)[-1].turns[0].text.startswith("A summary of our conversation")
