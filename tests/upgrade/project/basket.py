"""A user's graph that keeps its own classes in its state, and asks before it adds an item."""

import operator
from dataclasses import dataclass
from typing import Annotated

from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel


class Item(BaseModel):
    name: str
    count: int


@dataclass
class Customer:
    name: str


class State(MessagesState):
    customer: Customer
    items: Annotated[list[Item], operator.add]


def greet(state):
    return {"customer": state.get("customer") or Customer(state["messages"][0].text)}


def add(state):
    name = state["messages"][-1].text
    item = Item(name=name, count=interrupt({"how_many": name}))
    listed = ", ".join(f"{each.count} {each.name}" for each in [*state["items"], item])
    return {"items": [item], "messages": [("ai", f"{state['customer'].name}: {listed}")]}


graph = StateGraph(State).add_sequence([greet, add]).set_entry_point("greet")
