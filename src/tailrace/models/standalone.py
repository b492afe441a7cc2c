"""`tailrace.chat_model`: a model on the fast lane, for code that Tailrace does not own."""

import asyncio
from collections.abc import AsyncGenerator
from functools import cache
from importlib import import_module
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from tailrace.config import Settings, load_config
from tailrace.jsontext import Json
from tailrace.models.base import RETRIES, Provider, pool_options
from tailrace.models.pool import Models

READ_TIMEOUT_SECONDS = 600
# Each provider's SDK, and the HTTP library that it is built on.
_LIBRARIES = {
    "anthropic": ("anthropic", "httpx2"),
    "openai": ("openai", "httpx2"),
    "compatible": ("openai", "httpx2"),
    "groq": ("groq", "httpx"),
}


def chat_model(name: str | None = None, **options: Any) -> BaseChatModel:
    """A LangChain chat model whose tokens cost a fraction of the CPU when Tailrace serves it.

    `name` is `provider:model`, an alias such as `anthropic:sonnet`, or None for the default model.
    `options` go to the provider's LangChain class. Unless they hold `api_key` and `base_url`,
    those come from the environment and `.env`. The model also works outside Tailrace.
    """
    settings = Settings()
    models = Models(settings, load_config(settings.config).models)
    model = models.catalog.resolve(name or models.default_name())
    base_url = options.pop("base_url", None) or settings.base_url_for(model.provider)
    given = options.pop("api_key", None)
    key = given.get_secret_value() if isinstance(given, SecretStr) else given
    models = Models(settings.model_copy(update={f"{model.provider}_base_url": base_url}))
    key = models.key_for(model.provider, {model.provider: key})
    provider, defaults = _shared(model.provider, base_url)
    return provider.model(model.name, key, **defaults | options)


@cache
def _shared(provider: str, base_url: str | None) -> tuple[Provider, Json]:
    """The connection pools, so that a model is cheap enough to make for every run."""
    sdk, httpx = map(import_module, _LIBRARIES[provider])
    defaults = {
        "http_async_client": _client_for_any_loop(sdk.DefaultAioHttpClient, pool_options(httpx)),
        # There may be no engine to time a silence, and `invoke` and `astream` need retries too.
        "timeout": httpx.Timeout(READ_TIMEOUT_SECONDS, connect=10),
        "max_retries": RETRIES,
        "unseen_retries": 0,
    }
    settings = Settings().model_copy(update={f"{provider}_base_url": base_url})
    return Models(settings).provider(provider), defaults


def _client_for_any_loop(client_class: Any, options: Json) -> Any:
    """An aiohttp pool belongs to one event loop, and a module's model may outlive many."""
    pools: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None]]] = {}

    async def held_open(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        # A loop closes its unfinished generators as it ends. It has no other hook for that.
        try:
            yield
        finally:
            await pools.pop(loop)[0].aclose()

    async def send(request: Any, **how: Any) -> Any:
        if (loop := asyncio.get_running_loop()) not in pools:
            pools[loop] = client_class(**options), held_open(loop)
            await anext(pools[loop][1])
        return await pools[loop][0].send(request, **how)

    client = client_class(**options)
    client.send = send
    return client
