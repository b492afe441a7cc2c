"""OpenAI through Responses, and any other server through Chat Completions."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

import openai
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI

from tailrace.internals import OpenAIOverrides
from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning, sent_as_is

_REASONS = re.compile(r"gpt-[5-9]|\bo\d")  # for a model that LangChain has no profile of
_ANSWER = ChatMessage(content="", role="assistant", id=None)
_HAS_VERBOSITY = re.compile(r"gpt-[5-9]")


class _OpenAIModel(OpenAIOverrides, ProviderModel, ChatOpenAI):
    sdk: ClassVar[ModuleType] = openai

    def edit_message(self, message: BaseMessage) -> BaseMessage:
        """LangChain looks for audio in an AIMessage's text, one character at a time."""
        if type(message) is AIMessage and type(message.content) is str:
            extras = message.tool_calls, message.invalid_tool_calls, message.additional_kwargs
            if message.content and not (any(extras) or message.name or message.response_metadata):
                return _ANSWER.model_copy(update={"content": message.content})
        return message

    def edit_request(self, arguments: Json) -> Json:
        if "response_format" in arguments or "text_format" in arguments:
            return arguments  # the SDK reads the tools to parse the answer
        return sent_as_is(arguments, "input", "messages", "tools", "include")


class Gpt(_OpenAIModel):
    defaults: ClassVar[Json] = {
        "base_url": "https://api.openai.com/v1",
        "use_responses_api": True,
        "stream_usage": True,
    }

    def call_options(self, tuning: Tuning) -> Json:
        # The conversation is kept here, so OpenAI need not store it. Reasoning then has to
        # travel with it, encrypted.
        options: Json = {"store": False}
        if (self.profile or {}).get("reasoning_output", _REASONS.search(self.model_name)):
            options["include"] = ["reasoning.encrypted_content"]
        if effort := self.accepted_effort(tuning):
            options["reasoning"] = {"effort": effort, "summary": "auto"}
        if tuning.verbosity and _HAS_VERBOSITY.match(self.model_name):
            options["verbosity"] = tuning.verbosity
        return options


class CompatibleModel(_OpenAIModel):
    defaults: ClassVar[Json] = {"use_responses_api": False, "stream_usage": True}

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        """Whatever a local model is called, it does not have OpenAI's price."""
        return super()._get_ls_params(*args, **kwargs) | {"ls_provider": "compatible"}

    def edit_chunk(
        self, chunk: Json, convert: Callable[[], ChatGenerationChunk | None]
    ) -> ChatGenerationChunk | None:
        """ChatOpenAI drops a local server's reasoning, and tool calls that have no index."""
        delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
        for call in delta.get("tool_calls") or ():
            call.setdefault("index", None)
        converted = convert()
        if converted and (reasoning := delta.get("reasoning_content") or delta.get("reasoning")):
            converted.message.additional_kwargs["reasoning_content"] = reasoning
        return converted
