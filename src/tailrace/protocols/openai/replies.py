"""The replies, for OpenAPI."""

from typing import Literal

from pydantic import BaseModel

from tailrace.jsontext import Json


class ListedAgent(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "tailrace"


class AgentList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ListedAgent]


class Choice(BaseModel):
    index: int
    message: Json
    finish_reason: str


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: Json


class OpenAiCause(BaseModel):
    message: str
    type: str
    param: None
    code: str


class OpenAiError(BaseModel):
    error: OpenAiCause
