"""A user's own graph as an agent."""

import inspect
from collections.abc import AsyncIterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
)
from typing import Any, Literal

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from tailrace.agents.agent import Agent, AgentOptions, RunScope, Secrets
from tailrace.agents.imports import showing_traceback
from tailrace.agents.runnable import as_graph
from tailrace.errors import ConfigError

Graph = Pregel[Any, Any, Any, Any]


class GraphAgent:
    """`source` is a graph, a builder, a Runnable, or a factory of one of those.

    A factory is called once, on the server's event loop. One that takes a config is also called
    for each run; the first graph then serves for schemas and for reading and repairing state.
    """

    graph: Graph

    def __init__(
        self, name: str, source: object, *, description: str = "", resume_after_crash: bool = False
    ) -> None:
        self.name = name
        self.description = description
        self.recovery: Literal["journal", "checkpoint", "none"] = (
            "checkpoint" if resume_after_crash else "none"
        )
        self.chats = False
        self.runnable: Runnable[Any, Any] | None = None  # the original, if it is not a graph
        self._source = source
        self._held = AsyncExitStack()
        self._per_run = _is_factory(source) and _takes_config(source)
        if not _is_factory(source):
            self._adopt(source)

    async def prepare(self) -> None:
        if _is_factory(self._source):
            with showing_traceback(f"The factory of the graph {self.name!r} failed"):
                made = await self._make({"configurable": {}}, self._held)
            self._adopt(made)

    async def close(self) -> None:
        await self._held.aclose()

    def model_for(self, options: AgentOptions, secrets: Secrets) -> None:
        """The graph picks its own models."""

    def context(self, scope: RunScope) -> AbstractAsyncContextManager[Any]:
        # A context class whose fields all have defaults is built even if the request has none.
        asked = scope.options.context
        return nullcontext({} if asked is None and self.graph.context_schema else asked)

    @asynccontextmanager
    async def for_run(self, config: RunnableConfig) -> AsyncIterator[Graph]:
        async with AsyncExitStack() as held:
            yield self._compile(await self._make(config, held)) if self._per_run else self.graph

    async def _make(self, config: RunnableConfig, held: AsyncExitStack) -> object:
        factory: Any = self._source
        made = factory(config) if self._per_run else factory()
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            return await held.enter_async_context(made)
        return held.enter_context(made) if isinstance(made, AbstractContextManager) else made

    def _adopt(self, made: object) -> None:
        self.graph = self._compile(made)
        self.chats = "messages" in self.graph.channels
        if isinstance(made, Runnable) and not isinstance(made, Pregel):
            self.runnable = made

    def _compile(self, made: object) -> Graph:
        if isinstance(made, StateGraph):
            with showing_traceback(f"The graph {self.name!r} does not compile"):
                return made.compile()
        if isinstance(made, Pregel):
            # Each run brings Tailrace's checkpointer.
            return made if made.checkpointer is None else made.copy({"checkpointer": None})
        if isinstance(made, Runnable):
            return as_graph(made)
        raise ConfigError(
            f"The graph {self.name!r} is of the type {type(made).__name__}. Name a compiled graph, "
            "a StateGraph, a LangChain Runnable, or a function that returns one."
        )


def original_runnable(agent: Agent) -> Runnable[Any, Any] | None:
    return agent.runnable if isinstance(agent, GraphAgent) else None


def graph_for_run(agent: Agent, config: RunnableConfig) -> AbstractAsyncContextManager[Graph]:
    return agent.for_run(config) if isinstance(agent, GraphAgent) else nullcontext(agent.graph)


def _is_factory(source: object) -> bool:
    return callable(source) and not isinstance(source, Runnable)


def _takes_config(factory: Any) -> bool:
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    is_config = first.name == "config" or "RunnableConfig" in str(first.annotation)
    return is_config or first.default is first.empty
