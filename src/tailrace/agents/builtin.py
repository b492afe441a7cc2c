"""The built-in agent: LangChain's ReAct loop, with its model and tools chosen per run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langgraph.pregel import Pregel

from tailrace.agents import prompts
from tailrace.agents.agent import AgentOptions, RunScope, Secrets
from tailrace.agents.memory import State
from tailrace.agents.model_step import call_model
from tailrace.agents.session import Session
from tailrace.agents.tool_step import call_tool
from tailrace.config import AgentConfig, Config, Settings
from tailrace.models.catalog import ModelId, parse
from tailrace.models.pool import Models
from tailrace.store import Database
from tailrace.tools.tavily import Tavily
from tailrace.tools.web import DEPTHS, Web

QUESTION_LENGTH = 2000


@dataclass(frozen=True)
class Resources:
    """What all built-in agents share."""

    settings: Settings
    config: Config
    database: Database
    models: Models
    tavily: Tavily

    async def close(self) -> None:
        await self.tavily.close()
        await self.models.close()
        await self.database.close()


class Steps(AgentMiddleware[State, Session, Any]):
    """Only `wrap_*` hooks: any other adds a node, and so a checkpoint, to every step."""

    state_schema = State

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await call_model(request, handler)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        return await call_tool(request, handler)


class BuiltinAgent:
    chats = True
    recovery: Literal["journal", "checkpoint", "none"] = "journal"

    def __init__(self, name: str, config: AgentConfig, resources: Resources) -> None:
        self.name = name
        self.description = config.description
        self.config = config
        self._resources = resources
        never_called = GenericFakeChatModel(messages=iter(()))
        self.graph: Pregel[Any, Any, Any, Any] = create_agent(
            never_called, middleware=[Steps()], context_schema=Session
        )

    async def prepare(self) -> None:
        pass

    @property
    def uses_web(self) -> bool:
        return "web" in self.config.tools

    def model_id(self, asked: str | None = None) -> ModelId:
        """A request that names only the provider of the agent's own model gets that model."""
        models = self._resources.models
        own = self.config.model or models.default_name()
        if asked is None or parse(asked) == (parse(own).provider, "default"):
            asked = own
        return models.catalog.resolve(asked)

    def model_for(self, options: AgentOptions, secrets: Secrets) -> str:
        model = self.model_id(options.model)
        self._resources.models.key_for(model.provider, secrets.keys)
        return str(model)

    @asynccontextmanager
    async def context(self, scope: RunScope) -> AsyncIterator[Session]:
        models, model_id = self._resources.models, self.model_id(scope.options.model)
        model = await models.get(model_id, scope.secrets.keys)
        window = models.context_window(model_id, model)
        session = Session(
            scope, self._resources.database, model_id, model, window, self.config.max_steps
        )
        session.instructions += [self.config.instructions or prompts.ASSISTANT, prompts.LANGUAGE]
        if self.uses_web:
            self._offer_web(session)
        if scope.options.instructions:
            session.instructions.append(scope.options.instructions)
        session.instructions.append(f"Today is {date.today():%A, %d %B %Y}.")
        yield session

    def _offer_web(self, session: Session) -> None:
        async def summarise(content: str) -> str:
            question = session.question[:QUESTION_LENGTH]
            instructions = prompts.READ_FOR_QUESTION.format(question=question)
            return await session.condenser.condense(instructions, content)

        mode, resources = session.scope.options.mode, self._resources
        if key := session.scope.secrets.keys.get("tavily") or resources.settings.key_for("tavily"):
            session.offer(*Web(resources.tavily, key, DEPTHS[mode], summarise).tools())
            session.instructions += [prompts.WEB, prompts.EFFORT[mode]]
