import pytest

from tests.support.shop import Shop
from tests.support.v3 import V3

CONFIG = """
[models.aliases]
"openai:old" = "openai:gpt-4o"
"anthropic:old" = "anthropic:claude-haiku-4-5"
"groq:eyes" = "groq:qwen/qwen3.8-27b"
"compatible:local" = "compatible:llava"

[agents.agent]
tools = ["web", "order"]
sub_agents = ["researcher"]
skills = ["returns"]
environment = { REGION = "eu" }

[agents.researcher]
tools = ["web"]

[agents.mine]
graph = "mine.py:graph"

[tools.order]
type = "http"
description = "Fetch one order."
url = "${SHOP}/{{REGION}}/orders/{order_id}"
parameters = { order_id = "string" }
"""
GRAPH = """
import json

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.errors import GraphRecursionError
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
async def helper() -> str:
    "Speaks, and then fails."
    await GenericFakeChatModel(messages=iter(["Working"])).ainvoke("Go")
    raise RuntimeError


def answer(state):
    content = state["messages"][-1].content
    if content == "loop":
        raise GraphRecursionError
    if content == "delegate":
        return {"messages": AIMessage("", tool_calls=[{"name": "helper", "args": {}, "id": "c1"}])}
    return {"messages": AIMessage(content if isinstance(content, str) else json.dumps(content))}


graph = StateGraph(MessagesState).add_node(answer).add_node("tools", ToolNode([helper]))
graph.set_entry_point("answer").add_conditional_edges("answer", tools_condition)
"""


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def server(serve_for_module, shop):
    env = {
        "SHOP": shop.url,
        "TAILRACE_HEARTBEAT_SECONDS": 0.2,
        "TAILRACE_MAX_FILE_BYTES": 8_000_000,
        "TAILRACE_FETCH_NETWORKS": "127.0.0.1/32",
    }
    return serve_for_module(env=env, files={"tailrace.toml": CONFIG, "mine.py": GRAPH})


@pytest.fixture(scope="module")
def v3(server):
    return V3(server, owner="default")  # so that the server's own client sees its runs
