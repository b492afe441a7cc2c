"""The part of a graph's state that is shared with the page. The built-in agent has none."""

from collections.abc import Collection

from langgraph.channels import LastValue

from tailrace.agents.agent import Agent
from tailrace.jsontext import Json


def shown_keys(agent: Agent, allowed: Collection[str] | None = None) -> list[str]:
    """The graph's output, less its messages."""
    keys = agent.graph.output_channels
    if not agent.has_public_state or isinstance(keys, str):
        return []
    return [key for key in keys if key != "messages" and (allowed is None or key in allowed)]


def writable(agent: Agent, state: object) -> Json:
    """The client sends back all that it was shown, so a key with a reducer would get it twice."""
    if not isinstance(state, dict):
        return {}
    channels = agent.graph.channels
    return {
        key: state[key]
        for key in shown_keys(agent)
        if key in state and isinstance(channels[key], LastValue)
    }
