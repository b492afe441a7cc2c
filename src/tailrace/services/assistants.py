"""The agents that a caller may address. Each is one assistant, whose id is the agent's name."""

from tailrace.access.policy import Policy
from tailrace.access.principal import Action, Principal
from tailrace.agents.agent import Agent
from tailrace.agents.builtin.agent import Resources
from tailrace.errors import InvalidRequest
from tailrace.models.catalog import ModelId
from tailrace.runs.engine import Engine
from tailrace.services.service import Service, check_agent


class AssistantService(Service):
    def __init__(self, policy: Policy, engine: Engine, resources: Resources) -> None:
        super().__init__(policy, engine)
        self._agents = engine.agents
        self._resources = resources
        configured = resources.config.agents.values()
        self.sub_agent_names = sorted({name for each in configured for name in each.sub_agents})

    async def get(
        self, principal: Principal, name: str | None = None, action: Action = "read"
    ) -> Agent:
        """The agent of this name, or the principal's default."""
        within = await self._authorize(principal, "assistants", action, assistant_id=name)
        check_agent(within, name)
        if not name and within.agents:
            name = within.agents[0]
        return self._agents.get(name)

    async def get_for_chat(self, principal: Principal, name: str | None = None) -> Agent:
        agent = await self.get(principal, name)
        if not agent.chats:
            raise InvalidRequest(
                f"The agent {agent.name!r} has no `messages` in its state, so it cannot chat. "
                f"Send it its own input at /{agent.name}/invoke or /runs/stream."
            )
        return agent

    async def search(self, principal: Principal) -> list[Agent]:
        within = await self._authorize(principal, "assistants", "search")
        return [agent for name, agent in self._agents.by_name.items() if within.admits_agent(name)]

    async def is_search_key_refused(self, principal: Principal, key: str) -> bool:
        await self._authorize(principal, "assistants", "read")
        return await self._resources.tavily.refuses(key)

    # These two read only the configuration, to word a refusal or to pick a default.

    def is_served(self, name: str) -> bool:
        return name in self._agents.by_name

    def is_model_alias(self, model: ModelId) -> bool:
        return model in self._resources.models.catalog.aliases
