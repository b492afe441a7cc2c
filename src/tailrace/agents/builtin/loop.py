"""The built-in agent's graph: call the model, run its tool calls side by side, and repeat.

It has the shape and the node names of LangChain's `create_agent`. That one takes a run's model
and tools only through middleware, whose tracing crosses to a thread twice for every step.
"""

from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send

from tailrace.agents.builtin.context_window import State
from tailrace.agents.builtin.model_step import call_model
from tailrace.agents.builtin.run_context import RunContext
from tailrace.agents.builtin.tool_step import ToolTask, call_tool
from tailrace.internals import RUNTIME_KEY, untraced

QUESTION_LENGTH = 2000


def build_graph() -> Pregel[Any, Any, Any, Any]:
    graph = StateGraph(State, RunContext, input_schema=MessagesState, output_schema=MessagesState)
    graph.add_node("model", call_model)
    graph.add_node("tools", call_tool)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", untraced(_after_model), ["tools", "model", END])
    graph.add_edge("tools", "model")
    return graph.compile().with_config(recursion_limit=10_000)  # `max_steps` is the real bound


async def _after_model(state: State, config: RunnableConfig) -> str | list[Send]:
    """A client's state update comes through here too, and may hold results already."""
    answered, asked = set(), []
    for message in reversed(state["messages"]):
        if isinstance(message, AIMessage):
            asked = message.tool_calls
            break
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    if not asked:
        return END
    questions = (m.text for m in reversed(state["messages"]) if m.type == "human")
    question = next(questions, "")[:QUESTION_LENGTH]
    session = getattr(config["configurable"].get(RUNTIME_KEY), "context", None)
    guarded = {name for name, tool in session.tools.items() if tool.approval} if session else ()
    tasks = (
        ToolTask(tool_call=call, question=question, approval=call["name"] in guarded)
        for call in asked
        if call["id"] not in answered
    )
    return [Send("tools", task) for task in tasks] or "model"
