"""Amazon's models and those that it hosts, through Bedrock's Converse API."""

from typing import Any

from langchain_aws import ChatBedrockConverse
from langchain_core.language_models import BaseChatModel

from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning


class BedrockModel(ProviderModel, ChatBedrockConverse):
    # boto3 is not async, so LangChain runs `_stream` in a thread. That normalizes it, once.
    _astream = BaseChatModel._astream

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        return {"api_key": key, "base_url": base_url, "timeout": read_seconds, "max_retries": 0}

    def call_options(self, tuning: Tuning) -> Json:
        effort = self.accepted_effort(tuning)
        return {"reasoning_effort": effort} if effort else {}

    def no_more_tools(self) -> Any:
        """Converse has no such choice, and refuses a history with calls unless it gets tools."""
        return None
