"""What `useChat` posts."""

from typing import Any, Literal

from pydantic import Field

from tailrace.http.bodies import Body
from tailrace.jsontext import Json
from tailrace.protocols.ai_sdk.encoder import NAME
from tailrace.protocols.resent.chat import (
    Chat,
    ClientTool,
    ToolShape,
    as_text,
    tool_call,
)


class ApprovalAnswer(Body):
    id: str
    approved: bool = False


class UIPart(Body):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    toolCallId: str = ""
    toolName: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    errorText: str = ""
    approval: ApprovalAnswer | None = None

    def file(self) -> Json:
        return {"type": "file", "url": self.url, "filename": self.filename}


class UIMessage(Body):
    id: str = ""
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart] = Field(fail_fast=True)


class UIChatRequest(Body):
    id: str = Field(description="The conversation. A new id starts a new one.")
    messages: list[UIMessage] = Field(default_factory=list)
    message: UIMessage | None = Field(None, description="The newest message, sent on its own.")
    system: str = Field("", description="Added to the agent's instructions.")
    tools: dict[str, ToolShape] = Field({}, description="Tools that the browser runs.")

    @property
    def history(self) -> list[UIMessage]:
        return self.messages or ([self.message] if self.message else [])

    def view(self) -> Json:
        """The client adds to its last message, if that is the assistant's."""
        if not self.history or (last := self.history[-1]).role != "assistant":
            return {}
        calls = [part.toolCallId for part in last.parts if part.toolCallId]
        return {"message_id": last.id, "calls": calls}

    def chat(self) -> Chat:
        tools = [ClientTool(name=name, **tool.model_dump()) for name, tool in self.tools.items()]
        chat = Chat(NAME, self.id, tools, [self.system])
        for message in self.history:
            if message.role == "system":
                chat.instructions.append(_text(message.parts))
            elif message.role == "user":
                files = [part.file() for part in message.parts if part.type == "file"]
                chat.add_question(_text(message.parts), files, message.id)
                chat.decisions.clear()
            else:
                for step in _steps(message.parts):
                    _add_step(chat, step)
        return chat


def _text(parts: list[UIPart]) -> str:
    return "\n\n".join(part.text for part in parts if part.type == "text")


def _steps(parts: list[UIPart]) -> list[list[UIPart]]:
    steps: list[list[UIPart]] = [[]]
    for part in parts:
        if part.type == "step-start":
            steps.append([])
        else:
            steps[-1].append(part)
    return [step for step in steps if step]


def _add_step(chat: Chat, parts: list[UIPart]) -> None:
    used = [part for part in parts if part.toolCallId]
    calls = [
        tool_call(part.toolCallId, part.toolName or part.type.removeprefix("tool-"), part.input)
        for part in used
    ]
    chat.add_reply(_text(parts), calls)
    for part in used:
        if part.state == "output-available":
            chat.add_result(part.toolCallId, as_text(part.output))
        elif part.state == "output-error":
            chat.add_result(part.toolCallId, part.errorText, failed=True)
        elif part.state == "approval-responded" and part.approval:
            chat.decisions[part.approval.id] = part.approval.approved
