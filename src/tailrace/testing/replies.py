"""What the simulated model is to say, and how that travels inside a user's message."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

_MARK = "@script"
_WORD = re.compile(r"\s*\S+|\s+")
_PLAIN_ANSWER = "This is a scripted answer from the Tailrace simulator. No model was called."

FaultKind = Literal["status", "error", "cut", "end", "silence"]
# Ways in which servers depart from OpenAI's Chat Completions.
Quirk = Literal[
    "no_call_ids",
    "one_call_id",
    "no_indexes",
    "index_zero",
    "repeated_names",
    "repeated_calls",
    "repeated_stop",
    "running_usage",
    "think_tags",
    "refusal_field",
    "groq_error",
    "errors_in_list",
]


def words(text: str) -> list[str]:
    """Split text into tokens that join back to exactly that text."""
    return _WORD.findall(text)


class ToolRequest(msgspec.Struct, frozen=True, array_like=True):
    name: str
    arguments: dict[str, Any]


def Call(name: str, /, **arguments: Any) -> ToolRequest:
    """A call to the tool `name`. Several in one reply are parallel calls."""
    return ToolRequest(name, arguments)


class Fault(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A failure: a refusal with `status`, or a stream that breaks `after` so many tokens.

    With `times`, only the first attempts at the same message and step fail.
    """

    kind: FaultKind = "status"
    status: int | None = None
    retry_after: float | None = None
    code: str | None = None
    after: int = 0
    times: int | None = None


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """One model call's output: reasoning, then text, then tool calls.

    `pause_at` and `Fault.after` count every piece in that order. `cut_arguments` is how many
    characters are missing from the end of each call's arguments.
    """

    text: str | None = None
    tokens: int | None = None
    pace: float = 0.0
    reasoning: str | None = None
    calls: Sequence[ToolRequest] = ()
    pause_at: int | None = None
    gate: str | None = None
    token_size: int | None = None
    fault: Fault | None = None
    stop: str | None = None
    cut_arguments: int = 0
    quirks: Sequence[Quirk] = ()

    def __post_init__(self) -> None:
        if self.pause_at is not None and self.gate is None:
            raise ValueError("pause_at needs a gate to wait at")

    @property
    def answer(self) -> str:
        """The whole text of the reply."""
        return "".join(self.pieces())

    def pieces(self) -> Iterator[str]:
        """The text of the reply, token by token."""
        if self.text is None and self.tokens is None and not self.calls:
            yield from words(_PLAIN_ANSWER)
        yield from words(self.text or "")
        width = (self.token_size or 0) - 1
        for number in range(self.tokens or 0):
            yield f"w{number}".ljust(width, "x") + " "

    def without_calls(self) -> "Reply":
        return msgspec.structs.replace(self, calls=())


_decode = msgspec.json.Decoder(list[Reply]).decode


def script(*replies: Reply, text: str = "Hello") -> str:
    """A user's message that makes the Nth model call of its turn give the Nth reply."""
    # With "@" escaped, a script nested in a call's arguments can't be taken for the outer one.
    encoded = msgspec.json.encode(replies or [Reply()]).decode().replace("@", "\\u0040")
    return f"{text} {_MARK}{encoded}"


def read_script(text: str) -> list[Reply]:
    """The replies of the script that ends `text`. A script quoted in mid-text gives none."""
    _, mark, encoded = text.rpartition(_MARK)
    try:
        return _decode(encoded) if mark else []
    except msgspec.DecodeError:
        return []
