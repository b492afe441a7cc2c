"""Any vendor's models, through OpenRouter's Chat Completions."""

from typing import Any, ClassVar

from langchain_openrouter import ChatOpenRouter

from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning
from tailrace.models.lane.pool import on_the_pool


class OpenRouterModel(ProviderModel, ChatOpenRouter):
    thinks_in_text: ClassVar[bool] = True

    @classmethod
    def build(cls, *args: Any, **options: Any) -> ProviderModel:
        model = super().build(*args, **options)
        assert isinstance(model, OpenRouterModel)
        if "client" not in options:
            sdk = model.client.sdk_configuration
            sdk.retry_config = None  # unset, it would retry for an hour
            sdk.async_client = on_the_pool(sdk.async_client)
        return model

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        return {"api_key": key, "base_url": base_url, "timeout": read_seconds * 1000}

    def call_options(self, tuning: Tuning) -> Json:
        if tuning.reasoning_effort and (self.profile or {}).get("reasoning_output"):
            return {"reasoning": {"effort": tuning.reasoning_effort}}
        return {}
