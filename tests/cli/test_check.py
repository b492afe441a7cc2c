import socket

from tests.support.shop import Shop

CONFIG = """
[agents.agent]
tools = ["web", "up", "down"]
skills = ["absent"]

[agents.other]
model = "openai:default"

[agents.keyless]
model = "groq:default"

[agents.mine]
graph = "mine.py:make"

[tools.up]
type = "http"
method = "POST"
url = "${UP}/refunds"

[tools.down]
type = "http"
url = "${DOWN}/orders"
"""
MINE = """
from langgraph.graph import START, MessagesState, StateGraph

def make():
    return StateGraph(MessagesState).add_node("a", lambda _: {}).add_edge(START, "a")
"""


def test_each_key_and_host_is_tried_and_no_tool_is_called(serve):
    with Shop() as shop, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"UP": shop.url, "DOWN": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        keys = {"OPENAI_API_KEY": "bad-key-1", "TAVILY_API_KEY": "bad-key-2", "GROQ_API_KEY": None}
        files = {"tailrace.toml": CONFIG, "mine.py": MINE}
        checked = serve(env=env | keys, files=files, start=False).command("check")
    report = " ".join(checked.stdout.split())
    assert (checked.returncode, checked.stderr, shop.requests) == (1, "", [])
    for finding in (
        "agents.agent ok model",
        "failed tools.web Tavily refused the API key",
        "ok tools.up",
        "failed tools.down",
        "failed skills.absent There is no skill",
        "agents.other failed model",
        "OPENAI_API_KEY",
        "agents.keyless failed model There is no API key for Groq",
        "agents.mine ok graph",
    ):
        assert finding in report
    assert "bad-key" not in report


def test_a_mistake_stops_the_server_with_a_message(serve):
    files = {"tailrace.toml": '[agents.a]\nsub_agents = ["b"]'}
    served = serve(files=files, start=False).command("serve", "--port", "0")
    assert served.returncode == 1
    assert served.stderr.startswith("Error: tailrace.toml: agents.a.sub_agents: There is no agent")


def test_the_file_may_name_the_graphs_of_langgraph_json(serve):
    files = {
        "tailrace.toml": 'default_agent = "mine"',
        "langgraph.json": '{"graphs": {"mine": "./mine.py:make"}}',
    }
    checked = serve(files=files, start=False).command("check", "--offline")
    assert (checked.returncode, checked.stdout) == (0, "tailrace.toml is valid.\n")


def test_no_graph_is_dropped_for_want_of_a_name(serve):
    graphs = "--graph", "a.py:graph", "--graph", "b.py:graph"
    checked = serve(start=False).command("check", "--offline", *graphs)
    assert "Two graphs are called 'agent'" in checked.stderr
