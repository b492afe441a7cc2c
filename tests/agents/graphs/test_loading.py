"""Every way to name a graph, and what a mistake in one looks like."""

import json
from importlib.util import find_spec

import pytest

from tailrace import Settings, create_app
from tailrace.errors import ConfigError
from tests.support.server import Server

SAYING = """
from langgraph.graph import START, MessagesState, StateGraph

def saying(text):
    builder = StateGraph(MessagesState).add_edge(START, "say")
    return builder.add_node("say", lambda state: {"messages": ("ai", text)})
"""
FORMS = """
import os
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from saying import saying

builder = saying("builder")
own_saver = saying("own_saver").compile(checkpointer=InMemorySaver())
no_saver = saying("no_saver").compile(checkpointer=False)
typed = saying("typed").compile().with_types(input_type=dict)
from_dotenv = saying(os.environ["WORD"])

def function(checkpointer=None):
    return saying("function").compile(checkpointer)

async def coroutine():
    return saying("coroutine")

@contextmanager
def managed():
    yield saying("managed")

def with_runtime(config, runtime: "ServerRuntime"):
    return saying("with_runtime" if runtime.execution_runtime else "not to be run")

@asynccontextmanager
async def per_run(config):
    thread = config["configurable"].get("thread_id", "none")
    yield saying(thread)
    Path(f"closed-{thread}").touch()

@dataclass
class Context:
    word: str = "with_context"

with_context = StateGraph(MessagesState, Context).add_edge(START, "say")
with_context.add_node("say", lambda state, runtime: {"messages": ("ai", runtime.context.word)})
"""
OF_FORMS = [
    *("builder", "own_saver", "no_saver", "typed", "from_dotenv"),
    *("function", "coroutine", "managed", "with_context"),
]
if find_spec("langgraph_sdk.runtime"):  # early versions have no ServerRuntime
    OF_FORMS.append("with_runtime")
FILES = {
    ".env": "\ufeffWORD=from_dotenv\r\n",
    "saying.py": SAYING,
    "forms.py": FORMS,
    "one/graph.py": "from .words import WORD\nfrom saying import saying\ngraph = saying(WORD)",
    "one/words.py": "WORD = 'relative'",
    "two words/graph.py": "import near\nfrom saying import saying\ngraph = saying(near.WORD)",
    "two words/near.py": "WORD = 'sibling'",
    "json.py.d/json.py": "from saying import saying\ngraph = saying('taken_name')",
    "conf/tailrace.toml": '[agents.in_toml]\ngraph = "beside.py:graph"',
    "conf/beside.py": "from saying import saying\ngraph = saying('in_toml')",
}
TARGETS = {name: f"forms.py:{name}" for name in [*OF_FORMS, "per_run"]} | {
    "builder": "forms:builder",
    "relative": "one/graph.py:graph",
    "sibling": "two words/graph.py:graph",
    "taken_name": "json.py.d/json.py:graph",
}


@pytest.fixture(scope="module")
def forms(serve_for_module):
    graphs = [f"--graph={name}={target}" for name, target in TARGETS.items()]
    return serve_for_module("--config=conf/tailrace.toml", *graphs, files=FILES)


@pytest.mark.parametrize("name", [*OF_FORMS, "relative", "sibling", "taken_name", "in_toml"])
def test_it_is_served(forms, chat, name):
    assert chat(name, forms).say("Hello") == name


@pytest.mark.parametrize("name", ["own_saver", "no_saver"])
def test_its_own_checkpointer_is_replaced(forms, chat, name):
    talk = chat(name, forms)
    talk.say("Hello")
    state = forms.http.get(f"/threads/{talk.thread}/state").raise_for_status().json()
    assert [message["content"] for message in state["values"]["messages"]] == ["Hello", name]


def test_a_factory_with_a_config_is_called_for_each_run(forms, chat):
    for talk in chat("per_run", forms), chat("per_run", forms):
        assert talk.say("Hello") == talk.thread
        assert (forms.folder / f"closed-{talk.thread}").exists()


def test_a_langgraph_project_is_served_as_it_is(serve, chat):
    project = {
        "dependencies": [".", "./shared", "langchain_openai"],
        "graphs": {
            "agent": "./src/shop/graph.py:graph",
            "other": {"path": "shop.graph:other", "description": "The other one."},
        },
        "env": "./local.env",
        "store": {"ttl": {"default_ttl": 60}},
    }
    graph = (
        "import os\nfrom saying import saying\nfrom shop.words import WORD\n"
        "graph, other = saying(os.environ['GREETING']), saying(WORD)"
    )
    server = serve(
        files={
            "langgraph.json": "\ufeff" + json.dumps(project),
            "local.env": "GREETING=Welcome",
            "shared/saying.py": SAYING,
            "src/shop/__init__.py": "",
            "src/shop/words.py": "WORD = 'Other'",
            "src/shop/graph.py": graph,
        }
    )
    assert chat("agent", server).say("Hello") == "Welcome"
    assert chat("other", server).say("Hello") == "Other"
    assert "does not apply store" in server.log


@pytest.mark.parametrize(
    "source",
    ["def load():\n    return 1 / 0\n\ngraph = load()", "async def graph():\n    return 1 / 0"],
    ids=["import", "factory"],
)
def test_a_failure_shows_the_users_own_traceback(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    done = Server(tmp_path, {"TAILRACE_LOG_FORMAT": "text"}).command(
        "serve", "--port=0", "--graph=mine.py:graph"
    )
    assert done.returncode != 0
    assert 'mine.py", line 2, in ' in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert done.stderr.count("File ") == done.stderr.count('mine.py", line'), done.stderr


@pytest.mark.parametrize(
    ("graphs", "project", "message"),
    [
        ({"mine": "graph.py"}, None, "Write `file.py:attr` or `module:attr`"),
        ({"mine": "absent.py:graph"}, None, "There is no file .*absent.py"),
        ({"mine": "absent_module:graph"}, None, "No module named 'absent_module'"),
        ({"mine": "string:graph"}, None, "string has no `graph`"),
        ({"mine": "./src/graph.ts:graph"}, None, "neither a Python file nor"),
        ({"mine": 7}, None, "of the type int"),
        ({"mine": lambda model, tools: None}, None, "needs `tools`"),
        ({"runs": 7}, None, "one of the server's routes"),
        ({}, "{", "langgraph.json: Invalid JSON"),
        ({}, '{"graphs": {"mine": 7}}', "langgraph.json: graphs.mine: "),
        ({"agent": "absent.json"}, None, "absent.json cannot be read"),
    ],
)
def test_a_mistake_is_explained(tmp_path, monkeypatch, graphs, project, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    if project:
        (tmp_path / "langgraph.json").write_text(project)
    with pytest.raises(ConfigError, match=message):
        create_app(Settings(), graphs=graphs)
