"""Reads a thread's graph state, outside any run."""

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from tailrace.agents.agent import Agent, Graph
from tailrace.db import Database
from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.tables import checkpoints, turns
from tailrace.errors import NotFound
from tailrace.internals import CHECKPOINTER_KEY
from tailrace.jsontext import Json
from tailrace.records import ThreadKey


class ThreadState:
    """The state at the root of the graph, or in the subgraph that `namespace` names."""

    def __init__(
        self, database: Database, agent: Agent, thread: ThreadKey, namespace: str = ""
    ) -> None:
        self.database = database
        self.agent = agent
        self.thread = thread
        self.namespace = namespace
        self.graph = _graph_at(agent.graph, namespace)

    def config(
        self, checkpoint_id: str | None = None, saver: Checkpointer | None = None
    ) -> RunnableConfig:
        configurable = {
            "thread_id": self.thread.thread_id,
            "checkpoint_ns": self.namespace,
            CHECKPOINTER_KEY: saver or Checkpointer(self.database, self.thread.owner),
        }
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {"configurable": configurable}

    async def at(
        self, checkpoint_id: str | None = None, *, subgraphs: bool = False
    ) -> StateSnapshot:
        """The state at a checkpoint, or by default the latest."""
        state = await self.graph.aget_state(self.config(checkpoint_id), subgraphs=subgraphs)
        if state.created_at:
            return state
        if checkpoint_id:
            raise NotFound(f"This conversation has no checkpoint {checkpoint_id!r}.")
        imported = await self._imported_messages()
        return state._replace(values={"messages": imported}) if imported else state

    async def history(
        self, *, limit: int, before: str | None = None, metadata: Json | None = None
    ) -> list[StateSnapshot]:
        """Past states, newest first, over all branches."""
        cursor = checkpoints.address(self.thread.thread_id, "", before) if before else None
        states = self.graph.aget_state_history(
            self.config(), filter=metadata, before=cursor, limit=limit
        )
        found = [state async for state in states]
        if found or before or metadata:
            return found
        return [state] if (state := await self.at()).values else []

    async def _imported_messages(self) -> list[BaseMessage]:
        """The messages of a thread without checkpoints, which its graph has yet to see."""
        if self.namespace or not self.agent.chats:
            return []
        transcript = await self.database.read(turns.transcript, self.thread)
        return [message for turn in transcript for message in turn.messages]


def _graph_at(root: Graph, namespace: str) -> Graph:
    """Find a subgraph. LangGraph does not look for it when the config brings a checkpointer."""
    if not namespace:
        return root
    path = "|".join(part.partition(":")[0] for part in namespace.split("|") if not part.isdigit())
    for _, subgraph in root.get_subgraphs(namespace=path, recurse=True):
        if isinstance(subgraph, Pregel):
            return subgraph
    raise NotFound(f"The graph has no subgraph at {namespace!r}.")
