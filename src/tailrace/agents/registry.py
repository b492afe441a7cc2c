"""Builds the agents that the configuration describes."""

from collections.abc import Mapping
from pathlib import Path

from dotenv import load_dotenv

from tailrace.agents.agent import Agent, Agents
from tailrace.agents.builtin import BuiltinAgent, Resources
from tailrace.agents.graph import GraphAgent
from tailrace.agents.imports import import_target
from tailrace.config import AgentConfig


def load_agents(resources: Resources, graphs: Mapping[str, object]) -> Agents:
    """`graphs` are objects or targets. They win over `--graph`, which wins over the files."""
    settings, config = resources.settings, resources.config
    given: dict[str, object] = {**settings.graphs, **graphs}
    beside_config = settings.config.parent if settings.config else Path()
    agents: dict[str, Agent] = {}
    for name in {**config.agents, **given}:
        section = config.agents.get(name)
        if name in given:
            kept = section if section and section.graph else AgentConfig()
            agents[name] = _graph_agent(name, given[name], Path(), kept)
        elif section and section.graph:
            agents[name] = _graph_agent(name, section.graph, beside_config, section)
        elif section:
            agents[name] = BuiltinAgent(name, section, resources)
    return Agents(agents, config.default_agent)


def _graph_agent(name: str, source: object, folder: Path, section: AgentConfig) -> GraphAgent:
    if isinstance(source, str):
        # The graph's own libraries look for their keys in the process's environment.
        load_dotenv(".env", encoding="utf-8-sig")
        source = import_target(source, folder)
    return GraphAgent(
        name, source, description=section.description, resume_after_crash=section.resume_after_crash
    )
