"""Graphs as users write them. The tests serve this file, and never import it."""

import asyncio
import operator
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import CachePolicy, Command, interrupt
from pydantic import BaseModel

from tailrace import chat_model

try:
    from langgraph.channels import DeltaChannel
    from langgraph.channels.transcript import TranscriptChannel
except ImportError:  # on an early LangGraph, the same graphs have plain reducers

    def DeltaChannel(reducer):
        return lambda state, write: reducer(state, [write])

    def TranscriptChannel(_):
        return add_messages


stock_model = ChatAnthropic(model="claude-sonnet-5-6", max_retries=0)
model = chat_model("anthropic:sonnet", max_retries=0)
EMAIL = "ada@example.com"


@tool
def work(name: str, wait: bool = False) -> str:
    """Leaves a mark in the server's folder. With `wait`, returns once `NAME.go` exists."""
    with Path(f"{name}.calls").open("a") as calls:
        calls.write("x")
    while wait and not Path(f"{name}.go").exists():
        time.sleep(0.01)
    return f"did {name}"


class MarkWhenDone(BaseCallbackHandler):
    """A tool's own handlers are called after the server's."""

    def on_tool_end(self, output, **_):
        Path(getattr(output, "content", output)).touch()


work.callbacks = [MarkWhenDone()]


def chain(state, *nodes):
    builder = StateGraph(state).add_sequence(nodes)
    first = nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__
    return builder.add_edge(START, first)


def messages_of(state):
    return state["messages"] if isinstance(state, dict) else state.messages


async def answer(state):
    return {"messages": [await model.bind_tools([work]).ainvoke(messages_of(state))]}


def answer_blocking(state):
    return {"messages": [model.bind_tools([work]).invoke(messages_of(state))]}


def react(state=MessagesState, node=answer, tools=None):
    builder = chain(state, ("answer", node))
    builder.add_node("tools", tools or ToolNode([work]))
    builder.add_conditional_edges("answer", tools_condition)
    return builder.add_edge("tools", "answer").compile()


# Every way to hold or nest a tool-calling agent.


class Added(TypedDict):
    messages: Annotated[list, operator.add]


class Validated(BaseModel):
    messages: Annotated[list, add_messages]
    topic: str = "none"


@dataclass
class Fields:
    messages: Annotated[list, add_messages] = field(default_factory=list)


def extend(state, writes):
    return [*state, *(item for write in writes for item in write)]


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(extend)]


class Transcript(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


stock = create_agent(stock_model, [work])
fast = create_agent(model, [work])
classic = react()
added = react(Added)
validated = react(Validated)
fields = react(Fields)
delta = react(Delta)
transcript = react(Transcript)
blocking = react(node=answer_blocking)
nested = chain(MessagesState, ("inner", create_agent(model, [work]))).compile()
inner_blocking = react(node=answer_blocking)
nested_blocking = chain(MessagesState, ("inner", lambda s: inner_blocking.invoke(s))).compile()


async def read_chunks(state):
    whole = None
    async for chunk in model.bind_tools([work]).astream(state["messages"]):
        whole = whole + chunk if whole else chunk
    return {"messages": whole}


streaming = react(node=read_chunks)


def run_by_hand(state):
    calls = state["messages"][-1].tool_calls
    known = {"work": work, "ask": ask}
    results = [(known[call["name"]].invoke(call["args"]), call["id"]) for call in calls]
    return {"messages": [ToolMessage(text, tool_call_id=id) for text, id in results]}


by_hand = react(tools=run_by_hand)


# Nodes that speak for themselves.

forms = chain(
    MessagesState,
    ("object", lambda _: {"messages": AIMessage("one")}),
    ("tuple", lambda _: {"messages": [("assistant", "two")]}),
    ("dict", lambda _: {"messages": [{"role": "assistant", "content": "three"}]}),
    ("command", lambda _: Command(update={"messages": [AIMessage("four")]})),
    ("whole", lambda state: {"messages": [*state["messages"], AIMessage("five")]}),
    ("nothing", lambda _: None),
)


class Unreduced(TypedDict):
    messages: list


unreduced = chain(
    Unreduced,
    ("first", lambda state: {"messages": [*state["messages"], ("assistant", "one")]}),
    ("second", lambda state: {"messages": [*state["messages"], ("assistant", "two")]}),
)


async def answer_first(state):
    return await answer({"messages": state["messages"][:1]})


def greet(state):
    return {"messages": [("assistant", "Hi.")]}


greeting_added = chain(Added, greet, answer_first)
greeting_unreduced = chain(
    Unreduced, ("greet", lambda s: {"messages": s["messages"] + greet(s)["messages"]}), answer_first
)


async def restate(state):
    text = await (model | StrOutputParser()).ainvoke(state["messages"])
    return {"messages": [("assistant", text)]}


restating = chain(MessagesState, restate)


async def route(state):
    await model.bind_tools([work]).ainvoke(state["messages"][-1].text.partition(" THEN ")[0])


async def think_quietly(state):
    await model.with_config(tags=["nostream"]).ainvoke("Think about PRIVATE-FACT.")


routed = chain(MessagesState, route, answer)
quiet = chain(MessagesState, think_quietly, answer)


def sign(state):
    state["messages"][-1].content = f"{state['messages'][-1].text} (checked)"
    return {"messages": [state["messages"][-1]]}


def trim(state):
    return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}


