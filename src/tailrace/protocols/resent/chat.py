"""A conversation as a client sent it, in no protocol's terms. Nothing in it is trusted."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from pydantic import Field

from tailrace.errors import InvalidRequest
from tailrace.http.bodies import Body, is_too_deep
from tailrace.jsontext import Json, dumps, plain, squashed


class ToolShape(Body):
    description: str = ""
    parameters: Json = Field({"type": "object", "properties": {}}, description="A JSON Schema.")


class ClientTool(ToolShape):
    """A tool that the client runs."""

    name: str


class CalledFunction(Body):
    name: str
    arguments: str = ""


class FunctionCall(Body):
    """A tool call as OpenAI writes it, and AG-UI too."""

    id: str
    function: CalledFunction

    def parsed(self) -> ToolCall:
        return tool_call(self.id, self.function.name, structured(self.function.arguments))


@dataclass
class Exchange:
    """A user's message, and all that was said after it."""

    text: str
    files: list[Json] = field(default_factory=list)  # content parts, as the client spells them
    id: str | None = None
    replies: list[BaseMessage] = field(default_factory=list)

    @cached_property
    def words(self) -> str:
        """Clients trim text, and join its parts in their own ways."""
        return squashed(self.text)

    @property
    def is_empty(self) -> bool:
        return not (self.words or self.files)


@dataclass
class Chat:
    protocol: str
    thread_id: str | None  # None: the conversation lives only in the client
    tools: list[ClientTool] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    greeting: list[BaseMessage] = field(default_factory=list)  # before the user's first message
    exchanges: list[Exchange] = field(default_factory=list)
    decisions: dict[str, Any] = field(default_factory=dict)  # by the id of an interrupt
    state: Json = field(default_factory=dict)  # the rest of a graph's input
    whole: bool = False  # the client is known to leave nothing out

    def add_question(self, text: str, files: list[Json], id: str | None = None) -> None:
        self.exchanges.append(Exchange(text, files, id or None))

    def add_reply(self, text: str, calls: list[ToolCall] | None = None) -> None:
        self._replies.append(AIMessage(text, tool_calls=calls or []))

    def add_result(self, call_id: str, text: str, *, failed: bool = False) -> None:
        status = "error" if failed else "success"
        self._replies.append(ToolMessage(text, tool_call_id=call_id, status=status))

    def check(self) -> None:
        if not (self.exchanges or self.decisions or self.new_results()):
            raise InvalidRequest("`messages` has no message from the user. Send at least one.")
        if self.exchanges and self.exchanges[-1].is_empty:
            raise InvalidRequest("The user's last message is empty. Send some text or a file.")

    def own_results(self, replies: list[BaseMessage]) -> dict[str, ToolMessage]:
        """The results of the client's own tools, by call id. It cannot speak for the server's."""
        names = {tool.name for tool in self.tools}
        calls = (call for m in replies if isinstance(m, AIMessage) for call in m.tool_calls)
        own = {call["id"]: call["name"] for call in calls if call["name"] in names}
        return {
            m.tool_call_id: m.model_copy(update={"name": own[m.tool_call_id]})
            for m in replies
            if isinstance(m, ToolMessage) and m.tool_call_id in own
        }

    def believable(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        """The text, and the calls that the client has answered: none is left for a graph to run."""
        results = self.own_results(replies)
        kept: list[BaseMessage] = []
        for message in replies:
            if isinstance(message, AIMessage):
                calls = {c["id"] or "": c for c in message.tool_calls if c["id"] in results}
                if calls or message.text.strip():
                    kept.append(AIMessage(message.content, tool_calls=[*calls.values()]))
                    kept += map(results.pop, calls)
        return kept

    def new_results(self) -> dict[str, ToolMessage]:
        """The results of the client's own tools that the model has not replied to."""
        replies = self._replies
        last = max((i for i, m in enumerate(replies) if isinstance(m, AIMessage)), default=0)
        return self.own_results(replies[last:])

    @property
    def _replies(self) -> list[BaseMessage]:
        return self.exchanges[-1].replies if self.exchanges else self.greeting


def tool_call(call_id: str, name: str, arguments: object) -> ToolCall:
    """Arguments that could not be stored are left out: the call is only history."""
    usable = isinstance(arguments, dict) and not is_too_deep(arguments)
    return {"id": call_id, "name": name, "args": plain(arguments) if usable else {}}


def text_in(content: str | list[Json] | Json) -> str:
    if not isinstance(content, list):
        return as_text(content)
    return "\n\n".join(as_text(p.get("text") or "") for p in content if p.get("type") == "text")


def files_in(content: str | list[Json] | Json) -> list[Json]:
    return [p for p in content if p.get("type") != "text"] if isinstance(content, list) else []


def structured(content: Any) -> Any:
    """The object or array that a tool's text spells out. Anything else is left as it is."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        try:
            return msgspec.json.decode(content)
        except (msgspec.DecodeError, RecursionError):
            return content
    return content


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()
