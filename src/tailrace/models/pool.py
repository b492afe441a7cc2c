"""Hands out chat models. A provider's SDK is imported only when it is first needed."""

import asyncio
import importlib
from collections.abc import Mapping
from functools import lru_cache

from tailrace.config import Settings
from tailrace.config.file import ModelsConfig
from tailrace.errors import ConfigError, ModelError
from tailrace.models.base import ProviderModel
from tailrace.models.catalog import PROVIDERS, Catalog, ModelId

UNKNOWN_CONTEXT_WINDOW = 128_000
_MODEL_CLASSES = {
    "anthropic": ("anthropic", "Claude"),
    "openai": ("openai", "Gpt"),
    "groq": ("groq", "GroqModel"),
    "compatible": ("openai", "CompatibleModel"),
}


def model_class(provider: str) -> type[ProviderModel]:
    """Import a provider's model class. That blocks for a second or so the first time."""
    module, name = _MODEL_CLASSES[provider]
    cls: type[ProviderModel] = getattr(importlib.import_module(f"tailrace.models.{module}"), name)
    return cls


class Models:
    """`keys` are those that came with a request, by provider. They win over the server's."""

    def __init__(self, settings: Settings, config: ModelsConfig | None = None) -> None:
        config = config or ModelsConfig()
        self.catalog = Catalog(config.aliases)
        self._settings = settings
        self._windows = {self.catalog.resolve(k): v for k, v in config.context_windows.items()}
        try:
            self.catalog.resolve(self.default_name())
        except ModelError as error:
            raise ConfigError(f"TAILRACE_MODEL: {error.message}") from None
        self._loaded: set[str] = set()
        self._with_own_key = lru_cache(maxsize=64)(self._build)

    def default_name(self) -> str:
        """`TAILRACE_MODEL`, else the first provider that has a key."""
        with_key = (p for p in PROVIDERS if p != "compatible" and self._settings.key_for(p))
        return self._settings.model or next(with_key, "anthropic")

    def key_for(self, provider: str, keys: Mapping[str, str]) -> str:
        if provider == "compatible" and not self._settings.compatible_base_url:
            raise ModelError(
                "No compatible server is configured. Set COMPATIBLE_BASE_URL to its address, "
                "such as http://localhost:11434/v1.",
                code="model_key_missing",
            )
        key = keys.get(provider) or self._settings.key_for(provider)
        if key is None and provider != "compatible":
            raise ModelError(
                f"There is no API key for {PROVIDERS[provider]}. "
                f"Set {provider.upper()}_API_KEY on the server.",
                code="model_key_missing",
            )
        return key or "none"

    async def get(self, model: ModelId, keys: Mapping[str, str]) -> ProviderModel:
        key = self.key_for(model.provider, keys)
        if model.provider not in self._loaded:
            await asyncio.to_thread(self.load, model)
        # A request's key must not outlive its run in a cache.
        return self._build(model, key) if model.provider in keys else self._with_own_key(model, key)

    def context_window(self, model: ModelId, chat: ProviderModel) -> int:
        known = self._windows.get(model) or (chat.profile or {}).get("max_input_tokens")
        return known or UNKNOWN_CONTEXT_WINDOW

    def load(self, model: ModelId) -> None:
        """Do the slow part of making a provider's first model: imports and certificates."""
        self._build(model, "none")
        self._loaded.add(model.provider)

    def _build(self, model: ModelId, key: str) -> ProviderModel:
        base_url = self._settings.base_url_for(model.provider)
        return model_class(model.provider).build(model.name, key, base_url)
