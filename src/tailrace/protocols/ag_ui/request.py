"""AG-UI's `RunAgentInput`."""

from itertools import takewhile
from typing import Any, Literal

from pydantic import Field

from tailrace.http.bodies import Body
from tailrace.jsontext import Json
from tailrace.protocols.ag_ui.encoder import NAME
from tailrace.protocols.resent.chat import (
    Chat,
    ClientTool,
    FunctionCall,
    as_text,
    files_in,
    text_in,
)


class InputMessage(Body):
    id: str = ""
    role: Literal["developer", "system", "user", "assistant", "tool", "activity", "reasoning"]
    content: str | list[Json] | Json = ""
    toolCalls: list[FunctionCall] = Field(default_factory=list)
    toolCallId: str = ""
    error: str = ""
    subagentRunId: str = ""


class ContextEntry(Body):
    description: str = ""
    value: Any = ""


class ResumeEntry(Body):
    interruptId: str
    status: Literal["resolved", "cancelled"] = "resolved"
    payload: Any = None


class RunAgentInput(Body):
    threadId: str = Field(description="The conversation. A new id starts a new one.")
    runId: str = Field("", description="Repeated in the stream. The server's own is in X-Run-Id.")
    protocolVersion: str = ""
    messages: list[InputMessage] = Field(default_factory=list)
    state: Any = None
    tools: list[ClientTool] = Field([], description="Tools that the browser runs.")
    context: list[ContextEntry] = Field([], description="Added to the agent's instructions.")
    resume: list[ResumeEntry] = Field([], description="Answers to the last run's interrupts.")

    def view(self) -> Json:
        """A resent request may hold the start of its own answer, which the client would add to."""
        answer = takewhile(lambda message: message.role != "user", reversed(self.messages))
        has = {
            m.id: len(text_in(m.content)) for m in answer if m.role in ("assistant", "reasoning")
        }
        return {"run_id": self.runId, "legacy": not self.protocolVersion, "has": has}

    def chat(self) -> Chat:
        chat = Chat(NAME, self.threadId, self.tools)
        for message in self.messages:
            if message.subagentRunId:
                continue
            text = text_in(message.content)
            match message.role:
                case "system" | "developer":
                    chat.instructions.append(text)
                case "user":
                    chat.add_question(text, files_in(message.content), message.id)
                case "assistant":
                    chat.add_reply(text, [call.parsed() for call in message.toolCalls])
                case "tool":
                    error = message.error
                    chat.add_result(message.toolCallId, error or text, failed=bool(error))
        chat.instructions += (
            f"{each.description}:\n{as_text(each.value)}" for each in self.context
        )
        chat.decisions = {
            entry.interruptId: entry.payload if entry.status == "resolved" else None
            for entry in self.resume
        }
        return chat
