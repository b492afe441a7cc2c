"""Mistral, through its Chat Completions."""

from typing import Any, ClassVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_mistralai import ChatMistralAI

from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel
from tailrace.models.history import CUT_SHORT_NOTE
from tailrace.models.lane.pool import on_the_pool


class MistralModel(ProviderModel, ChatMistralAI):
    thinks_in_text: ClassVar[bool] = True

    @classmethod
    def build(cls, *args: Any, **options: Any) -> ProviderModel:
        model = super().build(*args, **options)
        assert isinstance(model, MistralModel)
        if "async_client" not in options:
            model.async_client = on_the_pool(model.async_client)
        return model

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        # Its `max_retries` counts the first attempt too.
        return {"api_key": key, "base_url": base_url, "timeout": read_seconds, "max_retries": 1}

    def acceptable(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Mistral refuses a question right after a tool's result, which a stopped turn leaves."""
        result: list[BaseMessage] = []
        for message in messages:
            if message.type == "human" and result and result[-1].type == "tool":
                result.append(AIMessage(CUT_SHORT_NOTE.strip()))
            result.append(message)
        return result
