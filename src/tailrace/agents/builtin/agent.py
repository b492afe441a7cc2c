"""The built-in agent: a ReAct loop, with its model and tools chosen per run."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import date

from tailrace.agents.agent import Agent, AgentOptions, RunScope, Secrets
from tailrace.agents.builtin import prompts, report
from tailrace.agents.builtin.client_tools import client_tools
from tailrace.agents.builtin.loop import build_graph
from tailrace.agents.builtin.run_context import RunContext
from tailrace.agents.builtin.skills import offer_skills, warn_of_unpublished
from tailrace.agents.builtin.sub_agents import sub_agent_tools
from tailrace.agents.forecast import Forecaster
from tailrace.agents.report import Description, Finding
from tailrace.config import AgentConfig, Config, Settings
from tailrace.config.file import LOAD_SKILL
from tailrace.config.loading import export_library_variables
from tailrace.db import Database, open_database
from tailrace.db.checkpoints.histories import Histories
from tailrace.errors import ModelError
from tailrace.models.catalog import ModelId, parse
from tailrace.models.media import Intake
from tailrace.models.pool import Models
from tailrace.tools.outgoing import Outgoing
from tailrace.tools.tavily import Tavily
from tailrace.tools.toolbox import Toolbox
from tailrace.tools.web import CRAWL, DEPTHS, EXTRACT, SEARCH, Web


@dataclass(frozen=True)
class Resources:
    """What all built-in agents share."""

    settings: Settings
    config: Config
    database: Database
    models: Models
    tavily: Tavily
    outgoing: Outgoing = field(default_factory=Outgoing)
    histories: Histories = field(default_factory=Histories)
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)

    @staticmethod
    def open(settings: Settings, config: Config) -> "Resources":
        export_library_variables()
        models, tavily = Models(settings, config), Tavily(settings.tavily_base_url)
        return Resources(settings, config, open_database(settings), models, tavily)

    async def close(self) -> None:
        await self.cleanup.aclose()
        await self.outgoing.close()
        await self.tavily.close()
        await self.database.close()


class BuiltinAgent(Agent):
    recovery = "journal"
    takes_model_choice = True
    takes_instructions = True
    takes_client_tools = True
    has_public_state = False
    subgraphs_write_messages = False

    def __init__(self, name: str, config: AgentConfig, resources: Resources) -> None:
        self.name = name
        self.description = config.description
        self.config = config
        self.toolbox = Toolbox(config, resources.config, resources.outgoing)
        resources.cleanup.push_async_callback(self.toolbox.close)
        self.sub_agents: list[Agent] = []
        self.resources = resources
        self.uses_web = "web" in config.tools
        self.is_flat = not config.sub_agents
        self.histories = resources.histories
        self.graph = build_graph()
        self.forecaster = Forecaster(self.graph, answer_nodes=["model"])

    def find_sub_agents(self, agents: Mapping[str, Agent]) -> None:
        self.resources.config.check_references(agents)
        self.sub_agents = [agents[name] for name in self.config.sub_agents]

    async def prepare(self) -> None:
        await self.toolbox.prepare()
        if names := self.config.skills:
            await warn_of_unpublished(self.resources.database, self.name, names)

    def import_libraries(self) -> None:
        with suppress(ModelError):
            self.resources.models.load(self.model_id())

    @property
    def configured_model(self) -> str | None:
        return self.config.model

    def model_id(self, asked: str | None = None) -> ModelId:
        """A request that names only the provider of the agent's own model gets that model."""
        models = self.resources.models
        own = self.config.model or models.default_name()
        if asked is None or parse(asked) == (parse(own).provider, "default"):
            asked = own
        return models.catalog.resolve(asked)

    def listed_models(self) -> dict[ModelId, list[ModelId]]:
        catalog = self.resources.models.catalog
        listed: dict[ModelId, list[ModelId]] = {self.model_id(): []}
        for alias in catalog.aliases:
            with suppress(ModelError):
                listed.setdefault(catalog.resolve(str(alias)), []).append(alias)
        return listed

    def usable_models(self, keys: Mapping[str, str]) -> dict[ModelId, list[ModelId]]:
        (own, aliases), *others = self.listed_models().items()
        usable = {own: aliases}
        for model, aliases in others:
            with suppress(ModelError):
                self.resources.models.key_for(model.provider, keys)
                usable[model] = aliases
        return usable

    async def intake(self, model: str | None, keys: Mapping[str, str]) -> Intake:
        models, model_id = self.resources.models, self.model_id(model)
        chat = await models.get(model_id, keys)
        window = models.context_window(model_id, chat)
        return Intake.of(model_id, models.provider_of(model_id), chat, window)

    def tool_names(self) -> set[str]:
        names = {tool.name for tool in self.describe().tools}
        names |= {*self.config.sub_agents, LOAD_SKILL}
        if self.uses_web:
            names |= {SEARCH, EXTRACT, CRAWL}
        return names

    def describe(self) -> Description:
        return report.describe(self)

    async def check_health(self) -> list[Finding]:
        return await report.check_health(self)

    def model_for(self, options: AgentOptions, secrets: Secrets) -> str:
        client_tools(options.client_tools)
        model = self.model_id(options.model)
        self.resources.models.key_for(model.provider, secrets.keys)
        return str(model)

    @asynccontextmanager
    async def context(self, scope: RunScope) -> AsyncIterator[RunContext]:
        context, options = await self._new_context(scope), scope.options
        context.instructions += [self.config.instructions or prompts.ASSISTANT, prompts.LANGUAGE]
        if self.uses_web:
            self._offer_web(context)
        if self.config.skills:
            await offer_skills(context, self.config.skills)
        context.offer(*sub_agent_tools(self.sub_agents, scope, str(context.model_id)))
        async with self.toolbox.opened(scope.secrets.environment) as opened:
            # The client's come last, so they never take the place of the agent's own.
            context.offer(*opened.tools, *client_tools(options.client_tools))
            for name, text in opened.instructions.items():
                context.instructions.append(prompts.SERVER_SAYS.format(name=name, text=text))
            for name in sorted(opened.unavailable):
                context.instructions.append(prompts.UNAVAILABLE.format(name=name))
            if options.instructions:
                context.instructions.append(options.instructions)
            context.instructions.append(f"Today is {date.today():%A, %d %B %Y}.")
            try:
                yield context
            finally:
                vars(context).clear()  # a pooled connection's context may keep it, and its keys

    async def _new_context(self, scope: RunScope) -> RunContext:
        # A sub-agent is asked for its caller's model, which it uses only if it has none.
        asked = None if scope.depth and self.config.model else scope.options.model
        models, model_id, secrets = self.resources.models, self.model_id(asked), scope.secrets
        model = await models.get(model_id, secrets.keys)
        return RunContext(
            scope,
            self.resources.database,
            model_id,
            models.provider_of(model_id),
            model,
            models.context_window(model_id, model),
            self.config.max_steps,
            hidden=[*secrets.keys.values(), *secrets.environment.values(), *self.toolbox.secrets],
        )

    def _offer_web(self, context: RunContext) -> None:
        async def summarise(content: str) -> str:
            instructions = prompts.READ_FOR_QUESTION.format(question=context.question)
            return await context.condenser.condense(instructions, content)

        mode, resources = context.scope.options.mode, self.resources
        if key := context.scope.secrets.keys.get("tavily") or resources.settings.key_for("tavily"):
            context.offer(*Web(resources.tavily, key, DEPTHS[mode], summarise).tools())
            context.instructions += [prompts.WEB, prompts.EFFORT[mode]]
