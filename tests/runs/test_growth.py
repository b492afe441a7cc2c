"""What a long run costs in memory and on disk grows with what changed at each step."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.server import new_id

GRAPH = """
import os
from typing import Annotated
from langgraph.graph import MessagesState, StateGraph

class State(MessagesState):
    left: int
    size: int
    files: Annotated[dict, lambda old, new: old | new]
    records: Annotated[dict, lambda old, new: old | new]
    memory: dict

def text(size):
    return os.urandom(size // 2).hex()

async def talk(state):
    return {"messages": [("ai", text(state["size"]))], "left": state["left"] - 1}

async def edit(state):
    names = [f"/{n}" for n in range(100)] if not state["files"] else ["/todo"]
    size = 5000 if len(names) > 1 else 10
    notes = state.get("memory", {}).get("user", {}).get("notes", [])
    return {
        "files": {name: text(size) for name in names},
        "records": {name: {"content": text(size), "encoding": "utf-8"} for name in names},
        "memory": {"user": {"notes": [*notes, text(1000)]}},
        "left": state["left"] - 1,
    }

def loop(step):
    graph = StateGraph(State).add_node("step", step).set_entry_point("step")
    return graph.add_conditional_edges("step", lambda s: "step" if s["left"] else "__end__")

talker, editor = loop(talk), loop(edit)
"""
MB = 2**20


@pytest.fixture(scope="module")
def server(serve_for_module):
    graphs = "--graph", "talker=g.py:talker", "--graph", "editor=g.py:editor"
    return serve_for_module(*graphs, files={"g.py": GRAPH})


def body(agent, steps, size=0, **fields):
    return {
        "assistant_id": agent,
        "input": {"messages": [], "left": steps, "size": size},
        "config": {"recursion_limit": 1000},
        "if_not_exists": "create",
        **fields,
    }


def with_memory_growth(server, action):
    """The action's result, and how far it raised the server's peak of memory."""
    process = Path(f"/proc/{server.process.pid}")
    if not process.exists():
        pytest.skip("A process's peak of memory is read from Linux's /proc.")

    def peak():
        return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    (process / "clear_refs").write_text("5")
    before = peak()
    return action(), peak() - before


def stored_bytes(server):
    columns = "blobs.data list_edits.data checkpoints.body checkpoint_writes.value log_pages.events"
    with closing(sqlite3.connect(server.data / "tailrace.db")) as database:
        queries = (f"SELECT total(length({c})) FROM {c.split('.')[0]}" for c in columns.split())
        return sum(database.execute(query).fetchone()[0] for query in queries)


def data_of(stream, name):
    return [
        json.loads(frame.split("\n")[1].removeprefix("data: "))
        for frame in stream.text.split("\n\n")
        if frame.startswith(f"event: {name}\n")
    ]


def test_a_long_runs_states_are_not_all_kept_in_memory(server, thread):
    """Together they are 225 MB."""
    path = f"/threads/{thread}"

    def post(route, json):
        return server.http.post(f"{path}/{route}", json=json).raise_for_status().json()

    def join():
        (run,) = server.runs(thread_id=thread)
        return server.http.get(f"{path}/runs/{run['id']}/join").json()

    values, to_run = with_memory_growth(
        server, lambda: post("runs/wait", body("talker", 150, 20_000))
    )
    joined, to_join = with_memory_growth(server, join)
    history, to_list = with_memory_growth(
        server, lambda: post("history", {"limit": 1000, "select": ["metadata", "values.left"]})
    )

    assert len(values["messages"]) == 150
    assert joined == values
    assert [state["metadata"]["step"] for state in history] == [*range(150, -2, -1)]
    assert [state["values"] for state in history[:151]] == [{"left": n} for n in range(151)]
    assert max(to_run, to_join, to_list) < 50 * MB


def test_each_state_is_streamed_whole_live_and_again_from_the_stored_log(server, thread):
    asked = body("talker", 30, 10_000, stream_mode=["values", "debug"])
    live = server.http.post(f"/threads/{thread}/runs/stream", json=asked)
    stored = server.http.get(live.headers["location"])

    states = data_of(live, "values")
    final = server.http.get(f"/threads/{thread}/state").json()["values"]["messages"]
    assert [state["messages"] for state in states] == [final[:n] for n in range(31)]
    assert data_of(stored, "values") == states
    assert data_of(stored, "debug") == data_of(live, "debug") != []


def test_small_edits_to_large_dicts_and_their_lists_take_little_room(server):
    """The state is 1 MB, and each step adds 1 kB. The second run builds on what it loads."""
    path = f"/threads/{new_id()}"
    first = server.http.post(f"{path}/runs/wait", json=body("editor", 30)).json()
    before = stored_bytes(server)

    last = server.http.post(f"{path}/runs/wait", json=body("editor", 30)).json()

    assert stored_bytes(server) - before < 150_000
    assert server.http.get(f"{path}/state").json()["values"] == last
    assert last["records"]["/99"] == first["records"]["/99"]
    assert last["memory"]["user"]["notes"][:30] == first["memory"]["user"]["notes"]
