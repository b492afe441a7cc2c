"""Gemini, through Google's developer API."""

from typing import ClassVar

from langchain_google_genai import ChatGoogleGenerativeAI

from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning
from tailrace.models.lane.pool import Transport


class Gemini(ProviderModel, ChatGoogleGenerativeAI):
    usage_is_cumulative: ClassVar[bool] = False  # LangChain has taken the differences already

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        # Its `max_retries` counts the first attempt too. Its `timeout` would bound a whole answer.
        return {
            "api_key": key,
            "base_url": base_url,
            "max_retries": 1,
            "client_args": {"transport": Transport()},
        }

    def call_options(self, tuning: Tuning) -> Json:
        options: Json = {}
        if tuning.shows_reasoning and (self.profile or {}).get("reasoning_output"):
            options["include_thoughts"] = True
        if effort := self.accepted_effort(tuning):
            options["reasoning_effort"] = effort
        return options
