"""What a protocol's decoder asks the runs service for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.types import Command
from uuid_utils import uuid7

from tailrace.access.principal import Principal
from tailrace.agents.agent import AgentOptions, Secrets
from tailrace.errors import InvalidRequest, TooLarge
from tailrace.jsontext import Json, dumps, levels
from tailrace.records import File, Run

MAX_ID_LENGTH = 256
MAX_METADATA_BYTES = 65_536
MAX_METADATA_ENTRIES = 1000  # each is a row of an index
FROM_THE_START = ""

# When the last reader leaves: go on for a while, stop at once, go on until the next message, or go
# on to the end.
OnDisconnect = Literal["grace", "cancel", "resumable", "continue"]
# When the thread is busy. "wait" stops a run that nobody reads, and waits behind any other.
Strategy = Literal["wait", "enqueue", "reject", "interrupt", "rollback"]


class RunOptions(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    """Stored with the run, so that any server can go on with it or replay it."""

    agent: AgentOptions = AgentOptions()
    on_disconnect: OnDisconnect = "grace"
    background: bool = False  # the request that started it did not read it
    user: str | int | None = None  # whom the client says it asks for. It only tells requests apart
    # The kinds of `Detail` to log: "spans", or any LangGraph stream mode, such as "values".
    capture: tuple[str, ...] = ()
    view: Json = {}  # for the protocol's encoder
    stateless: bool = False  # no history is read, and no conversation is left behind
    keeps_steps: bool = False  # though stateless, it keeps checkpoints for as long as its log
    fork_from: str | None = None  # a checkpoint's id, or FROM_THE_START
    answers_at: str | None = None  # the checkpoint whose interrupts the run's input answers
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None
    shown_state: tuple[str, ...] | None = None  # the only keys of the state that may be logged

    @property
    def has_checkpoints(self) -> bool:
        return self.keeps_steps or not self.stateless

    @staticmethod
    def of(run: Run) -> "RunOptions":
        return msgspec.convert(run.options, RunOptions)


@dataclass(kw_only=True)
class RunRequest:
    principal: Principal
    agent: str
    protocol: str
    thread_id: str | None  # None starts a new thread
    # The graph's input; a chat's is {"messages": [BaseMessage, ...]}, with only the new ones.
    # A `Command` or None goes on with the thread's last turn.
    input: Any
    options: RunOptions = field(default_factory=RunOptions)
    secrets: Secrets = field(default_factory=Secrets)
    metadata: Json = field(default_factory=dict)
    # New files that the input refers to. They are stored with the run, and so not if it is refused.
    files: list[tuple[File, bytes]] = field(default_factory=list)
    is_large: bool = False  # going through its input takes a while
    strategy: Strategy = "wait"
    resumes: Run | None = None  # refuse unless this run is the thread's last, and is waiting

    # What the client says of retries. `identity.py` decides what follows from it.
    idempotency_key: str | None = None
    same_content_is_retry: bool = True
    retries: str | None = None  # the run that this is a retry of, even with another model
    checkpoint: str | None = None  # one that the client named, unlike a `fork_from` worked out
    resent: Any = None  # all that the client sent, if `input` is only what the thread lacked

    # The runs service sets these.
    file_quota: int = 0  # bytes that the owner's files may take
    thread_metadata: Json = field(default_factory=dict)  # what its thread must have, or is given

    def __post_init__(self) -> None:
        if self.thread_id is not None:
            check_id("thread id", self.thread_id)

    @property
    def owner(self) -> str:
        """Whose thread it is. An admin may resume another owner's run."""
        return self.resumes.owner if self.resumes else self.principal.owner

    @property
    def continues(self) -> bool:
        return self.input is None or isinstance(self.input, Command)

    @property
    def answer(self) -> Any:
        """What it answers an interrupt with, or None."""
        return self.input.resume if isinstance(self.input, Command) else None

    def as_viewed(self, run: Run) -> Run:
        """The run with this request's view: a retry may read one that was started with another."""
        return with_view(run, self.options.view)

    @property
    def new_messages(self) -> list[BaseMessage]:
        return messages_in(self.input.update if isinstance(self.input, Command) else self.input)


@dataclass(frozen=True)
class RunExtras:
    """What a request may bring for its run on any protocol, beside that protocol's own body."""

    idempotency_key: str | None = None
    on_disconnect: OnDisconnect | None = None
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)

    def add_to(self, request: RunRequest) -> None:
        if self.idempotency_key:
            request.idempotency_key = self.idempotency_key
        if self.on_disconnect:
            request.options = msgspec.structs.replace(
                request.options, on_disconnect=self.on_disconnect
            )
        if self.keys:
            request.secrets = Secrets(self.keys, request.secrets.environment)


def with_view(run: Run, view: Json) -> Run:
    return msgspec.structs.replace(run, options=run.options | {"view": view})


def new_id() -> str:
    return str(uuid7())


def check_id(name: str, value: str) -> str:
    if not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidRequest(f"The {name} must be 1 to {MAX_ID_LENGTH} characters long.")
    return value


def check_metadata(metadata: Json) -> Json:
    entries = sum(len(each) for level in levels(metadata) for each in level)
    if entries > MAX_METADATA_ENTRIES or len(dumps(metadata)) > MAX_METADATA_BYTES:
        raise TooLarge(
            f"Metadata may have {MAX_METADATA_ENTRIES:,} entries, nested ones included, "
            f"and {MAX_METADATA_BYTES:,} bytes. Send larger data in the input."
        )
    return metadata


def messages_in(state: object) -> list[BaseMessage]:
    """The messages of a graph's input or state."""
    found = state.get("messages") if isinstance(state, dict) else None
    return [m for m in found if isinstance(m, BaseMessage)] if isinstance(found, list) else []
