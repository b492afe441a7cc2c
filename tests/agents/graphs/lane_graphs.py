"""Graphs that call stock models in the ways that people do. The tests serve this file."""

import asyncio
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph

CLAUDE = "anthropic:claude-sonnet-4-5"
model = init_chat_model(CLAUDE)
missing = init_chat_model("anthropic:no-such-model")


@tool
def look(query: str) -> str:
    """Look something up."""
    return query


def graph_of(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()


def calling(make):
    async def node(state):
        return {"messages": await make().ainvoke(state["messages"])}

    return graph_of(node)


def invoke(state):
    return {"messages": model.invoke(state["messages"])}


async def invoke_on_the_loop(state):
    return invoke(state)


async def wait_for_threads_on_the_loop(state):
    return {"messages": (model | (lambda message: message)).batch([state["messages"]] * 2)[:1]}


def run_a_loop_of_its_own(state):
    return {"messages": asyncio.run(init_chat_model(CLAUDE).ainvoke(state["messages"]))}


@wrap_model_call
async def switch_model(request, handler):
    return await handler(request.override(model=init_chat_model("openai:gpt-5.1")))


def note_pieces(state, pieces):
    Path(state["messages"][-1].text.split()[0]).write_text("|".join(filter(None, pieces)))


async def read_astream(state):
    chunks = [chunk async for chunk in model.astream(state["messages"])]
    note_pieces(state, [chunk.text for chunk in chunks])
    return {"messages": sum(chunks[1:], chunks[0])}


def read_stream(state):
    chunks = list(model.stream(state["messages"]))
    note_pieces(state, [chunk.text for chunk in chunks])
    return {"messages": sum(chunks[1:], chunks[0])}


class Typist(BaseCallbackHandler):
    def __init__(self):
        self.tokens = []

    def on_llm_new_token(self, token, *, chunk, **_):
        self.tokens.append(chunk.text)


async def with_a_handler(state):
    typist = Typist()
    message = await init_chat_model(CLAUDE, callbacks=[typist]).ainvoke(state["messages"])
    note_pieces(state, typist.tokens)
    return {"messages": message}


class Tally(BaseCallbackHandler):
    def on_chat_model_start(self, *_, metadata, **__):
        with Path("tally").open("a") as file:
            file.write(f"{metadata['team']} ")


class Mine(ChatAnthropic):
    pass


async def generate_two(state):
    result = await model.agenerate([state["messages"]] * 2, callbacks=get_config()["callbacks"])
    return {"messages": result.generations[0][0].message}


stock = create_agent(CLAUDE, [look])
deep = create_deep_agent(model, [look])
middleware = create_agent(model, [look], middleware=[ModelRetryMiddleware(), switch_model])
anew = calling(lambda: init_chat_model(CLAUDE).bind_tools([look]))
configurable = calling(lambda: init_chat_model(CLAUDE, configurable_fields=["model"]))
responses = calling(lambda: ChatOpenAI(model="gpt-5.1", use_responses_api=True))
azure = calling(lambda: init_chat_model("azure_openai:gpt-5.1", api_version="2025-04-01"))
groq = calling(lambda: init_chat_model("groq:openai/gpt-oss-120b"))
retrying = calling(lambda: model.with_retry())
falling_back = calling(lambda: missing.with_fallbacks([model]))
sync = graph_of(invoke)
bound = stock.with_config(callbacks=[Tally()], metadata={"team": "blue"})
sync_on_the_loop = graph_of(invoke_on_the_loop)
threads_on_the_loop = graph_of(wait_for_threads_on_the_loop)
own_loop = graph_of(run_a_loop_of_its_own)

astream = graph_of(read_astream)
stream = graph_of(read_stream)
handler = graph_of(with_a_handler)
subclass = calling(lambda: Mine(model="claude-sonnet-4-5"))
unstreamed = calling(lambda: init_chat_model(CLAUDE, disable_streaming=True))
own_callbacks = calling(lambda: model.with_config(callbacks=[BaseCallbackHandler()]))
caching = ChatOpenAI(model="gpt-5.1", cache=InMemoryCache())
cached = calling(lambda: (lambda _: "The same question.") | caching)
batch = graph_of(generate_two)
