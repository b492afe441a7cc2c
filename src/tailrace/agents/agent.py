"""What the engine needs from an agent, and what it gives one for a run."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel

from tailrace.agents.forecast import Forecaster
from tailrace.agents.report import Description, Finding
from tailrace.credentials import credentials_in, holds_credential
from tailrace.db.checkpoints.histories import Histories
from tailrace.db.tables.journal import Journal
from tailrace.errors import NotFound
from tailrace.jsontext import Json
from tailrace.models.catalog import ModelId
from tailrace.models.media import Intake
from tailrace.records import SecretName, ThreadKey
from tailrace.tools.redaction import redact
from tailrace.tools.web import Mode

Graph = Pregel[Any, Any, Any, Any]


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

    def with_config(self, config: Json, context: Json | None) -> "AgentOptions":
        """Add to the config and the context, entry by entry, for a turn that goes on."""
        merged = self.config | config
        for part in self.config.keys() & config.keys() & {"configurable", "metadata"}:
            merged[part] = self.config[part] | config[part]
        if context:
            context = (self.context or {}) | context
        return msgspec.structs.replace(self, config=merged, context=context or self.context)


@dataclass(frozen=True, repr=False)
class Secrets:
    """What came with a request, and lives in memory for its run only."""

    keys: Mapping[str, str] = field(default_factory=dict)  # by provider, or "tavily"
    environment: Mapping[str, str] = field(default_factory=dict)
    # The entries that hold a credential, by their part: "configurable", "metadata" or "context".
    config: Mapping[str, Json] = field(default_factory=dict)

    @property
    def names(self) -> list[SecretName]:
        """What a turn needs again in order to go on."""
        names = [SecretName("key", service) for service in self.keys]
        names += (SecretName("override", variable) for variable in self.environment)
        names += (SecretName("configurable", name) for name in self.config.get("configurable", ()))
        names += (SecretName("context", name) for name in self.config.get("context", ()))
        return sorted(names)

    def redact(self, text: str) -> str:
        values = [*self.keys.values(), *self.environment.values(), *credentials_in(self.config)]
        return redact(text, values)

    def taken_from(self, options: AgentOptions) -> tuple["Secrets", AgentOptions]:
        """Move a config's credentials here, and give the options that may be stored."""
        parts = _parts_of(options)
        taken = {}
        for part, entries in parts.items():
            if found := {k: v for k, v in entries.items() if holds_credential(k, v)}:
                taken[part] = found
        kept = {
            part: {name: value for name, value in parts[part].items() if name not in found}
            for part, found in taken.items()
        }
        return replace(self, config=taken), _with_parts(options, kept)

    def restored_to(self, options: AgentOptions) -> AgentOptions:
        """The options as the client sent them, for the run's graph."""
        if not self.config:
            return options
        parts = _parts_of(options)
        return _with_parts(options, {part: parts[part] | self.config[part] for part in self.config})


def _parts_of(options: AgentOptions) -> dict[str, Json]:
    return {
        "configurable": options.config.get("configurable", {}),
        "metadata": options.config.get("metadata", {}),
        "context": options.context or {},
    }


def _with_parts(options: AgentOptions, parts: Mapping[str, Json]) -> AgentOptions:
    config = {**options.config, **parts}
    context = config.pop("context", options.context) or None
    config = {part: value for part, value in config.items() if value}
    return msgspec.structs.replace(options, config=config, context=context)


@dataclass(frozen=True)
class RunScope:
    run_id: str
    thread: ThreadKey
    options: AgentOptions
    secrets: Secrets
    journal: Journal
    depth: int = 0  # how many agents have delegated on the way here


class Agent:
    """A graph that is served. Other code asks it what it can do, and never looks at its class.

    The defaults are those of a graph that Tailrace knows nothing about.
    """

    name: str
    description: str
    graph: Graph
    forecaster: Forecaster
    runnable: Runnable[Any, Any] | None = None  # what `graph` wraps, if that is not a graph
    histories: Histories | None = None  # a cache, unless its graph may edit a message in place
    # "journal": it never repeats a side effect. "checkpoint": it may repeat its last step.
    recovery: Literal["journal", "checkpoint", "none"] = "none"
    pure_nodes: frozenset[str] = frozenset()  # of the root graph: known to have no side effect

    chats = True  # its state has `messages`
    takes_model_choice = False  # a request may choose its model and its mode
    takes_instructions = False  # a client's system messages are added to its own instructions
    takes_client_tools = False
    uses_web = False
    has_public_state = True  # beyond `messages`, its state and context are a client's to use
    subgraphs_write_messages = True  # a subgraph's messages may reach the root's state
    is_flat = False  # its graph is known to have no subgraphs, and to stream nothing of its own

    def find_sub_agents(self, agents: Mapping[str, "Agent"]) -> None:
        """Called once all agents exist, since two may name each other."""

    def import_libraries(self) -> None:
        """Import now what the first run would otherwise wait for."""

    async def load(self) -> None:
        """Make the graph final. Called on the server's event loop, before any `prepare`."""

    async def prepare(self) -> None:
        """Get ready for the first run."""

    async def close(self) -> None:
        """Called from the task that called `load`, which may hold a task group open."""

    def model_for(self, options: AgentOptions, secrets: Secrets) -> str | None:
        """The model that a run would really call. Raises if the run could not start."""
        raise NotImplementedError

    def context(self, scope: RunScope) -> AbstractAsyncContextManager[Any]:
        """LangGraph's run-time context, for as long as one run lasts."""
        raise NotImplementedError

    def graph_for_run(
        self, config: RunnableConfig, context: object = None
    ) -> AbstractAsyncContextManager[Graph]:
        return nullcontext(self.graph)

    @property
    def shared_keys(self) -> tuple[str, ...] | None:
        """The keys of the state for a caller that may not read threads. None is all of them."""
        return None

    @property
    def configured_model(self) -> str | None:
        """The model that the agent's own configuration names."""
        return None

    def model_id(self, asked: str | None = None) -> ModelId | None:
        """The model that this name stands for, or None if the graph picks its own."""
        return None

    def listed_models(self) -> dict[ModelId, list[ModelId]]:
        """The agent's own model and then all that have an alias, each with its aliases."""
        return {}

    def usable_models(self, keys: Mapping[str, str]) -> dict[ModelId, list[ModelId]]:
        """The agent's own model, and the other listed ones for which there is a key."""
        return {}

    async def intake(self, model: str | None, keys: Mapping[str, str]) -> Intake | None:
        """The files that this model can read. With None, the graph gets any file, inline."""
        return None

    def tool_names(self) -> set[str]:
        """The names of its own tools, which a client's tools may not take."""
        return set()

    def describe(self) -> Description:
        return Description(self.name, self.description, "graph")

    async def check_health(self) -> list[Finding]:
        return [Finding("graph", "ok", "It is loaded.")]


@dataclass
class Agents:
    by_name: dict[str, Agent]
    default_name: str

    def __post_init__(self) -> None:
        for agent in self.by_name.values():
            agent.find_sub_agents(self.by_name)

    def get(self, name: str | None = None) -> Agent:
        if agent := self.by_name.get(name or self.default_name):
            return agent
        raise NotFound(f"There is no agent called {name!r}.")
