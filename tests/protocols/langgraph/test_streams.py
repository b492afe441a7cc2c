"""What a run's stream holds, in each mode, and how it is joined."""

import functools
import operator
import signal

import pytest
from langchain_core.messages import AIMessageChunk
from langgraph_sdk import get_client, get_sync_client
from langgraph_sdk.errors import BadRequestError, UnprocessableEntityError

from tailrace.testing import Call, Fault, Reply, script
from tests.protocols.langgraph.talk import (
    asking,
    data_of,
    held,
    kinds,
    said,
    text_in,
    until_text,
)
from tests.support.server import new_id, wait_until

TUPLES = "messages-tuple"


def searching():
    look = Reply("Looking.", reasoning="Let me see.", calls=[Call("TavilySearch", query="tides")])
    return asking(look, Reply("The Moon."))


def test_a_tool_call_in_every_main_mode(client, thread):
    created = []
    parts = [
        *client.runs.stream(
            thread,
            "agent",
            input=searching(),
            stream_mode=["values", "updates", TUPLES, "tools"],
            on_run_created=created.append,
        )
    ]
    assert (parts[0].event, parts[-1].event) == ("metadata", "end")
    assert created == [{"run_id": parts[0].data["run_id"], "thread_id": thread}]
    assert len({part.id for part in parts}) == len(parts)
    assert [[*update] for update in data_of(parts, "updates")] == [["model"], ["tools"], ["model"]]
    assert [each["event"] for each in data_of(parts, "tools")] == ["on_tool_start", "on_tool_end"]
    final = data_of(parts, "values")[-1]
    assert kinds(final) == ["human", "ai", "tool", "ai"]
    assert final == client.threads.get_state(thread)["values"]

    tuples = data_of(parts, "messages")
    _, call, result, answer = final["messages"]
    assert [*dict.fromkeys(m["id"] for m, _ in tuples)] == [call["id"], result["id"], answer["id"]]
    assert {meta["langgraph_node"] for _, meta in tuples} == {"model", "tools"}
    chunks = (AIMessageChunk(**chunk) for chunk, _ in tuples if chunk["id"] == call["id"])
    whole = functools.reduce(operator.add, chunks)
    assert (whole.text, whole.tool_calls) == ("Looking.", call["tool_calls"])
    assert whole.additional_kwargs["reasoning_content"] == "Let me see."
    assert whole.usage_metadata == call["usage_metadata"]


async def test_the_async_client_gets_any_text_unchanged(server):
    text = 'A "quote", 100% %s %b, a\u2028break,\na line and 🌊'
    async with get_client(url=server.url, api_key=None) as client:
        stream = client.runs.stream(None, "agent", input=asking(Reply(text)), stream_mode=TUPLES)
        assert text_in([part async for part in stream]) == text


def test_the_messages_mode_is_cumulative(client, thread):
    parts = [*client.runs.stream(thread, "agent", input=searching(), stream_mode="messages")]
    partial = [message for (message,) in data_of(parts, "messages/partial")]
    complete = [message for (message,) in data_of(parts, "messages/complete")]
    assert [message["content"].strip() for message in partial[-2:]] == ["The", "The Moon."]
    assert partial[-3]["tool_calls"] == complete[0]["tool_calls"]
    assert [message["type"] for message in complete] == ["ai", "tool", "ai"]
    assert [[*each] for each in data_of(parts, "messages/metadata")] == [
        [m["id"]] for m in complete
    ]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_custom_events_and_updates_of_a_subgraph(client, thread, subgraphs):
    stream = client.runs.stream(
        thread,
        "tally",
        input={"steps": []},
        context={"user": "ann"},
        config={"configurable": {"note": "n", "thread_id": "other", "__pregel_checkpointer": 1}},
        stream_mode=["custom", "updates"],
        stream_subgraphs=subgraphs,
    )
    inside = [("custom|nested", "from inside"), ("updates|nested", {"inner": None})]
    assert [(part.event.split(":")[0], part.data) for part in stream][1:-1] == [
        ("custom", {"user": "ann"}),
        ("updates", {"first": {"steps": ["first"], "note": "n"}}),
        *(inside if subgraphs else []),
        ("updates", {"nested": {"note": "n"}}),
        ("updates", {"last": {"steps": ["last"]}}),
    ]


def test_a_subgraphs_message_streams_only_when_asked_for(client):
    def messages(**options):
        input = asking(Reply("One two."))
        parts = client.runs.stream(None, "team", input=input, stream_mode=TUPLES, **options)
        return [(p.event.split(":")[0], p.data[0]["type"]) for p in [*parts][1:-1]]

    assert messages() == [("messages", "ai"), ("messages", "ai")]
    streamed = messages(stream_subgraphs=True)
    assert streamed == [("messages|speaker", "AIMessageChunk")] * 3 + [("messages", "ai")]


