import asyncio
import operator
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, MessagesState, StateGraph
from sqlalchemy import func, select

from tailrace.db import schema
from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.unpacker import Unpacker
from tailrace.db.outbox import Outbox, write_rows
from tailrace.records import ThreadKey
from tests.support.server import new_id


def on(thread):
    return {"configurable": {"thread_id": thread}}


def graph_of(node, database, state=MessagesState, owner="default"):
    builder = StateGraph(state).add_node("node", node).add_edge(START, "node")
    return builder.compile(Checkpointer(database, owner))


def stored_bytes(database, thread):
    columns = [
        schema.blobs.c.data,
        schema.list_edits.c.data,
        schema.checkpoints.c.body,
        schema.checkpoint_writes.c.value,
    ]
    with database.transaction(write=False) as connection:
        sizes = (
            select(func.sum(func.length(c))).where(c.table.c.thread_id == thread) for c in columns
        )
        return sum(connection.scalar(size) or 0 for size in sizes)


async def test_it_passes_langgraphs_conformance_suite(database):
    @checkpointer_test(name="Tailrace")
    async def checkpointer():
        yield Checkpointer(database, new_id())

    report = await validate(checkpointer)

    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()


@pytest.mark.parametrize("keep", [None, 30], ids=["growing", "trimmed"])
async def test_a_thread_grows_by_what_is_new_in_it(database, thread, keep):
    def answer(state):
        dropped = state["messages"][:-keep] if keep else []
        return {
            "messages": [
                *(RemoveMessage(m.id) for m in dropped),
                AIMessage("".join(new_id() for _ in range(20))),
            ]
        }

    sizes = []
    for _ in range(60):
        await graph_of(answer, database).ainvoke({"messages": ["Hi"]}, on(thread))
        sizes.append(stored_bytes(database, thread))

    assert sizes[59] - sizes[39] < (sizes[39] - sizes[19]) * 1.05
    assert sizes[59] - sizes[58] < 3500


async def test_an_edit_that_reuses_an_id_leaves_history_intact(database, thread):
    def shout(state):
        state["messages"][0].content += "!"
        return {"messages": [AIMessage("Yes.")]}

    for _ in range(4):
        await graph_of(shout, database).ainvoke({"messages": ["Hi"]}, on(thread), durability="sync")

    history = [state async for state in graph_of(shout, database).aget_state_history(on(thread))]
    firsts = [state.values["messages"][0].content for state in history if not state.next]
    assert firsts == ["Hi!!!!", "Hi!!!", "Hi!!", "Hi!"]


@pytest.mark.parametrize("texts", [["Hi"] * 300, ["Hi", "x" * 600_000]], ids=["many", "large"])
async def test_a_message_that_is_packed_in_a_thread_may_be_edited_in_place(database, thread, texts):
    def edit(state):
        state["messages"][0].content = "Edited"
        return {"messages": [AIMessage("Done")]}

    await graph_of(edit, database).ainvoke({"messages": texts}, on(thread), durability="sync")

    history = graph_of(edit, database).aget_state_history(on(thread))
    states = [[m.content for m in state.values["messages"]] async for state in history]
    assert states == [["Edited", *texts[1:], "Done"], texts, []]


async def test_a_stop_while_values_are_packed_in_a_thread_loses_none(database, thread):
    saver, notes = Checkpointer(database, "default", write_behind=True), ["note"] * 300
    checkpoint = empty_checkpoint() | {"channel_values": {"notes": notes}}
    address = {"configurable": {"thread_id": thread, "checkpoint_id": checkpoint["id"]}}
    puts = [
        asyncio.create_task(saver.aput(on(thread), checkpoint, {}, {"notes": 1})),
        asyncio.create_task(saver.aput_writes(address, [("more", notes)], "task")),
    ]
    await asyncio.sleep(0)

    assert all(put.cancel() for put in puts)
    await asyncio.wait(puts)

    assert all(put.cancelled() for put in puts)
    saved = await saver.aget_tuple(on(thread))
    assert saved.checkpoint["channel_values"] == {"notes": notes}
    assert saved.pending_writes == [("task", "more", notes)]


