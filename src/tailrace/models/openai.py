"""OpenAI and Azure through Responses, and any other server through Chat Completions."""

import os
import re
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar

import openai
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from tailrace.internals import OpenAIOverrides
from tailrace.jsontext import Json
from tailrace.models import send_back
from tailrace.models.base import ProviderModel, Tuning, sent_as_is

AZURE_API_VERSION = "2025-04-01-preview"

_REASONS = re.compile(r"gpt-[5-9]|\bo\d")  # for a model that LangChain has no profile of
_ANSWER = ChatMessage(content="", role="assistant", id=None)
_HAS_VERBOSITY = re.compile(r"gpt-[5-9]")
# The SDK fills these from OPENAI_ORG_ID and OPENAI_PROJECT_ID, whichever server it calls.
_NO_ACCOUNT = {"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()}


class _OpenAISdkModel(OpenAIOverrides, ProviderModel):
    sdk: ClassVar[ModuleType] = openai
    is_openai: ClassVar[bool] = False

    def edit_message(self, message: BaseMessage) -> BaseMessage:
        """LangChain looks for audio in an AIMessage's text, one character at a time."""
        if type(message) is AIMessage and type(message.content) is str:
            extras = message.tool_calls, message.invalid_tool_calls, message.additional_kwargs
            if message.content and not (any(extras) or message.name or message.response_metadata):
                return _ANSWER.model_copy(update={"content": message.content})
        return message

    def edit_request(self, arguments: Json, messages: Sequence[BaseMessage]) -> Json:
        client = vars(self)["root_async_client"]
        if not self.is_openai and (client.organization or client.project):
            arguments["extra_headers"] = _NO_ACCOUNT | (arguments.get("extra_headers") or {})
        if "response_format" in arguments or "text_format" in arguments:
            return arguments  # the SDK reads the tools to parse the answer
        return sent_as_is(arguments, "input", "messages", "tools", "include")


class _ResponsesModel(_OpenAISdkModel):
    summaries_refused: bool = False

    def call_options(self, tuning: Tuning) -> Json:
        name = vars(self)["model_name"]
        # The conversation is kept here, so OpenAI need not store it. Reasoning then has to
        # travel with it, encrypted.
        options: Json = {"store": False}
        if (self.profile or {}).get("reasoning_output", _REASONS.search(name)):
            options["include"] = ["reasoning.encrypted_content"]
        if effort := self.accepted_effort(tuning):
            options["reasoning"] = {"effort": effort}
            if tuning.shows_reasoning:
                options["reasoning"]["summary"] = "auto"
        if tuning.verbosity and _HAS_VERBOSITY.match(name):
            options["verbosity"] = tuning.verbosity
        return options

    def adapt_to(self, error: Exception) -> bool:
        """OpenAI gives summaries of reasoning only to an organisation that it has verified."""
        if getattr(error, "param", None) != "reasoning.summary":
            return False
        self.summaries_refused = True
        return True

    def edit_request(self, arguments: Json, messages: Sequence[BaseMessage]) -> Json:
        if self.summaries_refused and arguments.get("reasoning"):
            arguments["reasoning"] = dict(arguments["reasoning"])
            arguments["reasoning"].pop("summary", None)
        return super().edit_request(arguments, messages)


class Gpt(_ResponsesModel, ChatOpenAI):
    is_openai: ClassVar[bool] = True
    defaults: ClassVar[Json] = {
        "base_url": "https://api.openai.com/v1",
        "use_responses_api": True,
        "stream_usage": True,
    }


class AzureGpt(_ResponsesModel, AzureChatOpenAI):
    """The model's name is that of its deployment."""

    defaults: ClassVar[Json] = {"use_responses_api": True, "stream_usage": True, "base_url": None}

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        settings = super().connection(key, base_url, read_seconds)
        # Azure's portal shows the address with an API's path.
        settings["azure_endpoint"] = re.sub(r"/openai(/.*)?$", "", settings.pop("base_url"))
        version = settings.get("default_query", {}).pop("api-version", None)
        settings["api_version"] = version or os.getenv("OPENAI_API_VERSION") or AZURE_API_VERSION
        return settings


class ChatCompletionsModel(_OpenAISdkModel):
    """A model on a server that imitates OpenAI's Chat Completions."""

    defaults: ClassVar[Json] = {"use_responses_api": False, "stream_usage": True}
    reasoning_fields: ClassVar[tuple[str, ...]] = ("reasoning", "reasoning_content")
    thinks_in_text: ClassVar[bool] = True

    def edit_request(self, arguments: Json, messages: Sequence[BaseMessage]) -> Json:
        for message, sent in zip(messages, arguments.get("messages", ()), strict=False):
            if message.additional_kwargs:
                send_back.restore(message, sent)
        return super().edit_request(arguments, messages)

    def edit_chunk(
        self, chunk: Json, convert: Callable[[], ChatGenerationChunk | None]
    ) -> ChatGenerationChunk | None:
        """Keep what ChatOpenAI drops: reasoning, a refusal, and calls that lack a field."""
        if not chunk.get("choices"):
            return convert()
        choice = chunk["choices"][0]
        delta = choice["delta"] = choice.get("delta") or {}
        delta["role"] = "assistant"
        for call in delta.get("tool_calls") or ():
            call.update(index=call.get("index"), function=call.get("function") or {})
        fields = send_back.found_in(delta)
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            fields["reasoning_content"] = reasoning
        if delta.get("refusal"):
            fields["refusal"] = delta["content"] = delta["refusal"]
        converted = convert()
        if converted:
            converted.message.additional_kwargs.update(fields)
        return converted


class CompatibleModel(ChatCompletionsModel, ChatOpenAI):
    may_truncate: ClassVar[bool] = True

    provider: str = "compatible"

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        """Whatever a local model is called, it does not have OpenAI's price."""
        return super()._get_ls_params(*args, **kwargs) | {"ls_provider": self.provider}