def test_a_sub_agent_is_a_subgraph(client):
    task = script(Reply("Inner."))
    input = asking(Reply(calls=[Call("researcher", task=task)]), Reply("Outer."))
    stream = functools.partial(client.runs.stream, None, "agent", input=input, stream_mode=TUPLES)
    assert text_in(stream()) == "Outer."
    inner = [p for p in stream(stream_subgraphs=True) if p.event.startswith("messages|tools:")]
    assert "".join(part.data[0]["content"] for part in inner) == "Inner."


def test_the_debugging_modes_hide_an_exceptions_text(client, thread):
    modes = ["tasks", "checkpoints", "debug"]
    parts = [*client.runs.stream(thread, "tally", input={"fail": True}, stream_mode=modes)]
    assert {part.event for part in parts} == {"metadata", *modes, "error"}
    assert "ValueError" in parts[-1].data["message"]
    history = client.threads.get_history(thread)
    assert any(task["error"] for state in history for task in state["tasks"])
    assert "private detail" not in str(parts) + str(history)
    assert "Checkpointer" not in str(parts)


def test_a_failure_ends_with_an_error(client, thread):
    input = asking(Reply(tokens=5, fault=Fault(kind="error", after=2)))
    parts = [*client.runs.stream(thread, "agent", input=input, stream_mode=TUPLES)]
    assert text_in(parts) == "w0 w1 "
    assert (parts[-1].event, [*parts[-1].data]) == ("error", ["error", "message"])
    assert client.runs.get(thread, parts[0].data["run_id"])["status"] == "error"
    assert client.threads.get(thread)["status"] == "error"
    assert kinds(client.runs.wait(thread, "agent", input=said("Next"))) == ["human", "ai"] * 2


def test_joining_after_any_event_gives_the_rest(client, thread):
    modes = ["values", TUPLES, "messages", "tools"]
    parts = [*client.runs.stream(thread, "agent", input=searching(), stream_mode=modes)]
    join = functools.partial(client.runs.join_stream, thread, parts[0].data["run_id"])
    assert [*join()] == [*join(last_event_id="-1")] == parts
    for seen, part in enumerate(parts, 1):
        assert [*join(last_event_id=part.id)] == parts[seen:]
    first_word = next(p for p in parts if p.event == "messages" and p.data[0]["content"] == "The")
    assert text_in(join(last_event_id=first_word.id, stream_mode=TUPLES)) == " Moon."
    with pytest.raises(BadRequestError, match="Last-Event-ID"):
        [*join(last_event_id="yesterday")]


def test_a_live_run_is_rejoined_without_a_gap(client, sim, thread):
    stream = client.runs.stream(thread, "agent", input=held(thread), stream_mode=TUPLES)
    before = until_text(stream, "w1")
    stream.close()
    joined = client.runs.join_stream(thread, before[0].data["run_id"], last_event_id=before[-1].id)
    sim.release(thread)
    assert text_in([*before, *joined]) == Reply(tokens=4).answer


def test_the_client_reconnects_by_itself_and_hears_of_a_crash(serve):
    server, thread = serve(), new_id()
    with get_sync_client(url=server.url, api_key=None) as client:
        stream = client.runs.stream(
            thread, "agent", input=held(thread), stream_mode=TUPLES, if_not_exists="create"
        )
        until_text(stream, "w1")
        server.restart(signal.SIGKILL)
        last = [*stream][-1]
    assert (last.event, last.data["error"]) == ("error", "interrupted")


@pytest.mark.parametrize("joined", [False, True])
def test_leaving_cancels_a_run_if_asked_to(client, thread, joined):
    if joined:
        run_id = client.runs.create(thread, "agent", input=held(thread))["run_id"]
        stream = client.runs.join_stream(
            thread, run_id, cancel_on_disconnect=True, stream_mode=TUPLES
        )
    else:
        stream = client.runs.stream(
            thread, "agent", input=held(thread), stream_mode=TUPLES, on_disconnect="cancel"
        )
    run_id = until_text(stream, "w1")[0].data["run_id"]
    stream.close()
    wait_until(lambda: client.runs.get(thread, run_id)["status"] == "interrupted", timeout=10)


def test_another_protocols_run_can_be_joined(client, server):
    thread = new_id()
    run_id = server.post(script(Reply("From afar.")), thread).headers["X-Run-Id"]
    assert text_in(client.runs.join_stream(thread, run_id)) == "From afar."
    assert kinds(client.runs.join(thread, run_id)) == ["human", "ai"]


def test_an_unknown_mode_is_refused_with_the_known_ones(client):
    with pytest.raises(UnprocessableEntityError, match="messages-tuple"):
        [*client.runs.stream(None, "agent", input=said("Hi"), stream_mode="events")]
