"""The body of every request that starts a run."""

from typing import Annotated, Any, Literal

from langgraph.types import Command, Send
from pydantic import AliasChoices, BeforeValidator, Field

from tailrace.errors import InvalidRequest
from tailrace.http.bodies import MAX_NAMES, Body, Metadata, Names
from tailrace.jsontext import Json
from tailrace.protocols.common.client_config import ClientConfig
from tailrace.protocols.common.client_messages import with_parsed_messages
from tailrace.protocols.langgraph.state import AtCheckpoint
from tailrace.protocols.langgraph.unsupported import NotSupported
from tailrace.protocols.langgraph.view import Mode

Nodes = Names | Literal["*"] | None
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class SendBody(Body):
    node: str
    input: Any = Field(None, validation_alias=AliasChoices("input", "args", "arg"))


class CommandBody(Body):
    resume: Any = Field(None, description="The answer, or answers by the id of their interrupt.")
    update: Json | list[tuple[str, Any]] | None = None
    goto: Annotated[list[str | SendBody], Field(max_length=MAX_NAMES), OneOrMore] = Field([])

    @property
    def nodes(self) -> list[str]:
        return [target if isinstance(target, str) else target.node for target in self.goto]

    def for_graph(self) -> Command[Any]:
        if self.resume is None and not (self.update or self.goto):
            raise InvalidRequest("`command` is empty. Give it `resume`, `update` or `goto`.")
        update = with_parsed_messages(dict(self.update or {}), "command.update")
        goto = [
            to if isinstance(to, str) else Send(to.node, with_parsed_messages(to.input, "goto"))
            for to in self.goto
        ]
        return Command(resume=self.resume, update=update or None, goto=goto)


class RunBody(AtCheckpoint):
    assistant_id: str = Field(description="An agent's name.")
    input: Any = Field(None, description="Without it or `command`, the graph goes on.")
    command: CommandBody | None = None
    config: ClientConfig = Field({}, validate_default=True)
    context: Json | None = None
    metadata: Metadata = Field({})
    stream_mode: Annotated[list[Mode], Field(max_length=MAX_NAMES), OneOrMore] = Field(
        [], description="By default, `values`."
    )
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(False, description="Makes `continue` the `on_disconnect`.")
    on_disconnect: Literal["cancel", "continue"] | None = None
    on_completion: Literal["delete", "keep"] = Field("delete", description="Without a thread.")
    multitask_strategy: Literal["reject", "interrupt", "rollback", "enqueue"] | None = None
    if_not_exists: Literal["reject", "create"] = "reject"
    interrupt_before: Nodes = None
    interrupt_after: Nodes = None
    webhook: Any = Field(None, description="Not supported.")
    after_seconds: Any = Field(None, description="Not supported.")

    @property
    def at(self) -> str | None:
        in_config = self.config.configurable.get("checkpoint_id")
        is_id = isinstance(in_config, str) and in_config.isprintable()
        return super().at or (in_config if is_id and in_config else None)

    @property
    def nodes(self) -> set[str]:
        """Every node that the request names."""
        lists = self.interrupt_before, self.interrupt_after, self.command and self.command.nodes
        return {name for names in lists if isinstance(names, list) for name in names}

    def refuse_unsupported(self) -> None:
        if self.webhook:
            raise NotSupported("`webhook` is", "Wait for the run with `runs.join`.")
        if self.after_seconds:
            raise NotSupported("`after_seconds` is", "Start the run when it is due.")
        if self.checkpoint.checkpoint_ns:
            raise NotSupported(
                "Starting a run at a subgraph's checkpoint is", "Name one of the root graph."
            )
