"""What the tests serve. LangServe serves those in `SHARED` too, for comparison."""

import operator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import adispatch_custom_event
from langchain_core.documents import Document
from langchain_core.language_models import FakeStreamingListLLM
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    ConfigurableField,
    Runnable,
    RunnableLambda,
    RunnablePassthrough,
)
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langserve import CustomUserType
from pydantic import BaseModel
from typing_extensions import TypedDict

from tailrace import chat_model

SHARED = ["react", "rag", "extract", "chat", "completion", "tally", "sourced"]

claude = ChatAnthropic(model="claude-sonnet-5-6")
gpt = ChatOpenAI(model="gpt-4.1-mini", use_responses_api=False)


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


react = create_agent(claude, [weather])
on_the_lane = create_agent(chat_model("anthropic:claude-sonnet-5-6"), [weather])


@tool
def contact() -> str:
    """Who to write to."""
    return RunnableLambda(lambda name: f"{name}@example.com").invoke("ada")


redacting = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
private = create_agent(claude, [contact], middleware=[redacting])


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Tides follow the Moon.", metadata={"page": 1})]


rag = (
    {"context": Shelf() | (lambda found: found[0].page_content), "question": RunnablePassthrough()}
    | ChatPromptTemplate.from_messages([("system", "{context}"), ("human", "{question}")])
    | gpt.with_config(tags=["answer"])
    | StrOutputParser()
)
sourced = RunnablePassthrough.assign(
    answer=ChatPromptTemplate([("human", "{q}")]) | gpt | StrOutputParser()
)
extract = gpt | JsonOutputParser()
chat = ChatPromptTemplate.from_messages([MessagesPlaceholder("history")]) | gpt
completion = PromptTemplate.from_template("Say {word}").configurable_fields(
    template=ConfigurableField("template")
) | FakeStreamingListLLM(responses=["abc"])


class Tally(TypedDict):
    numbers: Annotated[list[int], operator.add]


async def double(state):
    await adispatch_custom_event("progress", {"done": 1})
    return {"numbers": [state["numbers"][-1] * 2]}


def add_one(state):
    return {"numbers": [state["numbers"][-1] + 1]}


inner = StateGraph(Tally).add_sequence([add_one]).add_edge(START, "add_one").compile(name="inner")
tally = (
    StateGraph(Tally).add_sequence([double, ("nested", inner)]).add_edge(START, "double").compile()
)


def one_node(state_class, node, name="step", **options):
    return StateGraph(state_class, **options).add_node(name, node).add_edge(START, name).compile()


class Box(TypedDict):
    value: Any


class Opaque:
    def __repr__(self):
        return "<opaque>"


def odd_values(state):
    at = datetime(2027, 1, 2, tzinfo=UTC)
    return {"value": [b"\xff", at, float("nan"), Opaque(), {1: "\ud800\u2028"}]}


def fail(state):
    raise RuntimeError("the password is hunter2")


def kinds(state):
    return {"messages": [("ai", " ".join(type(m).__name__ for m in state["messages"]))]}


@dataclass
class Locale:
    language: str = "en"


def settings(state, config, runtime):
    found = config["configurable"]
    seen = {key: found.get(key) for key in ("a", "b", "checkpoint_ns", "langgraph_auth_user")}
    return {"value": seen | {"language": runtime.context.language}}


class Order(BaseModel):
    item: str
    count: int = 1
    note: str = ""


class Receipt(BaseModel):
    count: int


class Silent(Runnable):
    """Reports no callbacks."""

    def invoke(self, input, config=None, **kwargs):
        return input * 2


odd = one_node(Box, odd_values, name="a/b~c")
failing = one_node(Box, fail)
asking = one_node(Box, lambda state: {"value": interrupt("Sure?")})
classes = one_node(MessagesState, kinds)
configured = one_node(Box, settings, context_schema=Locale)
ordering = one_node(Order, lambda order: {"count": order.count + 1}, output_schema=Receipt)
silent = Silent()
echo = RunnableLambda(lambda value: [type(value).__name__, value])
typed = tally.with_types(input_type=Tally)
optional = ChatPromptTemplate([MessagesPlaceholder("history", optional=True), ("human", "{q}")])


class Upload(CustomUserType):
    name: str


@RunnableLambda
def custom(upload: Upload) -> str:
    return upload.name


@entrypoint()
def functional(number: int) -> int:
    return number + 1


class Copying(MessagesState):
    copy: list


def note(state):
    return {"messages": [("ai", "Noted.")], "copy": state["messages"]}


noting = StateGraph(Copying).add_node(note).add_edge(START, "note").compile()
nested = StateGraph(Copying).add_node("inner", noting).add_edge(START, "inner").compile()
