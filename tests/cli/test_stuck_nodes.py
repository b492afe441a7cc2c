from concurrent.futures import ThreadPoolExecutor

from tests.support.server import wait_until
from tests.support.turns import cancel

GRAPH = """
import pathlib, time
from langgraph.graph import MessagesState, StateGraph

def fetch(state):
    pathlib.Path("stuck").touch()
    time.sleep(300)

async def crunch(state):
    while not pathlib.Path("released").exists():
        time.sleep(0.02)

threaded = StateGraph(MessagesState).add_node(fetch).set_entry_point("fetch")
blocking = StateGraph(MessagesState).add_node(crunch).set_entry_point("crunch")
"""


def start(serve, graph, thread):
    server = serve("--graph", f"g.py:{graph}", files={"g.py": GRAPH})
    body = {"assistant_id": "agent", "input": {"messages": ["Hi"]}}
    server.http.post("/threads", json={"thread_id": thread}).raise_for_status()
    return server, lambda: server.http.post(f"/threads/{thread}/runs", json=body).json()["run_id"]


def test_a_stuck_sync_node_does_not_outlast_sigterm(serve, thread):
    server, run = start(serve, "threaded", thread)
    run_id = run()
    wait_until((server.folder / "stuck").exists)
    cancel(server, run_id)

    server.process.terminate()

    assert server.process.wait(20) == 0
    assert "the node 'fetch' is stuck at" in server.log
    assert "blocking the event loop" not in server.log


def test_a_node_that_blocks_the_loop_is_named_once(serve, thread):
    server, run = start(serve, "blocking", thread)
    with ThreadPoolExecutor() as pool:
        run_id = pool.submit(run)
        try:
            wait_until(lambda: "The node 'crunch' is blocking the event loop" in server.log)
        finally:
            (server.folder / "released").touch()

    assert server.ended(run_id.result())["status"] == "completed"
    assert server.log.count("is blocking") == server.log.count("g.py:1") == 1