async def test_forks_keep_their_own_values(database, thread):
    class Tally(TypedDict):
        words: Annotated[list[str], operator.add]

    graph = graph_of(lambda state: {"words": ["."]}, database, Tally)
    await graph.ainvoke({"words": [*"abcde"]}, on(thread))
    fork = (await graph.aget_state(on(thread))).config
    ends = []
    for word in "left", "right":
        await graph.ainvoke({"words": [word]}, fork)
        ends.append((await graph.aget_state(on(thread))).config)

    states = [await graph_of(lambda _: {}, database, Tally).aget_state(end) for end in ends]
    assert ["".join(state.values["words"]) for state in states] == ["abcde.left.", "abcde.right."]


async def test_a_turn_is_not_lost_to_a_clock_that_is_behind(database, thread):
    graph = graph_of(lambda _: {}, database)
    await graph.ainvoke({"messages": ["one"]}, on(thread))
    saved = await graph.checkpointer.aget_tuple(on(thread))
    ahead = f"{int(saved.checkpoint['id'][:8], 16) + 3:08x}{saved.checkpoint['id'][8:]}"
    await graph.checkpointer.aput(
        saved.config, saved.checkpoint | {"id": ahead}, saved.metadata, {}
    )

    await graph.ainvoke({"messages": ["two"]}, on(thread))

    assert len((await graph.aget_state(on(thread))).values["messages"]) == 2


async def test_owners_do_not_share_a_thread_id(database, thread):
    await graph_of(lambda _: {}, database, owner="a").ainvoke({"messages": ["Hi"]}, on(thread))

    assert await Checkpointer(database, "b").aget_tuple(on(thread)) is None
    assert [saved async for saved in Checkpointer(database, "b").alist(None)] == []


async def test_a_sync_graph_in_another_thread_can_use_it(database, thread):
    graph = graph_of(lambda _: {"messages": [AIMessage("Yes.")]}, database)
    await asyncio.to_thread(graph.invoke, {"messages": ["Hi"]}, on(thread))

    assert len(await asyncio.to_thread(lambda: [*graph.get_state_history(on(thread))])) == 3


ITEMS = st.sampled_from(
    [
        *(HumanMessage(text, id="same") for text in ("a", "b\0", "c" * 100, "")),
        AIMessage(
            [{"type": "text", "text": "x"}],
            id="1",
            tool_calls=[{"name": "t", "args": {}, "id": "c"}],
        ),
        ToolMessage(
            "r", tool_call_id="c", artifact={"at": datetime(2027, 1, 1, tzinfo=UTC), "b": b"\xff"}
        ),
        ChatMessage("other", role="narrator"),
        AIMessage("extra", id="2", unknown_field=[1]),
        "word",
        {"nested": [1, {"deep": None}]},
        None,
        1.5,
    ]
)
KEYS = st.sampled_from(["messages", "x\0", "a", "b", "long" * 150])
VALUES = st.recursive(
    st.lists(ITEMS, max_size=14) | st.lists(st.integers(0, 3)) | st.just("text" * 200),
    lambda inner: st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(VALUES, min_size=1, max_size=8))
def test_any_series_of_values_comes_back_as_it_was(database, values):
    key, outbox = ThreadKey("default", new_id()), Outbox()
    packer = Packer(key, outbox)
    packed = [packer.pack_channel(value, "messages", "") for value in values]

    with database.transaction(write=True) as connection:
        write_rows(connection, outbox.peek()[0])
        together = Unpacker(connection, key, packed)
        assert [together.unpack(each) for each in packed] == values
        assert Unpacker(connection, key, packed[-1:]).unpack(packed[-1]) == values[-1]


class Table:
    """Like a NumPy array or a DataFrame, it compares cell by cell."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise ValueError("The truth value of a table is ambiguous.")


@pytest.mark.parametrize("artifact", [Table(), {}], ids=["table", "empty"])
async def test_a_tools_artifact_comes_back(database, thread, artifact):
    result = ToolMessage("Found.", tool_call_id="a", artifact=artifact)
    graph = graph_of(lambda _: {"messages": [result]}, database)
    await graph.ainvoke({"messages": ["Hi"]}, on(thread))

    stored = (await graph.aget_state(on(thread))).values["messages"][-1]
    assert type(stored.artifact) is type(artifact)
