"""Users' graphs, which the tests' server loads."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt


class Tally(TypedDict, total=False):
    steps: Annotated[list[str], operator.add]
    ask: bool
    fail: bool
    note: str


@dataclass
class Context:
    user: str = "nobody"


def first(state: Tally, runtime: Runtime[Context]):
    get_stream_writer()({"user": runtime.context.user})
    if state.get("fail"):
        raise ValueError("a private detail")
    return {"steps": ["first"], "note": get_config()["configurable"].get("note", "")}


def inner(state: Tally):
    get_stream_writer()("from inside")
    return {"note": interrupt("Which note?")} if state.get("ask") else {}


class Note(TypedDict, total=False):
    ask: bool
    note: str


nested = StateGraph(Note).add_node("inner", inner, input_schema=Note).add_edge(START, "inner")
tally = StateGraph(Tally, Context).add_sequence(
    [("first", first), ("nested", nested.compile()), ("last", lambda _: {"steps": ["last"]})]
)
tally = tally.add_edge(START, "first").compile()


async def speak(state: MessagesState):
    model = init_chat_model("anthropic:claude-sonnet-5-6")
    return {"messages": [await model.ainvoke(state["messages"])]}


def sign(state: MessagesState):
    return {"messages": [AIMessage("Signed.")]}


speaker = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak").compile()
team = StateGraph(MessagesState).add_sequence([("speaker", speaker), sign])
team = team.add_edge(START, "speaker").compile()


class Unreduced(TypedDict):
    messages: list


def count(state: Unreduced):
    return {"messages": [*state["messages"], AIMessage(str(len(state["messages"])))]}


counter = StateGraph(Unreduced).add_node(count).add_edge(START, "count").compile()