editing = chain(MessagesState, answer, sign)
trimming = chain(MessagesState, trim, answer)


def confirm(state):
    get_stream_writer()({"asking": True})
    return {"messages": [AIMessage(f"You said {interrupt('Go on?')}.")]}


asking = chain(MessagesState, ("inner", chain(MessagesState, confirm).compile()))


# Agents inside tools.

helper = create_agent(model, [work])


@tool
def ask(question: str) -> str:
    """Ask a helper."""
    return helper.invoke({"messages": [HumanMessage(question)]})["messages"][-1].text


@tool
async def hand_over(question: str, runtime: ToolRuntime) -> Command:
    """Let a helper answer the user."""
    said = (await helper.ainvoke({"messages": [HumanMessage(question)]}))["messages"][-1]
    return Command(
        update={"messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id), said]}
    )


delegating = create_agent(model, [ask])
handing_over = chain(MessagesState, answer, ("tools", ToolNode([hand_over])))


@tool
async def look_up() -> str:
    """Find an address, with a helper who repeats it."""
    await helper.ainvoke({"messages": [HumanMessage("Hello")]})
    return f"It is {EMAIL}"


guard = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
private = create_agent(model, [look_up], middleware=[guard])


async def slow_guard(request, handler):
    result = await handler(request)
    await asyncio.to_thread(Path("guarding").touch)
    await asyncio.Event().wait()
    return result


class SlowGuard(PIIMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await super().awrap_tool_call(request, lambda inner: slow_guard(inner, handler))


slowly_private = create_agent(
    model, [look_up], middleware=[SlowGuard("email", apply_to_tool_results=True)]
)


@tool
def transfer(runtime: ToolRuntime) -> Command:
    """Hand the conversation to a colleague."""
    messages = [*runtime.state["messages"], ToolMessage("ok", tool_call_id=runtime.tool_call_id)]
    return Command(graph=Command.PARENT, goto="colleague", update={"messages": messages})


transferring = chain(MessagesState, ("first", create_agent(model, [transfer])))
transferring.add_node("colleague", answer)

cached = (
    StateGraph(MessagesState)
    .add_node(
        "greet",
        lambda _: {"messages": [("ai", "Hi")]},
        cache_policy=CachePolicy(key_func=lambda _: ""),
    )
    .add_node("more", lambda _: {"messages": ("ai", "there")})
    .add_edge(START, "greet")
    .add_edge("greet", "more")
    .compile(cache=InMemoryCache())
)


# Odd state.


class Handle:
    def __init__(self, label):
        self.label = label


class Odd(MessagesState):
    things: dict[str, Any]
    visits: Annotated[list, DeltaChannel(extend)]


def hoard(state):
    before = state.get("things")
    things = {
        "bytes": b"\x00\xff",
        "time": datetime(2020, 1, 2, tzinfo=UTC),
        "nan": float("nan"),
        "handle": Handle("kept"),
    }
    get_stream_writer()(things)
    said = before and f"{before['bytes']} {before['time'].year} {before['nan']} "
    said = f"{said}{before['handle'].label} {state['visits']}" if before else "new"
    call = AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": str(time.time_ns())}])
    found = ToolMessage("found", tool_call_id=call.tool_calls[0]["id"], artifact=things)
    visit = [len(state["visits"])]
    return {"things": things, "visits": visit, "messages": [call, found, AIMessage(said)]}


odd = chain(Odd, hoard)


def fail(state):
    raise ValueError("PRIVATE-DETAIL")


failing = chain(MessagesState, answer, fail)


# Not for chat.


class Numbers(TypedDict):
    number: int


doubling = chain(Numbers, ("double", lambda state: {"number": state["number"] * 2}))


@task
def square(number):
    return number * number


@entrypoint()
def functional(numbers):
    return sum(future.result() for future in [square(number) for number in numbers])


runnable = model | StrOutputParser()
