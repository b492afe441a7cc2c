"""Hands out chat models. A provider's SDK is imported only when it is first needed."""

import asyncio
import importlib
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

from cachetools import LRUCache
from pydantic import ValidationError

from tailrace.config import Config, Settings
from tailrace.config.providers import PROVIDERS, Provider
from tailrace.errors import ConfigError, ModelError, describe_mistakes
from tailrace.models.base import ProviderModel
from tailrace.models.catalog import ALIASES, Catalog, ModelId

UNKNOWN_CONTEXT_WINDOW = 128_000


def model_class(provider: Provider) -> type[ProviderModel]:
    """Import a provider's model class. That blocks for a second or so the first time."""
    module, _, name = f"tailrace.models.{provider.model_class}".rpartition(".")
    cls: type[ProviderModel] = getattr(importlib.import_module(module), name)
    return cls


class Models:
    """`keys` are those that came with a request, by provider. They win over the server's."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self.catalog = Catalog(config)
        self._settings = settings
        self._keys = {name: settings.key_for(name) for name in PROVIDERS}
        self._addresses = {name: settings.base_url_for(name) for name in PROVIDERS}
        for name, server in config.providers.items():
            self._keys[name], self._addresses[name] = server.api_key, server.base_url
        windows = config.models.context_windows
        self._windows = {self.catalog.resolve(name): size for name, size in windows.items()}
        try:
            self.catalog.resolve(self.default_name())
        except ModelError as error:
            raise ConfigError(f"TAILRACE_MODEL: {error.message}") from None
        self._loaded: set[str] = set()
        self._with_own_key: LRUCache[ModelId, ProviderModel] = LRUCache(64)

    @property
    def own_keys(self) -> list[str]:
        return [key for key in self._keys.values() if key]

    def provider_of(self, model: ModelId) -> Provider:
        return self.catalog.providers[model.provider]

    def default_name(self) -> str:
        """`TAILRACE_MODEL`, else the first provider that has a key and a default model."""
        usable = (name for name in PROVIDERS if self._keys[name] and f"{name}:default" in ALIASES)
        return self._settings.model or next(usable, "anthropic")

    def key_for(
        self, name: str, keys: Mapping[str, str | None], base_url: str | None = None
    ) -> str | None:
        """Return the key to call a provider with, or raise if it cannot be called at all."""
        provider = self.catalog.providers[name]
        if provider.package and not _is_installed(provider.package):
            raise ModelError(
                f"{provider} needs Tailrace's `{provider.extra}` extra. "
                f'In Tailrace\'s folder, run: pip install ".[{provider.extra}]"',
                code="model_not_found",
            )
        if provider.needs_address and not (base_url or self._addresses[name]):
            raise ModelError(
                f"{provider} is not configured. "
                f"Set {provider.address_variables[0]} to its address.",
                code="model_key_missing",
            )
        key = keys.get(name) or self._keys[name]
        if key is None and provider.needs_key:
            raise ModelError(
                f"There is no API key for {provider}. "
                f"Set {provider.key_variables[0]} on the server.",
                code="model_key_missing",
            )
        return key

    async def get(self, model: ModelId, keys: Mapping[str, str]) -> ProviderModel:
        key = self.key_for(model.provider, keys)
        if model.provider in keys:  # a request's key must not outlive its run in a cache
            if model.provider not in self._loaded:
                await asyncio.to_thread(self.load, model)
            return self._for_a_run(model, key)
        if model not in self._with_own_key:
            built = await asyncio.to_thread(self._for_a_run, model, key)
            self._with_own_key.setdefault(model, built)
        return self._with_own_key[model]

    def context_window(self, model: ModelId, chat: ProviderModel) -> int:
        known = self._windows.get(model) or (chat.profile or {}).get("max_input_tokens")
        window = known or UNKNOWN_CONTEXT_WINDOW
        return min(window, chat.learned_window or window)

    def load(self, model: ModelId) -> None:
        """Do the slow part of making a provider's first model: imports and certificates."""
        self._for_a_run(model, self.key_for(model.provider, {model.provider: "none"}))
        self._loaded.add(model.provider)

    def build(
        self, model: ModelId, key: str | None, base_url: str | None = None, **options: Any
    ) -> ProviderModel:
        if model.provider not in PROVIDERS:
            options["provider"] = model.provider
        base_url = base_url or self._addresses[model.provider]
        return model_class(self.provider_of(model)).build(model.name, key, base_url, **options)

    def _for_a_run(self, model: ModelId, key: str | None) -> ProviderModel:
        try:
            return self.build(model, key)
        except ValidationError as error:  # as when Bedrock has no region
            why = describe_mistakes(error.errors())
            raise ModelError(f"The model {model} cannot be set up. {why}") from None


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None
