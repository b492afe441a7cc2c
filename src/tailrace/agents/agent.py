"""What the engine needs from an agent, and what it gives one for a run."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

import msgspec
from langgraph.pregel import Pregel

from tailrace.db.checkpoints.histories import Histories
from tailrace.db.statements import ThreadKey
from tailrace.db.tables.journal import Journal
from tailrace.errors import NotFound
from tailrace.jsontext import Json
from tailrace.tools.redaction import redact
from tailrace.tools.web import Mode

OVERRIDE = "the override"  # how the name of one begins, in `Secrets.names`


class AgentOptions(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    """What a request asks of the agent. It is stored with the run."""

    model: str | None = None  # `provider:name`, or a provider alone
    mode: Mode = "fast"
    reasoning_effort: str | None = None
    verbosity: str | None = None
    draft_skills: bool = False
    instructions: str | None = None  # from the client, added to the agent's own
    client_tools: list[Json] = []  # run by the client: {"name", "description", "parameters"}
    config: Json = {}  # for a user's graph: configurable, tags, metadata, recursion_limit
    context: Json | None = None  # for a user's graph


@dataclass(frozen=True, repr=False)
class Secrets:
    """What came with a request, and lives in memory for its run only."""

    keys: Mapping[str, str] = field(default_factory=dict)  # by provider, or "tavily"
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        keys = (f"the {service} key" for service in self.keys)
        return sorted([*keys, *(f"{OVERRIDE} {name}" for name in self.environment)])

    def redact(self, text: str) -> str:
        return redact(text, [*self.keys.values(), *self.environment.values()])


@dataclass(frozen=True)
class RunScope:
    run_id: str
    thread: ThreadKey
    options: AgentOptions
    secrets: Secrets
    journal: Journal
    depth: int = 0  # how many agents have delegated on the way here


class Agent(Protocol):
    name: str
    description: str
    graph: Pregel[Any, Any, Any, Any]
    chats: bool  # its state has `messages`
    # "journal": it never repeats a side effect. "checkpoint": it may repeat its last step.
    recovery: Literal["journal", "checkpoint", "none"]
    histories: Histories | None  # None if its graph may edit a message in place

    @property
    def is_flat(self) -> bool:
        """Whether its graph is known to have no subgraphs, and to stream nothing of its own."""

    async def prepare(self) -> None:
        """Called once, on the server's event loop, before the first run."""

    def model_for(self, options: AgentOptions, secrets: Secrets) -> str | None:
        """The model that a run would really call. Raises if the run could not start."""

    def context(self, scope: RunScope) -> AbstractAsyncContextManager[Any]:
        """LangGraph's run-time context, for as long as one run lasts."""


@runtime_checkable
class Delegator(Protocol):
    def find_sub_agents(self, agents: Mapping[str, Agent]) -> None:
        """Called once all agents exist, since two may name each other."""


@dataclass
class Agents:
    by_name: dict[str, Agent]
    default_name: str

    def __post_init__(self) -> None:
        for agent in self.by_name.values():
            if isinstance(agent, Delegator):
                agent.find_sub_agents(self.by_name)

    def get(self, name: str | None = None) -> Agent:
        if agent := self.by_name.get(name or self.default_name):
            return agent
        raise NotFound(f"There is no agent called {name!r}.")
