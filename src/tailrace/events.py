"""What a run's log holds. Events know no wire format, and never change once logged.

They are stored as arrays, so the tags and the order of the fields are a stored format:
add fields at the end, with a default.
"""

from typing import Any, Literal

from msgspec import Struct

from tailrace.interrupts import Interrupt
from tailrace.json_edits import Edit
from tailrace.jsontext import Json

Outcome = Literal["completed", "failed", "stopped", "waiting"]
Namespace = tuple[str, ...]
# Who a message or a tool call is for. LangGraph's and LangServe's streams show all but the last.
Voice = Literal[
    "answer",  # expected to be a part of the answer
    "activity",  # a step's own work, which a chat protocol may show apart from the answer
    "internal",  # nothing for a chat to show: structured output, or what is retold instead
    "retold",  # a part of the answer, whole, that was first logged in another voice or not at all
]
# Whether a model call took the fast lane, and if not, why.
Lane = Literal[
    "taken",
    "turned_off",
    "read_by_node",
    "unknown_model",
    "handler_wants_tokens",
    "batch",
    "not_streamed",
    "no_plain_deltas",
    "own_callbacks",
]


class _Record(Struct, array_like=True, frozen=True, gc=False):
    pass


class Source(_Record, frozen=True):
    """A sub-agent, and the tool call that started it. The main agent's source is None."""

    name: str
    call_id: str


class Place(_Record, frozen=True):
    """Where in the graph something happened. The root graph's namespace is empty."""

    node: str = ""
    namespace: Namespace = ()
    source: Source | None = None
    voice: Voice = "answer"  # of a message or a tool call; a sub-agent's answer is only its own

    @property
    def is_answer(self) -> bool:
        return self.source is None and self.voice in ("answer", "retold")

    @property
    def is_retold(self) -> bool:
        return self.voice == "retold"


class Usage(_Record, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Failure(_Record, frozen=True):
    code: str
    message: str
    summary: str | None = None  # the message without a provider's own words, if it quotes them


class RunStarted(_Record, tag=0, frozen=True):
    at: float


class MessageStarted(_Record, tag=1, frozen=True):
    """Opens an assistant message. Its deltas belong to the same place."""

    at: float
    message_id: str
    place: Place
    span_id: str | None = None  # LangChain's id of the model call, if a model is speaking
    tags: tuple[str, ...] = ()


class TextDelta(_Record, tag=2, frozen=True):
    message_id: str
    text: str


class ReasoningDelta(_Record, tag=3, frozen=True):
    message_id: str
    text: str


class ToolArgumentsDelta(_Record, tag=4, frozen=True):
    message_id: str
    call_id: str
    name: str
    text: str


class MessageFinished(_Record, tag=5, frozen=True):
    """Closes a message. All of its text and tool calls have come as deltas before this."""

    at: float
    message_id: str
    place: Place
    message: Json  # the fields of LangChain's AIMessage
    cut_short: bool = False


class ToolStarted(_Record, tag=6, frozen=True):
    at: float
    call_id: str
    place: Place
    name: str
    arguments: Json


class ToolFinished(_Record, tag=7, frozen=True):
    at: float
    call_id: str
    place: Place
    name: str
    message: Json  # the fields of LangChain's ToolMessage
    paused: bool = False  # it has no result yet: it waits for an approval, and will run again

    @property
    def failed(self) -> bool:
        return self.message.get("status") == "error"


class ModelCalled(_Record, tag=8, frozen=True):
    """The account of one model call, also of one whose text is not shown."""

    at: float
    started_at: float
    place: Place
    model: str
    usage: Usage
    lane: Lane | None = None  # None in a log of format 1
    lane_cause: str = ""  # the class of the model or handler that kept the call off the lane


class StepFinished(_Record, tag=9, frozen=True):
    at: float
    place: Place


class Custom(_Record, tag=10, frozen=True):
    """What a node gave to LangGraph's stream writer."""

    namespace: Namespace
    data: Any


class InterruptRaised(_Record, tag=11, frozen=True):
    """The graph called `interrupt(value)`, and the run will end as `waiting`."""

    at: float
    id: str
    value: Any
    call_ids: tuple[str, ...] = ()  # of the calls that it asks about, if `value` names none

    @property
    def interrupt(self) -> Interrupt:
        return Interrupt(self.id, self.value, self.call_ids)


class Detail(_Record, tag=12, frozen=True):
    """Costly detail of a kind that the run asked to capture."""

    kind: str
    namespace: Namespace
    data: Any
    packed: bytes | None = None  # `data` as references to the thread's values, stored in its place
    series: int | None = None  # numbers the large values that are alike
    edit: Edit | None = None  # `data` as an edit of the last in its series. A reader rebuilds it
    size: int = 0  # of `data` as JSON, if it is in a series


class RunFinished(_Record, tag=13, frozen=True):
    """Always the last event. `error` says why, unless the status is `completed`."""

    at: float
    status: Outcome
    usage: Usage
    error: Failure | None = None


class AnswerRevised(_Record, tag=14, frozen=True):
    """The answer is not what was forecast. It comes at most once, after the last message."""

    at: float
    message_ids: tuple[str, ...]  # of the answer's messages that stand, in their final order


Event = (
    RunStarted
    | MessageStarted
    | TextDelta
    | ReasoningDelta
    | ToolArgumentsDelta
    | MessageFinished
    | ToolStarted
    | ToolFinished
    | ModelCalled
    | StepFinished
    | Custom
    | InterruptRaised
    | Detail
    | RunFinished
    | AnswerRevised
)
