"""A Chat Completions request. Sampling fields are the agent's business, and are ignored."""

from typing import Any, Literal

from pydantic import Field

from tailrace.errors import InvalidRequest
from tailrace.http.bodies import Body
from tailrace.jsontext import Json
from tailrace.protocols.openai.encoder import NAME
from tailrace.protocols.resent.chat import Chat, ClientTool, FunctionCall, files_in, text_in


class ChatMessage(Body):
    role: Literal["developer", "system", "user", "assistant", "tool"]
    content: str | list[Json] = ""
    tool_calls: list[FunctionCall] = Field(default_factory=list)
    tool_call_id: str = ""


class FunctionTool(Body):
    function: ClientTool


class StreamOptions(Body):
    include_usage: bool = False


class ResponseFormat(Body):
    type: str = "text"


class ChatCompletionRequest(Body):
    model: str = Field("", description="An agent's name. Empty for the default agent.")
    messages: list[ChatMessage]
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    tools: list[FunctionTool] = Field([], description="Tools that the client runs.")
    tool_choice: Any = Field(None, description="Only `none` has an effect.")
    user: str | int | None = Field(None, description="Two users' requests are never one retry.")
    n: int = Field(1, description="Must be 1.")
    response_format: ResponseFormat = Field(ResponseFormat(), description="Must be text.")

    def chat(self, thread_id: str | None) -> Chat:
        if self.n != 1:
            raise InvalidRequest("An agent gives one answer. Leave out `n`.")
        if self.response_format.type != "text":
            raise InvalidRequest("An agent answers in text. Leave out `response_format`.")
        tools = [] if self.tool_choice == "none" else [tool.function for tool in self.tools]
        chat = Chat(NAME, thread_id, tools)
        for message in self.messages:
            text = text_in(message.content)
            match message.role:
                case "system" | "developer":
                    chat.instructions.append(text)
                case "user":
                    chat.add_question(text, files_in(message.content))
                case "assistant":
                    chat.add_reply(text, [call.parsed() for call in message.tool_calls])
                case "tool":
                    chat.add_result(message.tool_call_id, text)
        return chat
