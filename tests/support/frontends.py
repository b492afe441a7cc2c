"""A server with every kind of agent that a chat front end can meet, and help for its tests."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.programs import run_node
from tests.support.server import new_id, wait_until
from tests.support.shop import Shop

CONFIG = """
[agents.agent]
tools = ["web", "refund"]
sub_agents = ["clerk"]

[agents.clerk]
description = "Handles refunds."
tools = ["refund"]

[agents.notes]
graph = "notes.py:graph"

[tools.refund]
type = "http"
description = "Refund an order."
method = "POST"
url = "${SHOP}/refunds/{order}"
parameters = { order = "string" }
approval = true
"""
GRAPH = """
import operator
from typing import Annotated

from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt


class State(MessagesState):
    topic: str
    notes: Annotated[list[str], operator.add]


def note(state):
    text = state["messages"][-1].text
    if text == "ask":
        text = interrupt("What shall I note?")
    get_stream_writer()({"noting": text})
    kinds = " ".join(message.type for message in state["messages"])
    return {"notes": [f"{state.get('topic')}: {text}"], "messages": [("ai", kinds)]}


graph = StateGraph(State).add_node(note).set_entry_point("note")
"""
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def server(serve_for_module, shop):
    return serve_for_module(
        files={"tailrace.toml": CONFIG, "notes.py": GRAPH}, env={"SHOP": shop.url}
    )


def asking(*replies):
    """A scripted message that no other test sends. A string stands for a plain reply."""
    replies = (Reply(each) if isinstance(each, str) else each for each in replies)
    return script(*replies, text=new_id())


def searching(answer="The Moon."):
    search = Call("TavilySearch", query="tides")
    return asking(Reply("Looking.", reasoning="I should search.", calls=[search]), answer)


def refunding(order, answer="Refunded."):
    return asking(Reply("One moment.", calls=[Call("refund", order=order)]), answer)


def delegating(order):
    return asking(Reply(calls=[Call("clerk", task=refunding(order))]), "The clerk did it.")


def locating():
    return asking(Reply(calls=[Call("locate")]), "You are in Oslo.")


def pausing(gate):
    """Says "one two", and the rest when the gate is released."""
    return Reply("one two three four", gate=gate, pause_at=2)


def prompts(sim, message):
    """The model calls whose newest question is this one."""
    calls = (seen for seen in sim.seen(message[:36]) if seen.service != "tavily")
    return [
        seen
        for seen in calls
        if message[:36] in [turn.text for turn in seen.turns if turn.role == "user"][-1]
    ]


def shown_to_model(sim, message):
    """The text of each message in the last model call for this one."""
    return [turn.text for turn in prompts(sim, message)[-1].turns]


@contextmanager
def on_signal(shop, action):
    """Gives a request for a script to send, at which `action` is done."""
    signal = new_id()
    with ThreadPoolExecutor() as pool:
        done = pool.submit(lambda: wait_until(lambda: shop.seen(signal)) and action())
        yield {"url": f"{shop.url}/{signal}"}
        done.result()


def snippet(page, language, server):
    """The first example in that language on a page of the docs, pointed at the server."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    code = re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]
    return code.replace("http://127.0.0.1:8080", server.url)


def printed_by(project, code):
    """What a JavaScript example logs."""
    collect = (
        "const logged = []; console.log = (line) => logged.push(line);"
        "process.on('exit', () => process.stdout.write(JSON.stringify(logged)));"
    )
    return run_node(project, "--input-type=module", "-e", collect + code)
