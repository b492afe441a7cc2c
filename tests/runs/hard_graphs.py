"""Graphs that exit, raise, block and have side effects. The tests serve this file."""

import argparse
import asyncio
import operator
import sqlite3
import sys
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt


def chain(*nodes, state=MessagesState):
    builder = StateGraph(state).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "n0")


def side_by_side(*nodes):
    builder = StateGraph(MessagesState)
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", node).add_edge(START, f"n{number}")
    return builder


def file(suffix):
    return Path(f"{get_config()['configurable']['thread_id']}.{suffix}")


def note(effect):
    with file("effects").open("a") as effects:
        effects.write(f"{effect}\n")


def say(text):
    return {"messages": [AIMessage(text)]}


def calling(*names):
    calls = [{"name": name, "args": {}, "id": f"call-{name}"} for name in names]
    return lambda _: {"messages": [AIMessage("", tool_calls=calls)]}


def with_tools(*tools):
    return chain(calling(*(each.name for each in tools)), ToolNode(tools), lambda _: say("Done."))


async def held(name):
    """Wait here if the test has made the file for it."""
    if file(name).exists():
        note(f"held at {name}")
        await asyncio.Event().wait()


# Exits.


def parse(_):
    argparse.ArgumentParser().parse_args(["--bad"])


async def parse_async(state):
    parse(state)


async def interrupt_in_own_task(_):
    async def press():
        raise KeyboardInterrupt

    await asyncio.gather(press(), asyncio.sleep(0))


@tool
def quit_now():
    """Exits."""
    sys.exit(1)


@tool
async def quit_soon():
    """Exits."""
    sys.exit(1)


def exit_in_factory(config):
    if config["configurable"]:
        sys.exit(1)
    return chain(parse)


class Exiting(TypedDict):
    messages: Annotated[list, lambda old, new: sys.exit(1) if old else new]


exit_in_sync_node = chain(parse)
exit_in_async_node = chain(parse_async)
exit_in_own_task = chain(interrupt_in_own_task)
exit_in_sync_tool = with_tools(quit_now)
exit_in_async_tool = with_tools(quit_soon)
exit_in_reducer = chain(lambda _: say("Hi."), state=Exiting)


# Questions, forks and rollbacks.


@tool
async def mail():
    """Sends a mail."""
    note("mail")
    return "sent"


async def plan(state):
    await held("plan")
    asked = state["messages"][-1].text
    if asked == "mail":
        return calling("mail")(state)
    return say(" ".join(m.text for m in state["messages"] if m.type == "human"))


async def act(state):
    if state["messages"][-1].tool_calls:
        return await ToolNode([mail]).ainvoke(state)
    return None


async def confirm(state):
    if state["messages"][-1].text != "pay":
        await held("other")
        return say("Not paying.")
    amount = int(interrupt("How much?"))
    await held("pay")
    note(f"paid {amount}")
    return say(f"Paid {amount}.")


async def report(_):
    await held("report")
    if file("broken").exists():
        raise ConnectionError


def asking_for(name):
    def ask(_):
        time.sleep(0.1 * (name == "b"))
        amount = int(interrupt(name))
        note(f"{name} {amount}")
        return say(f"{name} {amount}")

    return ask


mailing = chain(plan, act, report)
paying = chain(confirm, report)
paying_inside = chain(chain(confirm).compile(), report)
paying_twice = side_by_side(asking_for("a"), asking_for("b"))


# Finished work.


async def charge(_):
    note("charge")
    return say("Charged.")


async def block(_):
    """Blocks the event loop, as a sync call in an async node does."""
    if file("block").exists():
        note("blocked")
        time.sleep(60)  # noqa: ASYNC251
    return say("Done.")


async def block_later(state):
    await asyncio.sleep(0.1)
    return await block(state)


@entrypoint()
async def crash_after_task(state):
    await task(charge)(state)
    return await task(block_later)(state)


@tool
async def refund():
    """Takes longer than its sibling does to fail."""
    file("begun").touch()
    await asyncio.sleep(0.05)
    note("charge")
    return "refunded"


@tool
def refund_blocking(call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """The same, from a thread and as a command."""
    file("begun").touch()
    time.sleep(0.05)
    note("charge")
    result = {"role": "tool", "content": "refunded", "tool_call_id": call_id}
    return Command(update={"messages": [result]})


@tool
async def notify():
    """Fails the first time, once its sibling has begun."""
    while not file("begun").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    if not file("failed").exists():
        file("failed").touch()
        raise ConnectionError
    return "notified"


@tool
async def notify_slowly():
    """Blocks the loop."""
    await asyncio.sleep(0.1)
    await block_later(None)
    return "notified"


def run_by_hand(state):
    first, second = state["messages"][-1].tool_calls
    return {"messages": [asyncio.run(refund.ainvoke(first)), asyncio.run(notify.ainvoke(second))]}


def approved(name):
    @tool(name, description="Asks first.")
    async def ask():
        await asyncio.sleep(0.02 * (name == "first"))
        answer = interrupt(name)
        note(f"{name} {answer}")
        return answer

    return ask


crash_after_node = chain(charge, block)
crash_in_subgraph = chain(chain(charge, block).compile())
crash_beside_node = side_by_side(charge, block_later)
crash_beside_call = with_tools(refund, notify_slowly)
sibling_fails = with_tools(refund, notify)
sibling_of_thread_fails = with_tools(refund_blocking, notify)
sibling_fails_inside = chain(with_tools(refund, notify).compile())
sibling_fails_by_hand = chain(calling("refund", "notify"), run_by_hand, lambda _: say("Done."))
retried_by_policy = chain(calling("refund", "notify")).add_edge("n0", "tools")
retried_by_policy.add_node(
    ToolNode([refund, notify]), retry_policy=RetryPolicy(initial_interval=0.01, jitter=False)
)
siblings_ask = with_tools(approved("first"), approved("second"))


# What cannot be stored.


@tool(response_format="content_and_artifact")
async def insert():
    """Adds a row."""
    note("insert")
    return "1 row", sqlite3.connect(":memory:").execute("select 1")


async def overcount(_):
    """Reports more tokens than a database's integer holds."""
    usage = {"input_tokens": 2**63, "output_tokens": 1, "total_tokens": 2**63 + 1}
    model = GenericFakeChatModel(
        messages=iter([AIMessage("Hi.", usage_metadata=usage)]), disable_streaming=True
    )
    note("insert")
    return {"messages": [await model.ainvoke("Hi")]}


unstorable = with_tools(insert)
overcounting = chain(overcount)


# Graphs inside nodes.

inner = chain(lambda _: say("one"), lambda _: say("two")).compile()
inner_asking = chain(lambda _: note("once"), lambda _: say(interrupt("Which?"))).compile()


async def invoke(state):
    return inner.invoke(state)


async def invoke_in_threads(state):
    return RunnableLambda(inner.invoke).batch([state, state])[0]


async def invoke_asking(state):
    return inner_asking.invoke(state)


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


noting = chain(lambda _: {"notes": [interrupt("Note?")]}, state=Notes).compile(InMemorySaver())


async def note_aside(state, config):
    aside = {**config, "configurable": {**config["configurable"], "thread_id": "aside"}}
    return say(" ".join((await noting.ainvoke({"notes": ["secret"]}, aside))["notes"]))


invoking = chain(invoke)
invoking_in_threads = chain(invoke_in_threads)
invoking_in_new_loop = chain(lambda state: asyncio.run(inner.ainvoke(state)))
invoking_asking = chain(invoke_asking)
with_inner_thread = chain(note_aside).compile(InMemorySaver())
