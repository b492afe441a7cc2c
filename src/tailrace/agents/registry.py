"""Builds the agents that the configuration describes."""

from tailrace.agents.agent import Agent, Agents
from tailrace.agents.builtin import BuiltinAgent, Resources


def load_agents(resources: Resources) -> Agents:
    config = resources.config
    agents: dict[str, Agent] = {
        name: BuiltinAgent(name, agent, resources) for name, agent in config.agents.items()
    }
    return Agents(agents, config.default_agent)
