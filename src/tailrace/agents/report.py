"""What an agent says of itself: what it is made of, and whether each part works."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Health = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class ToolInfo:
    name: str
    kind: Literal["web", "http", "mcp"]
    description: str
    approval: bool = False


@dataclass(frozen=True)
class Description:
    name: str
    description: str
    kind: Literal["built-in", "graph"]
    model: str | None = None
    instructions: str | None = None
    tools: list[ToolInfo] = field(default_factory=list)
    sub_agents: list[str] = field(default_factory=list)
    skills: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)


class Finding(NamedTuple):
    subject: str
    status: Health
    detail: str
