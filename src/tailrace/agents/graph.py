"""A user's own graph as an agent."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import is_dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langgraph.channels import BinaryOperatorAggregate
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph, add_messages
from langgraph.pregel import Pregel
from pydantic import BaseModel

from tailrace.agents.agent import Agent, AgentOptions, Graph, RunScope, Secrets
from tailrace.agents.factory import Factory
from tailrace.agents.forecast import Forecaster
from tailrace.agents.imports import showing_traceback
from tailrace.agents.runnable import as_graph
from tailrace.errors import ConfigError, InvalidRequest

_DELTA_CHANNELS = {"DeltaChannel", "TranscriptChannel"}  # early LangGraph has neither
_LIBRARY_MIDDLEWARE = "langchain.agents.middleware.", "deepagents.middleware."
logger = logging.getLogger(__name__)


class GraphAgent(Agent):
    """`source` is a graph, a builder, a Runnable, or a factory of one of those.

    A factory is called by `load`. One that takes a config is also called for each run; its
    first graph then serves only for schemas, and for reading and repairing state.
    """

    def __init__(
        self,
        name: str,
        source: object,
        *,
        description: str = "",
        resume_after_crash: bool = False,
        shared_state: Sequence[str] = (),
        answer_nodes: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.description = description
        self.recovery = "checkpoint" if resume_after_crash else "none"
        self._shared_state = shared_state
        self._answer_nodes = answer_nodes
        self._held = AsyncExitStack()
        self._factory: Factory | None = None
        if callable(source) and not isinstance(source, Runnable):
            self._factory = Factory(name, source)
        else:
            self._adopt(source)

    async def load(self) -> None:
        if self._factory:
            with showing_traceback(f"The factory of the graph {self.name!r} failed"):
                made = await self._factory.make(self._held)
                if self._factory.is_per_run:
                    await self.close()
            self._adopt(made)

    async def close(self) -> None:
        await self._held.aclose()

    def model_for(self, options: AgentOptions, secrets: Secrets) -> None:
        """The graph picks its own models."""
        try:
            self._context_from(secrets.restored_to(options).context)
        except InvalidRequest as error:  # it may quote what was sent
            raise InvalidRequest(secrets.redact(error.message)) from None

    def context(self, scope: RunScope) -> AbstractAsyncContextManager[Any]:
        return nullcontext(self._context_from(scope.options.context))

    @asynccontextmanager
    async def graph_for_run(
        self, config: RunnableConfig, context: object = None
    ) -> AsyncIterator[Graph]:
        async with AsyncExitStack() as held:
            if self._factory and self._factory.is_per_run:
                yield self._compile(await self._factory.make(held, config, context))
            else:
                yield self.graph

    @property
    def shared_keys(self) -> tuple[str, ...] | None:
        if self.runnable:  # it has no state
            return None
        if self.chats:
            return (*self._shared_state, "messages")
        return tuple(self._shared_state)

    def _context_from(self, asked: dict[str, Any] | None) -> object:
        """Build a run's context. With nothing asked, a class gives its defaults if it can."""
        schema: Any = self.graph.context_schema
        if not (
            isinstance(schema, type) and (is_dataclass(schema) or issubclass(schema, BaseModel))
        ):
            return {} if asked is None and schema else asked
        try:
            return schema(**asked or {})
        except (TypeError, ValueError) as error:
            if not asked:
                return None
            raise InvalidRequest(f"`context` does not fit {schema.__name__}: {error}") from None

    def _adopt(self, made: object) -> None:
        self.graph = self._compile(made)
        self.chats = _chats(self.graph)
        self.pure_nodes = frozenset(name for name in self.graph.nodes if _is_pure(self.graph, name))
        self.forecaster = Forecaster(self.graph, self._answer_nodes)
        if isinstance(made, Runnable) and not isinstance(_unbound(made), Pregel):
            self.runnable = made
        own = getattr(getattr(made, "bound", made), "checkpointer", None)
        if isinstance(own, BaseCheckpointSaver):
            logger.warning(
                "The graph %r has a checkpointer of its own (%s), which is replaced. Its threads "
                "are kept in Tailrace's database, and those that it has stored are not read.",
                self.name,
                type(own).__name__,
            )

    def _compile(self, made: object) -> Graph:
        if isinstance(made, StateGraph):
            with showing_traceback(f"The graph {self.name!r} does not compile"):
                made = made.compile()
        if not isinstance(made, Runnable):
            raise ConfigError(
                f"The graph {self.name!r} is of the type {type(made).__name__}. Name a compiled "
                "graph, a StateGraph, a LangChain Runnable, or a function that returns one."
            )
        graph = _unbound(made)
        return _with_our_checkpointer(graph) if isinstance(graph, Pregel) else as_graph(made)


def _unbound(made: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """`graph.with_types(...)`, as LangServe's users write, is still a graph."""
    if isinstance(made, RunnableBinding) and isinstance(made.bound, Pregel) and not made.kwargs:
        return made.bound.with_config(made.config)
    return made


def _chats(graph: Graph) -> bool:
    builder = getattr(graph, "builder", None)
    takes = builder.schemas[builder.input_schema] if builder else graph.input_channels
    return "messages" in graph.channels and "messages" in takes


def _is_pure(graph: Graph, name: str) -> bool:
    """Whether a node is `create_agent`'s model call, or a hook of a library's own middleware."""
    node = graph.nodes[name].bound
    function = getattr(node, "afunc", None) or getattr(node, "func", None)
    module = getattr(function, "__module__", None) or ""
    if module == "langchain.agents.factory":
        return name == "model"
    wraps_users_hook = module == "langchain.agents.middleware.types"
    return module.startswith(_LIBRARY_MIDDLEWARE) and not wraps_users_hook


def _with_our_checkpointer(graph: Graph) -> Graph:
    """A copy that leaves storage to the checkpointer that each run brings.

    That checkpointer stores any list as its differences. So `messages` needs no channel that
    does the same, and keeps the conversation out of the checkpoint to do it.
    """
    channels = dict(graph.channels)
    messages = channels.get("messages")
    if any(cls.__name__ in _DELTA_CHANNELS for cls in type(messages).__mro__):
        channels["messages"] = BinaryOperatorAggregate(list, _reducer_of(messages))
    return graph.copy({"checkpointer": None, "channels": channels})


def _reducer_of(channel: object) -> Any:
    of_batch: Any = getattr(channel, "reducer", add_messages)
    if getattr(of_batch, "__module__", None) == add_messages.__module__:
        return add_messages
    return lambda messages, write: of_batch(messages, [write])
