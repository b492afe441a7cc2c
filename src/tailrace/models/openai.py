"""OpenAI through Responses, and any other server through Chat Completions."""

import re
from typing import Any

import httpx2
import openai
from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI

from tailrace.jsontext import Json
from tailrace.models import dialects
from tailrace.models.base import LaneModel, Tuning, model_defaults
from tailrace.models.bodies import encoding_quickly, sent_as_is
from tailrace.models.http_client import http_client

_REASONS = re.compile(r"gpt-[5-9]|\bo\d")  # for a model that LangChain has no profile of
_ANSWER = ChatMessage(content="", role="assistant", id=None)
_HAS_VERBOSITY = re.compile(r"gpt-[5-9]")


class _OpenAIModel(LaneModel, ChatOpenAI):
    def _get_request_payload(self, input_: LanguageModelInput, **kwargs: Any) -> Json:
        messages = [*map(_quick_to_convert, self._convert_input(input_).to_messages())]
        payload = super()._get_request_payload(messages, **kwargs)
        is_parsed = "response_format" in payload or "text_format" in payload
        return (
            payload if is_parsed else sent_as_is(payload, "input", "messages", "tools", "include")
        )


def _quick_to_convert(message: BaseMessage) -> BaseMessage:
    """LangChain looks for audio in an AIMessage's text, one character at a time."""
    if type(message) is AIMessage and type(message.content) is str:
        extras = message.tool_calls, message.invalid_tool_calls, message.additional_kwargs
        if message.content and not (any(extras) or message.name or message.response_metadata):
            return _ANSWER.model_copy(update={"content": message.content})
    return message


class Gpt(_OpenAIModel):
    def dialect(self) -> dialects.Dialect | None:
        if not self.use_responses_api:
            return dialects.chat_completions
        # LangChain's old format takes a message's id from a frame that the lane drops.
        return None if self.output_version == "v0" else dialects.responses

    def call_options(self, tuning: Tuning) -> Json:
        # The conversation is kept here, so OpenAI need not store it. Reasoning then has to
        # travel with it, encrypted.
        options: Json = {"store": False}
        if (self.profile or {}).get("reasoning_output", _REASONS.search(self.model_name)):
            options["include"] = ["reasoning.encrypted_content"]
        if effort := self._accepted_effort(tuning):
            options["reasoning"] = {"effort": effort, "summary": "auto"}
        if tuning.verbosity and _HAS_VERBOSITY.match(self.model_name):
            options["verbosity"] = tuning.verbosity
        return options


class CompatibleModel(_OpenAIModel):
    def dialect(self) -> dialects.Dialect:
        return dialects.chat_completions

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        """Whatever a local model is called, it does not have OpenAI's price."""
        return super()._get_ls_params(*args, **kwargs) | {"ls_provider": "compatible"}

    def _convert_chunk_to_generation_chunk(
        self, chunk: Json, default_chunk_class: type, base_generation_info: Json | None
    ) -> ChatGenerationChunk | None:
        """ChatOpenAI drops a local server's reasoning, and tool calls that have no index."""
        delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
        for call in delta.get("tool_calls") or ():
            call.setdefault("index", None)
        converted = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        if converted and (reasoning := delta.get("reasoning_content") or delta.get("reasoning")):
            converted.message.additional_kwargs["reasoning_content"] = reasoning
        return converted


class OpenAI:
    model_class: type[Gpt | CompatibleModel] = Gpt

    def __init__(self, base_url: str | None) -> None:
        self._base_url = base_url or "https://api.openai.com/v1"
        self._http = http_client(httpx2)
        # Each model would otherwise make its own, and load the system's certificates for it.
        self._blocking_http = openai.DefaultHttpxClient()

    def model(self, name: str, key: str, **options: Any) -> LaneModel:
        defaults: Json = model_defaults(name, key, self._base_url, self._http) | {
            "http_client": self._blocking_http,
            "stream_usage": True,
            "stream_chunk_timeout": None,
            "use_responses_api": self.model_class is Gpt,
        }
        model = self.model_class(**defaults | options)
        encoding_quickly(model.root_async_client)
        return model

    async def close(self) -> None:
        self._blocking_http.close()
        await self._http.aclose()


class Compatible(OpenAI):
    model_class = CompatibleModel
