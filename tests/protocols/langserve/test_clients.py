"""The real `RemoteRunnable` clients."""

import operator
from functools import reduce

import httpx
import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langserve import RemoteRunnable

from tailrace.testing import Call, Reply, script
from tests.support.programs import run_node

ANSWER = "The Moon causes them."
QUESTION = script(Reply(calls=[Call("TavilySearch", query="tides")]), Reply(ANSWER))
INPUT = {"messages": [HumanMessage(QUESTION)]}


@pytest.fixture
def remote(runnables):
    return lambda name="agent": RemoteRunnable(f"{runnables.url}/{name}")


def test_invoke_gives_message_objects(remote):
    messages = remote().invoke(INPUT)["messages"]
    assert [*map(type, messages)] == [HumanMessage, AIMessage, ToolMessage, AIMessage]
    assert messages[1].tool_calls[0]["args"] == {"query": "tides"}
    assert messages[-1].content == ANSWER


def test_a_conversation_can_be_sent_back(remote):
    history = remote().invoke(INPUT)["messages"]
    again = remote().invoke({"messages": [*history, HumanMessage(script(Reply("Yes.")))]})
    assert [message.id for message in again["messages"][:4]] == [m.id for m in history]
    assert again["messages"][-1].content == "Yes."


def test_batch(remote):
    questions = [script(Reply(f"Answer {n}")) for n in range(20)]
    assert remote("rag").batch(questions) == [f"Answer {n}" for n in range(20)]


def test_stream(remote):
    assert [next(iter(chunk)) for chunk in remote().stream(INPUT)] == ["model", "tools", "model"]
    chunks = [*remote("gpt").stream(script(Reply(ANSWER)))]
    assert len(chunks) > 3
    assert reduce(operator.add, chunks).content == ANSWER


async def test_stream_log_with_a_tool_and_claude(remote):
    log = reduce(operator.add, [patch async for patch in remote().astream_log(INPUT)]).state
    assert log["logs"]["TavilySearch"]["type"] == "tool"
    calling, answering = (entry for entry in log["logs"].values() if entry["type"] == "llm")
    assert reduce(operator.add, calling["streamed_output"]).tool_calls[0]["args"] == {
        "query": "tides"
    }
    assert answering["streamed_output_str"] == ["The", " Moon", " causes", " them.", ""]
    assert log["final_output"]["model"]["messages"][0].content == ANSWER


async def test_stream_log_of_a_tool_alone(remote):
    patches = [patch async for patch in remote("weather").astream_log({"city": "Oslo"})]
    log = reduce(operator.add, patches).state
    assert (log["type"], log["final_output"]) == ("tool", "Sunny in Oslo")


async def test_stream_events(remote):
    stream = remote().astream_events(INPUT, version="v2", include_types=["chat_model"])
    chunks = [event["data"]["chunk"] async for event in stream if "chunk" in event["data"]]
    assert {*map(type, chunks)} == {AIMessageChunk}
    assert "".join(chunk.content for chunk in chunks) == ANSWER


def test_a_failure_is_raised(remote):
    with pytest.raises(httpx.HTTPStatusError, match="RuntimeError"):
        [*remote("failing").stream({"value": 1})]
    with pytest.raises(httpx.HTTPStatusError, match="RuntimeError"):
        remote("failing").invoke({"value": 1})


def test_the_clients_default_recursion_limit_does_not_cut_a_run_short(remote):
    steps = [Reply(calls=[Call("weather", city=f"City {n}")]) for n in range(14)]
    output = remote("react").invoke({"messages": [HumanMessage(script(*steps, Reply("Done.")))]})
    assert output["messages"][-1].text == "Done."


def test_as_a_node_of_the_callers_graph(remote):
    builder = StateGraph(MessagesState).add_node("remote", remote()).add_edge(START, "remote")
    assert builder.compile().invoke(INPUT)["messages"][-1].content == ANSWER


def test_the_js_client(runnables):
    seen = run_node("langserve", "client.js", runnables.url, QUESTION)
    assert [kind for kind, _ in seen["invoked"]] == ["human", "ai", "tool", "ai"]
    assert seen["invoked"][-1][1] == ANSWER
    assert [output["numbers"][-1] for output in seen["batch"]] == [3, 11]
    assert seen["nodes"] == ["model", "tools", "model"]
    assert seen["logs"] == [["llm", ""], ["tool", ""], ["llm", ANSWER]]
    assert "".join(seen["tokens"]) == ANSWER
    assert seen["classes"] == "SystemMessage ChatMessage HumanMessage"
    assert "RuntimeError" in seen["failure"]
