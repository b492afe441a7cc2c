"""Open models, through Groq's Chat Completions."""

from types import ModuleType
from typing import ClassVar

import groq
from langchain_groq import ChatGroq

from tailrace.internals import GroqOverrides
from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning, sent_as_is

# Groq's profiles in LangChain list no effort levels.
_TAKE_EFFORT = ("openai/gpt-oss", "qwen/qwen3.8")


class GroqModel(GroqOverrides, ProviderModel, ChatGroq):
    sdk: ClassVar[ModuleType] = groq
    defaults: ClassVar[Json] = {"base_url": "https://api.groq.com"}

    def edit_request(self, arguments: Json) -> Json:
        return sent_as_is(arguments, "messages")

    def call_options(self, tuning: Tuning) -> Json:
        if tuning.reasoning_effort and self.model_name.startswith(_TAKE_EFFORT):
            return {"reasoning_effort": tuning.reasoning_effort}
        return {}
