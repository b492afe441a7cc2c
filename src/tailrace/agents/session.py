"""Everything that differs from one run of the built-in agent to the next."""

from dataclasses import dataclass, field

from tailrace.agents.agent import RunScope
from tailrace.agents.condense import Condenser
from tailrace.models.base import LaneModel
from tailrace.models.catalog import PROVIDERS, ModelId
from tailrace.store import Database
from tailrace.tools.tool import Tool


@dataclass(repr=False)
class Session:
    """The graph is compiled once. Its middleware finds this in the run-time context."""

    scope: RunScope
    database: Database
    model_id: ModelId
    model: LaneModel
    context_window: int
    max_steps: int
    instructions: list[str] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    question: str = ""  # the user's latest message

    @property
    def condenser(self) -> Condenser:
        return Condenser(self.model, self.context_window, PROVIDERS[self.model_id.provider])

    def offer(self, *tools: Tool) -> None:
        self.tools.update((tool.name, tool) for tool in tools)
