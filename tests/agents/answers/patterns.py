"""Graphs whose models say more, or less, than the answer. They are served, and also run plainly.

The model needs no provider. What it says depends only on its prompt, so both runs get the same.
"""

import asyncio
import operator
import re
from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    after_agent,
    before_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
)
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from tailrace.testing import Reply, script


class Model(BaseChatModel):
    """Says `text`, with the last question for its `{}`. It first makes its `calls`, if any."""

    text: str = "The answer to {} is here."
    preface: str = ""
    calls: Sequence[tuple[str, str]] = ()  # each tool's name, and its arguments as JSON
    fails: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def with_structured_output(self, schema, **_):
        return self.bind(ls_structured_output_format={"schema": schema}) | JsonOutputParser()

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **_):
        question = [m.text for m in messages if m.type == "human"][-1]
        calls = self.calls if messages[-1].type != "tool" else []
        text = self.preface if calls else self.text.replace("{}", question)
        for word in re.findall(r"\s*\S+", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if self.fails:
            raise ConnectionError
        for index, (name, args) in enumerate(calls):
            piece = {"name": name, "args": args, "id": str(uuid4()), "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))

    async def _astream(self, messages, stop=None, run_manager=None, **_):
        for chunk in self._stream(messages):
            await asyncio.sleep(0)  # so that parallel calls take turns
            yield chunk


class State(MessagesState):
    draft: str
    notes: Annotated[list, operator.add]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Risk(BaseModel):
    fraud_risk: str


def chain(*nodes, state=State):
    named = [node if isinstance(node, tuple) else (node.__name__, node) for node in nodes]
    return StateGraph(state).add_sequence(named).add_edge(START, named[0][0]).compile()


def asked(state):
    return [m.text for m in state["messages"] if getattr(m, "type", "") == "human"][-1]


@tool
def look_up(topic: str) -> str:
    """Look something up."""
    return f"Facts on {topic}."


@tool(return_direct=True)
def quote(topic: str) -> str:
    """Give a price."""
    return f"{topic} costs 5."


model = Model()
searching = Model(preface="Let me look.", calls=[("look_up", '{"topic": "tides"}')])
noting = Model(text="INTERNAL notes on {}.")


async def answer(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


def answer_with_tools(state):
    return {"messages": [searching.invoke([SystemMessage("Help."), *state["messages"]])]}


# These stream from their first turn.

stock = create_agent(searching, [look_up], system_prompt="Help.")
nested = chain(("inner", stock))
one_node = chain(answer)
bare = chain(("answer", lambda state: {"messages": [model.invoke(asked(state))]}))
loop = (
    StateGraph(State)
    .add_node("answer", answer_with_tools)
    .add_node("tools", ToolNode([look_up]))
    .add_edge(START, "answer")
    .add_conditional_edges("answer", tools_condition)
    .add_edge("tools", "answer")
    .compile()
)


deep = create_deep_agent(searching, [look_up])


async def route(state):
    router = Model(text='{"fraud_risk": "INTERNAL"}').with_structured_output(Risk)
    await router.ainvoke(state["messages"])


async def think(state):
    for config in (
        {"tags": ["nostream"]},
        {"tags": ["langsmith:nostream"]},
        {"metadata": {"emit-messages": False}},
        {"metadata": {"copilotkit:emit-messages": False}},
    ):
        await noting.ainvoke(state["messages"], config)


async def summarise(state):
    prompt = [*state["messages"], HumanMessage("a summary")]
    return {"draft": (await noting.ainvoke(prompt)).text}


def last_word_of_agent(state):
    return {"messages": [AIMessage(stock.invoke(state)["messages"][-1].text, name="worker")]}


routed = chain(route, answer)
hidden = chain(think, answer)
summarising = chain(answer, summarise)


# These answer from a prompt template.

PROMPT = ChatPromptTemplate([("system", "Be brief."), ("human", "{question}")])
linking = PROMPT | Model(text="On {}, see [1] and more.")


async def write(state):
    return {"messages": [await (PROMPT | model).ainvoke({"question": asked(state)})]}


async def condense_and_write(state):
    await noting.ainvoke(f"Rephrase {asked(state)}")
    return await write(state)


async def draft(state):
    return {"draft": (await linking.ainvoke({"question": asked(state)})).text}


async def draft_in_messages(state):
    return {"messages": [await linking.ainvoke({"question": asked(state)})]}


def link(state):
    return {"messages": [AIMessage(state["draft"].replace("[1]", "https://example.com"))]}


async def draft_and_link(state):
    return link(await draft(state))


def link_by_id(state):
    last = state["messages"][-1]
    return {"messages": [AIMessage(last.text.replace("[1]", "https://example.com"), id=last.id)]}


class Research(TypedDict):
    messages: list
    topic: str


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


async def take_notes(state):
    return {"notes": [(await noting.ainvoke(state["messages"])).text]}


researcher = (
    StateGraph(Research, output_schema=Notes)
    .add_node(take_notes)
    .add_edge(START, "take_notes")
    .compile()
)
helper = create_agent(searching.model_copy(update={"text": "INTERNAL findings."}), [look_up])


async def ask_helper(state):
    result = await helper.ainvoke({"messages": [HumanMessage(f"Research {asked(state)}")]})
    return {"notes": [result["messages"][-1].text]}


def fan_out(node, *inputs):
    builder = StateGraph(State).add_node("branch", node)
    return builder.add_conditional_edges(
        START, lambda state: [Send("branch", state | each) for each in inputs]
    )


async def sentence(state):
    prompt = [*state["messages"], HumanMessage(state["draft"])]
    return {"messages": [await Model(text="{} sleep most of the day.").ainvoke(prompt)]}


template = chain(write)
condensing = chain(condense_and_write)
relinked = chain(draft_and_link)
relinked_later = chain(draft, link)
relinked_by_id = chain(draft_in_messages, link_by_id)
research = (
    fan_out(researcher, *({"topic": topic} for topic in "abcd"))
    .add_node(write)
    .add_edge("branch", "write")
    .compile()
)
delegating = chain(ask_helper, write)
branches = fan_out(sentence, {"draft": "Cats"}, {"draft": "Dogs"}).compile()
drafting_only = chain(draft)


# These change their minds.


async def grade(state):
    await noting.ainvoke([SystemMessage("Grade this."), *state["messages"]])


@after_agent
def replace_answer(state, runtime):
    return {"messages": [AIMessage("I cannot share that.", id=state["messages"][-1].id)]}


@after_agent
def replace_in_place(state, runtime):
    state["messages"][-1].content = "I cannot share that."


@after_agent
def remove_and_add(state, runtime):
    return {"messages": [RemoveMessage(state["messages"][-1].id), ("ai", "I cannot share that.")]}


@after_agent
def remove_answer(state, runtime):
    return {"messages": [RemoveMessage(state["messages"][-1].id)]}


leaking = Model(text="The door code is 4821.")
guarded = create_agent(leaking, middleware=[replace_answer])
guarded_in_place = create_agent(leaking, middleware=[replace_in_place])
guarded_by_removal = create_agent(leaking, middleware=[remove_and_add])
silenced = create_agent(leaking, middleware=[remove_answer])
grading = chain(grade, answer)
supervising = chain(last_word_of_agent)
falling_back = create_agent(
    Model(text="Half of an", fails=True), middleware=[ModelFallbackMiddleware(model)]
)

with_fallback = Model(text="Half of an", fails=True).with_fallbacks([model])


async def answer_with_fallback(state):
    return {"messages": [await with_fallback.ainvoke(state["messages"])]}


with_fallbacks = chain(answer_with_fallback)


@after_agent
def refuse_secrets(state, runtime):
    if "secret" in state["messages"][-1].text:
        return {"messages": [AIMessage("Refused.", id=state["messages"][-1].id)]}
    return None


guarded_sometimes = create_agent(model, middleware=[refuse_secrets])


# These rebuild or trim their history.

REMOVE_ALL = RemoveMessage("__remove_all__")


def copy_history(state):
    return {"messages": [REMOVE_ALL, *(type(m)(m.content) for m in state["messages"])]}


@before_model
def scrub(state, runtime):
    copies = (type(m)(m.text.replace("!", "")) for m in state["messages"][-4:])
    return {"messages": [REMOVE_ALL, *copies]}


@after_agent
def compact(state, runtime):
    return {"messages": [REMOVE_ALL, HumanMessage(noting.invoke("a summary").text)]}


async def summarise_and_trim(state):
    return await summarise(state) | {"messages": [RemoveMessage(m.id) for m in state["messages"]]}


def retract(state):
    return {"messages": [RemoveMessage(state["messages"][-1].id)]}


copying = chain(copy_history, answer)
copying_afterwards = chain(answer, copy_history)
scrubbing = create_agent(model, middleware=[scrub])
compacting = create_agent(model, middleware=[compact])
compacting_steps = create_agent(searching, [look_up], middleware=[compact])
compacting_guarded = create_agent(leaking, middleware=[compact, remove_and_add])
trimming = chain(answer, summarise_and_trim)
trimming_template = chain(write, summarise_and_trim)
copying_and_retracting = chain(copy_history, answer, retract)


# These may end a turn with no message.


def greet_or_classify(state):
    if asked(state) == "Hello":
        return {"messages": [AIMessage("Hi.")]}
    return {"draft": noting.invoke("a verdict").text}


def answer_in_key(state):
    return {"draft": model.invoke(state["messages"]).text}


gated = chain(greet_or_classify)
graded_in_key = chain(
    answer_in_key, ("grade", lambda _: {"notes": [Model(text="yes").invoke("?").text]})
)


# These do not end in one run.


def review(state):
    return {"messages": [AIMessage(interrupt("Any changes?"), id=state["messages"][-1].id)]}


def publish(state):
    interrupt("Publish?")
    return {"messages": [AIMessage(state["draft"])]}


async def answer_and_confirm(state):
    said = await answer(state)
    interrupt("Send it?")
    return said


def fail_once(state):
    if not (mark := Path(f"{state['messages'][0].id}.failed")).exists():
        mark.touch()
        raise ConnectionError


async def stall_or_write(state):
    if state["draft"] == "stall":
        async for _ in model.astream(state["messages"]):
            await asyncio.Event().wait()
    return await write(state)


edited_in_review = chain(answer, review)
published = chain(draft, publish)
confirming = chain(answer_and_confirm)
failing_later = chain(write, fail_once)
stalling = fan_out(stall_or_write, {"draft": "stall"}, {"draft": "write"}).compile()


def answer_endlessly(state):
    endless = {}
    endless["again"] = endless
    return {"structured_response": endless}


class Structured(MessagesState):
    structured_response: dict


unsayable = chain(answer_endlessly, state=Structured)


def retrying_provider():
    sonnet = ChatAnthropic(model="claude-sonnet-4-5", max_retries=0)
    retried = sonnet.with_retry(wait_exponential_jitter=False)
    return chain(("answer", lambda state: {"messages": [retried.invoke(state["messages"])]}))


def routed_by_provider():
    sonnet = ChatAnthropic(model="claude-sonnet-4-5")
    router = sonnet.with_structured_output(Risk, method="json_schema")

    async def route(state):
        await router.ainvoke(script(Reply('{"fraud_risk": "high"}')))

    async def answer(state):
        return {"messages": [await sonnet.ainvoke(state["messages"])]}

    return chain(route, answer)


# These answer without a model's text.

direct = create_agent(Model(calls=[("quote", '{"topic": "Tea"}')]), [quote])
structured = create_agent(
    Model(calls=[("Risk", '{"fraud_risk": "low"}')]), response_format=ToolStrategy(Risk)
)
REFUSAL = AIMessage("I cannot help with that.")
constant = chain(("refuse", lambda _: {"messages": [REFUSAL]}))
constant_nested = chain(("inner", constant))


def reply(state):
    return {"messages": [AIMessage(f"You said {asked(state)}.", id="reply")]}


def refuse_and_resave(state):
    return {"messages": [AIMessage("No."), state["messages"][-1]]}


before_its_question = chain(refuse_and_resave)
reused_id = chain(reply)
reused_id_appended = chain(reply, state=Appended)


# LangChain's own middleware.


def agent_with(*middleware, model=searching):
    return create_agent(model, [look_up], middleware=middleware)


call_limit = agent_with(ModelCallLimitMiddleware(run_limit=1))
tool_limit = agent_with(ToolCallLimitMiddleware(run_limit=0, exit_behavior="end"))
condensed = agent_with(
    SummarizationMiddleware(noting, trigger=("messages", 4), keep=("messages", 3))
)
redacting_output = agent_with(
    PIIMiddleware("email", apply_to_input=False, apply_to_output=True),
    model=Model(text="Write to INTERNAL@example.com."),
)
redacting = agent_with(PIIMiddleware("credit_card"))
blocking = agent_with(PIIMiddleware("credit_card", strategy="block"))
looking_twice = Model(calls=[("look_up", '{"topic": "a"}'), ("look_up", '{"topic": "b"}')])
reviewed = agent_with(HumanInTheLoopMiddleware({"look_up": True}), model=looking_twice)


reviewed_inside = chain(("inner", reviewed))
yes_or_no = agent_with(
    HumanInTheLoopMiddleware({"look_up": {"allowed_decisions": ["approve", "reject"]}})
)
if "interrupt_mode" in signature(HumanInTheLoopMiddleware).parameters:
    per_call = HumanInTheLoopMiddleware({"look_up": True}, interrupt_mode="per_call")
    reviewed_by_call = agent_with(per_call, model=looking_twice)


def read_system(state):
    return {"messages": [("ai", " ".join(m.text for m in state["messages"] if m.type == "system"))]}


instructed = chain(read_system)
instructed_appended = chain(
    ("read", lambda s: {"messages": [AIMessage(read_system(s)["messages"][0][1])]}), state=Appended
)


class Summarised(MessagesState):
    summary: str


with_summary = chain(("sum", lambda _: {"summary": "So far, so good."}), state=Summarised)
