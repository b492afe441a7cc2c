"""Tries the lane with the installed libraries, against the simulator on loopback."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any, Literal

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import tracing_context

from tailrace.jsontext import Json
from tailrace.models.lane import LaneHandler, MarkedCall, claim, install
from tailrace.models.lane.dialects import Kind
from tailrace.testing import Reply, Simulator, script

REPLY = Reply(tokens=30)
PATIENCE_SECONDS = 10
# By the name that a user knows: the model, the path of its API, and its other options.
_MODELS: dict[str, tuple[str, str, Json]] = {
    "ChatAnthropic": ("anthropic:claude-sonnet-5-6", "", {"anthropic_proxy": None}),
    "ChatOpenAI": ("openai:gpt-5.1", "/v1", {"openai_proxy": None}),
    "ChatOpenAI (Responses)": (
        "openai:gpt-5.1",
        "/v1",
        {"openai_proxy": None, "use_responses_api": True},
    ),
    "AzureChatOpenAI": ("azure_openai:gpt-5.1", "", {"openai_proxy": None, "api_version": "1"}),
    "ChatGroq": ("groq:openai/gpt-oss-120b", "", {}),
}


@dataclass(frozen=True)
class Trial:
    model: str
    status: Literal["ok", "warning", "failed"]
    detail: str


async def try_lane() -> list[Trial]:
    """Call each covered model in a graph, both with `ainvoke` and with `invoke`."""
    install()
    os.environ["no_proxy"] = "127.0.0.1"
    with Simulator() as simulator, tracing_context(enabled=False):
        return [await _try_model(name, simulator.url) for name in _MODELS]


async def _try_model(name: str, url: str) -> Trial:
    model_id, path, options = _MODELS[name]
    address: Json = {"azure_endpoint" if name == "AzureChatOpenAI" else "base_url": url + path}
    witness = _Witness()
    try:
        model = init_chat_model(model_id, api_key="none", cache=False, **address, **options)
        async with asyncio.timeout(PATIENCE_SECONDS):
            answers = await _ask_both_ways(model, witness)
    except Exception as error:
        return Trial(name, "failed", f"A call to the simulator raised {error!r}.")
    if answers != [REPLY.answer] * 2:
        return Trial(name, "failed", "The lane changes its answer. Set TAILRACE_FAST_LANE=0.")
    if witness.heard != REPLY.answer * 2:
        why = ", ".join(sorted({f"{call.lane} {call.cause}".strip() for call in witness.calls}))
        return Trial(name, "failed", f"Its tokens do not take the lane ({why}).")
    if not all(call.pooled for call in witness.calls):
        detail = "It takes the lane but not the pool, as when a tracer instruments httpx."
        return Trial(name, "warning", detail)
    return Trial(name, "ok", "Its tokens take the lane.")


async def _ask_both_ways(model: BaseChatModel, witness: "_Witness") -> list[str]:
    question = script(REPLY)

    async def ask(state: MessagesState) -> Json:
        return {"messages": [await model.ainvoke(question)]}

    def ask_sync(state: MessagesState) -> Json:
        return {"messages": [model.invoke(question)]}

    graph: Any = StateGraph(MessagesState).add_sequence([ask, ask_sync]).add_edge(START, "ask")
    state = await graph.compile().ainvoke({"messages": []}, {"callbacks": [witness]})
    return [str(message.text) for message in state["messages"]]


class _Witness(LaneHandler):
    """Stands in for a run's recorder."""

    run_inline = True
    abandoned = False

    def __init__(self) -> None:
        self.calls: list[MarkedCall] = []
        self.heard = ""

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self.calls.append(claim(self))

    def hear(self, kind: Kind, text: str) -> None:
        if kind == "text":
            self.heard += text
