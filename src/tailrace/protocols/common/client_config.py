"""The part of a client's `RunnableConfig` that may reach a graph."""

from typing import Annotated, Any

from pydantic import Field

from tailrace.http.bodies import MAX_NAMES, Body, Metadata, Word
from tailrace.jsontext import Json
from tailrace.tools.web import Mode

MAX_RECURSION_LIMIT = 10_000
MAX_TAGS = 100  # some streams repeat them in every event
MAX_TAG_LENGTH = 256
_INTERNAL_PREFIXES = ("__", "checkpoint_", "langgraph_")
_INTERNAL_KEYS = {"thread_id", "run_id"}


class ModelChoice(Body):
    """The `configurable` of an agent that takes a choice of model."""

    thread_id: str | None = None
    model: str | None = None
    mode: Annotated[Mode, Word] = "fast"


class ClientConfig(Body):
    """Other keys are ignored: a client that runs inside a graph sends that graph's whole config."""

    configurable: dict[str, Any] = Field(
        default={}, max_length=MAX_NAMES, description="Values for the graph to read."
    )
    tags: list[Annotated[str, Field(max_length=MAX_TAG_LENGTH)]] = Field(
        default=[], max_length=MAX_TAGS
    )
    metadata: Metadata = Field(default={})
    recursion_limit: int | None = Field(default=None, ge=1)

    def for_graph(self) -> Json:
        """What goes in `AgentOptions.config`. The thread and checkpoint are the engine's to set."""
        config = {
            "configurable": without_internal_keys(self.configurable),
            "tags": self.tags,
            "metadata": without_internal_keys(self.metadata),
            "recursion_limit": min(self.recursion_limit or 0, MAX_RECURSION_LIMIT),
        }
        return {key: value for key, value in config.items() if value}

    def for_model_chooser(self) -> Json:
        """The same, less a `ModelChoice`. LangChain's clients repeat that in `metadata`."""
        chosen = ModelChoice.model_fields
        rest = {
            "configurable": {k: v for k, v in self.configurable.items() if k not in chosen},
            "metadata": {k: v for k, v in self.metadata.items() if k not in chosen},
        }
        return self.model_copy(update=rest).for_graph()


def without_internal_keys(values: Json) -> Json:
    return {
        key: value
        for key, value in values.items()
        if key not in _INTERNAL_KEYS and not key.startswith(_INTERNAL_PREFIXES)
    }
