"""Every dialect, through LangChain's chat models and so through the real SDKs."""

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_groq import ChatGroq
from langchain_openai import ChatOpenAI

from tailrace.testing import Call, Fault, Reply, demo_responder, script


def search(query: str = "") -> str:
    """Look something up."""
    return f"Found {query} at https://example.com/result-1"


@pytest.fixture(params=["anthropic", "responses", "chat", "groq"])
def service(request):
    return request.param


@pytest.fixture
def model(sim, service):
    options = {"api_key": "key", "max_retries": 0}
    if service == "anthropic":
        options.update(base_url=sim.url, max_tokens=999, require_finish_signal=True)
        return ChatAnthropic(model="claude-sonnet-5-6", **options)
    if service == "groq":
        return ChatGroq(model="openai/gpt-oss-120b", base_url=sim.url, **options)
    options.update(base_url=f"{sim.url}/v1", stream_usage=True, require_finish_signal=True)
    if service == "responses":
        return ChatOpenAI(model="gpt-6.2-sol", use_responses_api=True, store=False, **options)
    return ChatOpenAI(model="local", use_responses_api=False, **options)


@pytest.mark.parametrize("stream", [True, False])
def test_an_agent_runs_two_turns(sim, model, service, stream):
    answer = Reply('  Two\n\nlines, "é" \0 ', reasoning="Now answer.")
    calls = [Call("search", query="a long enough query"), Call("search")]
    question = script(Reply("Looking.", reasoning="I should look.", calls=calls), answer)
    agent = create_agent(model, [search], system_prompt="Be brief.")

    def run(messages):
        modes = ["values", "messages"] if stream else ["values"]
        items = agent.stream({"messages": messages}, stream_mode=modes)
        return [value for mode, value in items if mode == "values"][-1]["messages"]

    messages = run([question])
    assert [call["args"] for call in messages[1].tool_calls] == [c.arguments for c in calls]
    assert messages[-1].text == answer.answer
    assert messages[-1].usage_metadata["input_tokens"] > 0
    assert "scripted" in run([*messages, "Thanks"])[-1].text

    last = sim.requests[-1]
    assert (last.service, last.key, last.status) == (service, "key", 200)
    assert bool(last.body.get("stream")) == stream
    assert (last.system, last.tools) == ("Be brief.", ["search"])
    roles = [turn.role for turn in last.turns]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert [turn.call_id for turn in last.turns[2:4]] == [call.id for call in last.turns[1].calls]
    assert not any(seen.disconnected for seen in sim.requests)


def test_no_tools_means_no_calls(model):
    assert not model.invoke(script(Reply(calls=[Call("search")]))).tool_calls


@pytest.mark.parametrize("results", [[], ["one", "one"], ["one", "other"]])
def test_each_call_needs_exactly_one_result(sim, model, results):
    asked = AIMessage("", tool_calls=[{"id": "one", "name": "search", "args": {}}])
    answers = [ToolMessage("Found", tool_call_id=call) for call in results]
    with pytest.raises(Exception, match="400"):
        model.invoke([HumanMessage("Hi"), asked, *answers, HumanMessage("Again")])
    assert "tool" in sim.requests[0].error


def test_overflow_is_recognised(sim, model):
    sim.context_window = 100
    with pytest.raises(ContextOverflowError):
        list(model.stream("word " * 200))


@pytest.mark.parametrize("kind", ["error", "cut", "end"])
def test_a_stream_breaks_after_its_tokens(model, service, kind):
    question = script(Reply(tokens=9, fault=Fault(kind=kind, after=3, times=1)))
    text, failed = "", False
    try:
        for chunk in model.stream(question):
            text += chunk.text
    except Exception:
        failed = True
    assert text == "w0 w1 w2 "
    # ChatGroq does not notice a stream that ends without its finish reason.
    assert failed or (service, kind) == ("groq", "end")
    assert model.invoke(question).text == Reply(tokens=9).answer


def test_the_stop_reason_can_be_set(model):
    *chunks, last = model.stream(script(Reply("Cut", stop="max_tokens")))
    metadata = str(sum(chunks, last).response_metadata)
    assert any(word in metadata for word in ("max_tokens", "max_output_tokens", "length"))


def test_the_demo_searches_and_then_cites(sim, model):
    def unpaced(seen):
        reply = demo_responder(seen)
        return Reply(reply.text, calls=reply.calls)

    sim.responder = unpaced
    messages = create_agent(model, [search]).invoke({"messages": ["Why?"]})["messages"]
    assert messages[1].tool_calls[0]["args"] == {"query": "Why?"}
    assert "scripted" in messages[-1].text.splitlines()[0]
    assert "(https://example.com/result-1)" in messages[-1].text
