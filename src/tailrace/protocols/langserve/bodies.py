"""What clients send. Unknown keys are ignored, `kwargs` and `diff` among them."""

from typing import Annotated, Any

from pydantic import Field

from tailrace.http.bodies import Body, Names
from tailrace.protocols.common.client_config import ClientConfig

MAX_BATCH_SIZE = 100
BATCH_CONCURRENCY = 16


class Config(ClientConfig):
    """`configurable.thread_id` continues that thread. Without it, a call is stateless."""

    max_concurrency: int = Field(default=BATCH_CONCURRENCY, ge=1, description="For a batch.")

    def over(self, base: "Config") -> "Config":
        merged = {
            "configurable": base.configurable | self.configurable,
            "metadata": base.metadata | self.metadata,
            "tags": [*dict.fromkeys(base.tags + self.tags)],
            # The clients send LangChain's default of 25 unasked, which would cut long runs short.
            "recursion_limit": None,
        }
        return self.model_copy(update=merged)


class InvokeRequest(Body):
    input: Any = Field(
        description="As the agent's `input_schema` describes it.",
        examples=[{"messages": [{"type": "human", "content": "What causes tides?"}]}],
    )
    config: Config = Config()


class BatchRequest(Body):
    inputs: list[Any] = Field(max_length=MAX_BATCH_SIZE)
    config: Config | Annotated[list[Config], Field(max_length=MAX_BATCH_SIZE)] = Field(
        Config(), description="One for all, or one for each."
    )


class Filters(Body):
    """A step is shown if it matches any `include_*` that is given, and no `exclude_*`."""

    include_names: Names | None = None
    include_types: Names | None = None
    include_tags: Names | None = None
    exclude_names: Names | None = None
    exclude_types: Names | None = None
    exclude_tags: Names | None = None

    def admit(self, name: str, kind: str, tags: list[str]) -> bool:
        def matches(*lists: list[str] | None) -> bool:
            pairs = zip(lists, ([name], [kind], tags), strict=True)
            return any(value in (listed or ()) for listed, values in pairs for value in values)

        includes = self.include_names, self.include_types, self.include_tags
        included = includes == (None, None, None) or matches(*includes)
        return included and not matches(self.exclude_names, self.exclude_types, self.exclude_tags)


class FilteredRequest(Filters, InvokeRequest):
    pass
