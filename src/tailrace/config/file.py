"""The contents of `tailrace.toml`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, PrivateAttr, model_validator

from tailrace.config.providers import OTHER_NAMES, PROVIDERS, ProviderConfig, provider_named
from tailrace.config.section import NAME, NAME_RULE, Fillable, Mistake, Section, Text, suggest
from tailrace.config.tools import ToolConfig
from tailrace.errors import ConfigError

DEFAULT_PATH = Path("tailrace.toml")
WEB = "web"
LOAD_SKILL = "load_skill"
SKILL_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
SKILL_NAME_RULE = "Use up to 64 lower-case letters and digits, with single hyphens between them."
PROVIDER_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")
# An agent's LangServe routes are under /NAME.
RESERVED_NAMES = frozenset(
    {"ag-ui", "ai-sdk", "api", "assistants", "console", "docs", "health", "info", "metrics", "ok"}
    | {"ready", "redoc", "runs", "static", "store", "stream_agent", "threads", "v1", "v3"}
)


def check_agent_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ConfigError(f"An agent cannot be called {name!r}. {NAME_RULE}")
    if name in RESERVED_NAMES:
        raise ConfigError(
            f"An agent cannot be called {name!r}, because /{name} is one of the server's routes. "
            "Choose another name."
        )
    return name


def _skill_name(name: str) -> str:
    if not SKILL_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a skill's name. Give the name that `tailrace skill add` prints."
        )
    return name


class ModelsConfig(Section):
    aliases: dict[Text, Text] = Field(default_factory=dict)
    context_windows: dict[Text, PositiveInt] = Field(default_factory=dict)


class AgentConfig(Section):
    description: Text = ""
    model: Text | None = None
    instructions: Text | None = None
    tools: list[str] = Field(default_factory=list)
    sub_agents: list[str] = Field(default_factory=list)
    skills: list[Annotated[str, AfterValidator(_skill_name)]] = Field(default_factory=list)
    environment: dict[str, Fillable] = Field(default_factory=dict)
    max_steps: PositiveInt = 16
    graph: Text | None = None
    resume_after_crash: bool = False
    shared_state: list[str] = Field(default_factory=list)
    answer_nodes: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.graph is None:
            for key in "shared_state", "answer_nodes":
                if getattr(self, key):
                    raise Mistake(key, "It has an effect only on your own `graph`.")
            return self
        of_graph = {"description", "graph", "resume_after_crash", "shared_state", "answer_nodes"}
        for key in sorted(self.model_fields_set - of_graph):
            raise Mistake(key, "It has no effect on your own `graph`. Remove one of the two.")
        return self


class Config(Section):
    default_agent: Text | None = None
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    models: ModelsConfig = Field(default_factory=ModelsConfig)
    agents: dict[str, AgentConfig] = Field(default_factory=dict)
    tools: dict[str, ToolConfig] = Field(default_factory=dict)
    _path: Path = PrivateAttr(DEFAULT_PATH)

    @property
    def path(self) -> Path:
        return self._path

    @property
    def folder(self) -> Path:
        """What the file's relative paths start from."""
        return self._path.parent.absolute()

    def mistake(self, key: str, text: str) -> ConfigError:
        return ConfigError(f"{self._path}: {key}: {text}")

    def check_references(self, agents: Collection[str]) -> None:
        """`agents` are all that are served: the command line may add to those in the file."""
        named = [("default_agent", self.default_agent)] if self.default_agent else []
        for name, agent in self.agents.items():
            named += ((f"agents.{name}.sub_agents", other) for other in agent.sub_agents)
        for key, name in named:
            if name not in agents:
                raise self.mistake(key, f"There is no agent {name!r}. {suggest(name, agents)}")

    @model_validator(mode="after")
    def _has_usable_names(self) -> Self:
        for name in self.tools:
            if name in (WEB, LOAD_SKILL):
                raise Mistake(f"tools.{name}", "A built-in tool has this name. Choose another.")
            if not NAME.fullmatch(name):
                raise Mistake(f"tools.{name}", f"A tool cannot have this name. {NAME_RULE}")
        for name, agent in self.agents.items():
            try:
                check_agent_name(name)
            except ConfigError as error:
                raise Mistake(f"agents.{name}", error.message) from None
            self._check_tools(f"agents.{name}", agent)
        return self

    @model_validator(mode="after")
    def _has_known_providers(self) -> Self:
        for name in self.providers:
            key = f"providers.{name}"
            if name in (*PROVIDERS, *OTHER_NAMES, "tavily"):
                raise Mistake(key, "Tailrace has a provider of this name. Choose another.")
            if not PROVIDER_NAME.fullmatch(name):
                raise Mistake(key, "Name it with lower-case letters, digits, `_` and `-`.")
        for name, agent in self.agents.items():
            if agent.model is not None:
                self._check_provider(f"agents.{name}.model", agent.model)
        for alias, model in self.models.aliases.items():
            self._check_provider(f"models.aliases.{alias}", alias)
            self._check_provider(f"models.aliases.{alias}", model)
        for model in self.models.context_windows:
            self._check_provider(f"models.context_windows.{model}", model)
        return self

    def _check_provider(self, key: str, model: str) -> None:
        known = [*PROVIDERS, *self.providers]
        provider = provider_named(model.partition(":")[0])
        if provider not in known:
            raise Mistake(
                key,
                f'A model is written "provider:name", and {provider!r} is not a provider. '
                + suggest(provider, known),
            )

    def _check_tools(self, key: str, agent: AgentConfig) -> None:
        known = [WEB, *self.tools]
        for tool in agent.tools:
            if tool not in known:
                raise Mistake(f"{key}.tools", f"There is no [tools.{tool}]. {suggest(tool, known)}")
            if tool in agent.sub_agents and tool != WEB:
                raise Mistake(f"{key}.sub_agents", f"{tool!r} is a tool's name too. Rename one.")
