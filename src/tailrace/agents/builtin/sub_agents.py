"""An agent as another's tool. It runs as a subgraph of the call, so it shares the run's log,
checkpoints, approvals and fate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import get_runtime

from tailrace.agents.agent import Agent, AgentOptions, RunScope
from tailrace.errors import ModelError, ToolError
from tailrace.internals import RUNTIME_KEY
from tailrace.jsontext import Json
from tailrace.tools.tool import Tool

MAX_DEPTH = 3
_TASK = {"type": "string", "description": "All that it needs to know: it sees nothing else."}
_PARAMETERS: Json = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}


def sub_agent_tools(agents: Sequence[Agent], scope: RunScope, model: str) -> list[Tool]:
    if not agents or scope.depth >= MAX_DEPTH:
        return []
    asked = scope.options
    options = AgentOptions(
        model=model,
        mode=asked.mode,
        reasoning_effort=asked.reasoning_effort,
        draft_skills=asked.draft_skills,
    )
    inner = replace(scope, options=options, depth=scope.depth + 1)
    return [
        Tool(
            agent.name,
            agent.description or f"Hands a task to the agent {agent.name}, and gives its answer.",
            _PARAMETERS,
            partial(_delegate, agent, inner),
            # Called again, it goes on from its own checkpoint.
            idempotent=agent.recovery != "none",
        )
        for agent in agents
    ]


async def _delegate(agent: Agent, scope: RunScope, arguments: Json) -> str:
    task = arguments.get("task")
    if not (isinstance(task, str) and task.strip()):
        raise ToolError("The argument `task` is required, as text.")
    if not agent.chats:
        raise ToolError(f"The graph {agent.name} cannot take a task: its state has no `messages`.")
    try:
        async with agent.context(scope) as context, agent.graph_for_run(get_config()) as graph:
            asked = {"messages": [HumanMessage(task)]}
            state = await graph.ainvoke(asked, _with_context(context), context=context)
    except ModelError as error:
        raise ToolError(f"The sub-agent {agent.name} failed. {error.message}") from None
    messages = convert_to_messages(dict(state or {}).get("messages", ()))
    return next((str(m.text) for m in reversed(messages) if isinstance(m, AIMessage)), "")


def _with_context(context: Any) -> RunnableConfig:
    """A subgraph whose context is empty would get its caller's, with the request's keys in it."""
    config, runtime = get_config(), get_runtime().override(context=context)
    return {**config, "configurable": config["configurable"] | {RUNTIME_KEY: runtime}}
