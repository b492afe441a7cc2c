"""Everything that differs from one run of the built-in agent to the next."""

from dataclasses import dataclass, field

from tailrace.agents.agent import RunScope
from tailrace.agents.builtin.condense import Condenser
from tailrace.config.providers import Provider
from tailrace.db import Database
from tailrace.models.base import ProviderModel
from tailrace.models.catalog import ModelId
from tailrace.tools.redaction import redact
from tailrace.tools.tool import Tool


@dataclass(repr=False)
class RunContext:
    """The graph is compiled once. Its nodes find this in the run-time context."""

    scope: RunScope
    database: Database
    model_id: ModelId
    provider: Provider
    model: ProviderModel
    context_window: int
    max_steps: int
    instructions: list[str] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)  # what no tool's result may show
    question: str = ""  # the start of the user's latest message

    @property
    def condenser(self) -> Condenser:
        return Condenser(self.model, self.context_window, self.provider.title)

    def offer(self, *tools: Tool) -> None:
        """Give the model these tools. Of two with one name, the first stands."""
        for tool in tools:
            self.tools.setdefault(tool.name, tool)

    def redact(self, text: str) -> str:
        return redact(text, self.hidden)
