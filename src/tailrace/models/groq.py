"""Open models, through Groq's Chat Completions."""

from typing import Any

import groq
import httpx
from langchain_groq import ChatGroq

from tailrace.jsontext import Json
from tailrace.models import dialects
from tailrace.models.base import LaneModel, Tuning, model_defaults
from tailrace.models.bodies import sent_as_is
from tailrace.models.http_client import http_client

# Groq's profiles in LangChain list no effort levels.
_TAKE_EFFORT = ("openai/gpt-oss", "qwen/qwen3.8")


class GroqModel(LaneModel, ChatGroq):
    def dialect(self) -> dialects.Dialect:
        return dialects.chat_completions

    def _create_message_dicts(self, *args: Any, **kwargs: Any) -> tuple[list[Json], Json]:
        messages, parameters = super()._create_message_dicts(*args, **kwargs)
        parameters = sent_as_is(parameters | {"messages": messages}, "messages")
        return parameters.pop("messages"), parameters

    def call_options(self, tuning: Tuning) -> Json:
        if tuning.reasoning_effort and self.model_name.startswith(_TAKE_EFFORT):
            return {"reasoning_effort": tuning.reasoning_effort}
        return {}


class Groq:
    def __init__(self, base_url: str | None) -> None:
        self._base_url = base_url or "https://api.groq.com"
        self._http = http_client(httpx)
        self._blocking_http = groq.DefaultHttpxClient()

    def model(self, name: str, key: str, **options: Any) -> LaneModel:
        defaults: Json = model_defaults(name, key, self._base_url, self._http) | {
            "http_client": self._blocking_http,
        }
        return GroqModel(**defaults | options)

    async def close(self) -> None:
        self._blocking_http.close()
        await self._http.aclose()
