"""What is stored, as plain values. Every layer may use them; only `db/` reads and writes them."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from tailrace.events import Outcome
from tailrace.interrupts import Interrupt
from tailrace.jsontext import Json, contains

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

DEFAULT_OWNER = "default"
Status = Literal["queued", "running"] | Outcome
Stop = Literal["keep", "rollback"]  # what becomes of the work done so far


class ThreadKey(NamedTuple):
    owner: str
    thread_id: str

    @property
    def columns(self) -> dict[str, Any]:
        """The key's part of a new row."""
        return {"owner": self.owner, "thread_id": self.thread_id}

    def where(self, **others: Any) -> dict[str, Any]:
        """The parameters of a statement that uses `in_thread`."""
        return {"of_owner": self.owner, "of_thread": self.thread_id, **others}


class Thread(msgspec.Struct, kw_only=True):
    owner: str
    thread_id: str
    agent: str | None = None  # set by the first run
    title: str | None = None
    metadata: Json = {}
    created_at: float = msgspec.field(default_factory=time.time)
    updated_at: float = msgspec.field(default_factory=time.time)

    @property
    def key(self) -> ThreadKey:
        return ThreadKey(self.owner, self.thread_id)


@dataclass
class Turn:
    number: int
    messages: list["BaseMessage"]
    checkpoint_id: str | None  # the graph's state at the end of the turn
    started_at: float
    ended_at: float | None

    def exchanges(self) -> list["Turn"]:
        """Split the turn at each question. It has several if its client brought a history."""
        parts = [replace(self, messages=[])]
        answered = False
        for message in self.messages:
            if message.type == "human" and answered:
                parts.append(replace(self, messages=[]))
            parts[-1].messages.append(message)
            answered = message.type in ("ai", "tool")
        return parts


class RunKind(StrEnum):
    """Why a run exists. Admission decides it, and later code never guesses it."""

    NEW = "new"  # opens a turn at the end of its thread
    FORK = "fork"  # opens a turn at an earlier checkpoint
    RESUME = "resume"  # goes on with the last turn, with an answer or a command of its own
    RETRY = "retry"  # goes on with an unfinished run's input, because a client asked again
    RECOVERY = "recovery"  # the same, because that run's server stopped
    UPDATE = "update"  # records a change to the state, for which no node ran

    @property
    def opens_turn(self) -> bool:
        return self in (RunKind.NEW, RunKind.FORK)

    @property
    def repeats_input(self) -> bool:
        return self in (RunKind.RETRY, RunKind.RECOVERY)


class SecretName(msgspec.Struct, frozen=True, order=True):
    """Names a secret that came with a request. Its value is never stored."""

    kind: Literal["key", "override", "configurable", "context"]
    name: str  # a provider or "tavily" for a key, a variable for an override, and else an entry

    def __str__(self) -> str:
        if self.kind == "key":
            return f"the {self.name} key"
        if self.kind == "override":
            return f"the override {self.name}"
        return f"`{self.kind}.{self.name}`"


class Run(msgspec.Struct, kw_only=True):
    id: str
    owner: str
    thread_id: str
    turn: int = 1
    attempt: int = 1  # retries, recoveries and approvals go on with the same turn
    kind: RunKind = RunKind.NEW
    agent: str
    assistant: str = ""  # the id by which the request named its agent
    principal: Json = {}  # who asked, as `Principal.as_stored` gives it
    protocol: str
    model: str | None = None
    options: Json = {}
    metadata: Json = {}
    input: bytes
    fingerprint: bytes
    idempotency_key: str | None = None
    brought_secrets: list[SecretName] = []
    origin: str  # the first run that was given this input
    resumed_from: str | None = None
    recoveries: int = 0
    status: Status = "queued"
    error_code: str | None = None
    error_message: str | None = None
    interrupts: list[Interrupt] = []  # what a waiting run waits for
    worker: str | None = None
    stop_requested: Stop | None = None
    undone: bool = False  # it has ended, and its thread goes on as if it had never run
    superseded: bool = False  # a newer message waits behind it
    read_at: float | None = None  # when a reader on another server last showed itself
    delivered: bool = False  # a reader has had the last event
    log_kept: bool = True
    created_at: float
    first_token_at: float | None = None
    finished_at: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    @property
    def thread(self) -> ThreadKey:
        return ThreadKey(self.owner, self.thread_id)

    @property
    def live(self) -> bool:
        """Whether the run has a worker, which alone may write for it."""
        return self.worker is not None

    @property
    def brought_overrides(self) -> list[SecretName]:
        """Those that a retry must bring again. Only a provider's key may be left out."""
        return [secret for secret in self.brought_secrets if secret.kind != "key"]

    @property
    def was_rolled_back(self) -> bool:
        return self.status == "stopped" and self.stop_requested == "rollback"


class File(msgspec.Struct, kw_only=True, frozen=True):
    owner: str
    id: str
    digest: str
    name: str
    media_type: str
    size: int
    thread_id: str | None = None  # of the message that it came in; it is deleted with that thread
    created_at: float = msgspec.field(default_factory=time.time)


class Tally(NamedTuple):
    """The runs of one agent and model that began in one period."""

    period: int
    agent: str
    model: str | None
    runs: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float  # of the runs whose price is known
    unpriced: int
    durations: list[int]  # of completed runs, in milliseconds
    first_tokens: list[int]  # likewise, until the answer began


@dataclass(frozen=True, kw_only=True)
class ThreadQuery:
    """A thread's status is `running` if any of its runs is live, and else that of the last."""

    agents: Collection[str] = ()  # its agent must be each of these
    ids: Sequence[str] | None = None
    metadata: Json = field(default_factory=dict)
    statuses: Collection[Status] | None = None
    order_by: str = "updated_at"  # a column, or "status"
    descending: bool = True


@dataclass(frozen=True)
class Filter:
    """The threads and runs that a caller may reach. A run is reached through its thread."""

    owner: str | None  # None is every owner
    agents: tuple[str, ...] | None = None  # None is every agent
    metadata: Json = field(default_factory=dict)  # what a thread's metadata must contain

    def admits_agent(self, agent: str | None) -> bool:
        """A thread has no agent until its first run, and any caller of its owner may take it."""
        return self.agents is None or agent is None or agent in self.agents

    def admits_thread(self, thread: Thread) -> bool:
        return (
            self.owner in (None, thread.owner)
            and self.admits_agent(thread.agent)
            and contains(thread.metadata, self.metadata)
        )


UNFILTERED = Filter(owner=None)
