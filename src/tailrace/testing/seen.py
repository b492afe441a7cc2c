"""The record of one request, in terms that are the same for every provider."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Service = Literal["anthropic", "responses", "chat", "groq", "gemini", "ollama", "bedrock", "tavily"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Json


@dataclass(slots=True)
class Turn:
    """One message of a history. `text` is its text `blocks`, joined by line breaks."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str | None = None
    blocks: list[str] = field(default_factory=list, repr=False, compare=False)

    def add(self, *blocks: str) -> "Turn":
        self.blocks += blocks
        self.text = "\n".join(self.blocks)
        return self


@dataclass(slots=True, eq=False)
class Seen:
    """A request. The simulator updates it for as long as the reply is open."""

    service: Service
    path: str
    key: str | None
    headers: Mapping[str, str] = field(repr=False)
    raw: bytes = field(default=b"", repr=False)
    body: Json = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict)
    status: int | None = None
    error: str | None = None
    system: str = field(default="", repr=False)
    turns: list[Turn] = field(default_factory=list, repr=False)
    tools: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None
    disconnected: bool = False
    sent_tokens: int = 0

    @property
    def has_bad_key(self) -> bool:
        """Only as a word: a random key in hexadecimal may well have these three letters."""
        return re.search(r"\bbad\b", self.key or "") is not None

    @property
    def question(self) -> Turn:
        """The newest message from the user."""
        return next((turn for turn in reversed(self.turns) if turn.role == "user"), Turn("user"))

    @property
    def step(self) -> int:
        """How many times the model has spoken since that message."""
        steps = 0
        for turn in reversed(self.turns):
            if turn.role == "user":
                break
            steps += turn.role == "assistant"
        return steps


def spellings(text: str) -> set[bytes]:
    """The forms that `text` can take in a JSON body."""
    escaped = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))
    return {form.encode() for form in (text, *escaped)}
