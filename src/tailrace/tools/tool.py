"""A tool of the built-in agent."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tailrace.jsontext import Json
from tailrace.tools.schemas import with_plain_root

MAY_HAVE_HAPPENED = "The call may or may not have taken effect."


@dataclass(frozen=True)
class Tool:
    """`run` gets the model's arguments as they came, and raises `ToolError` to report a failure."""

    name: str
    description: str
    parameters: Json  # a JSON Schema of an object
    run: Callable[[Json], Awaitable[str]] | None  # None if the client runs it
    idempotent: bool = False
    approval: bool = False

    @property
    def schema(self) -> Json:
        parameters = with_plain_root(self.parameters)
        description = self.description
        # LangChain drops the description of a schema's root.
        if parameters is not self.parameters and "description" in parameters:
            description += f"\n{parameters['description']}"
        return {"name": self.name, "description": description, "parameters": parameters}
