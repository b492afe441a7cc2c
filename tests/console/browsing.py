"""A server with one agent of each kind, and a browser that reports what it must never do."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.programs import require

CONFIG = """
[agents.agent]
description = "Researches questions on the web."
tools = ["web"]

[agents.support]
description = "Answers questions about orders."
instructions = "Be brief, and never guess an order's state."
tools = ["refund"]
sub_agents = ["researcher"]

[agents.researcher]
description = "Looks things up on the web."
tools = ["web"]

[agents.asker]
graph = "graphs.py:asker"

[agents.doubler]
graph = "graphs.py:doubler"

[tools.refund]
type = "http"
description = "Refund one order."
method = "POST"
url = "${SHOP_URL}/refunds/{order_id}"
parameters = { order_id = "string" }
approval = true
"""

GRAPHS = """
from typing import TypedDict
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

class Number(TypedDict, total=False):
    n: int

def ask(state):
    return {"messages": [("ai", f"Off to {interrupt('Which city?')}.")]}

def double(state):
    return {"n": 2 * state.get("n", 1)}

asker = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
doubler = StateGraph(Number).add_node(double).add_edge(START, "double")
"""

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


def launch(playwright):
    chromium = require("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def watched_page(browser, url, **options):
    """Fails if a script raises, the policy blocks something, or a request leaves `url`."""
    context = browser.new_context(
        base_url=url, permissions=["clipboard-read", "clipboard-write"], **options
    )
    page = context.new_page()
    page.faults = faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
    try:
        yield page
    finally:
        context.close()
    assert faults == []


def say(page, text):
    box = page.get_by_label("Message", exact=True)
    expect(page.locator("#stop")).to_be_hidden()
    box.fill(text)
    box.press("Enter")


def ended(page, status="completed", turns=1):
    """The last turn, once it has this status."""
    expect(page.locator(".turn")).to_have_count(turns)
    turn = page.locator(".turn").last
    expect(turn).to_have_attribute("data-status", status)
    expect(page.locator("#stop")).to_be_hidden()
    return turn


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
