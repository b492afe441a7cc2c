"""`tailrace.chat_model`: a model on the fast lane, for code that Tailrace does not own."""

from functools import cache
from importlib import import_module
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from tailrace.config import Settings, load_config
from tailrace.jsontext import Json
from tailrace.models.base import RETRIES, Provider
from tailrace.models.http_client import CONNECT_SECONDS
from tailrace.models.pool import Models

READ_TIMEOUT_SECONDS = 600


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
    httpx = import_module("httpx" if model.provider == "groq" else "httpx2")
    defaults: Json = {
        # There may be no engine to time a silence, and `invoke` and `astream` need retries too.
        "timeout": httpx.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_SECONDS),
        "max_retries": RETRIES,
        "unseen_retries": 0,
    }
    return _shared(model.provider, base_url).model(model.name, key, **defaults | options)


@cache
def _shared(provider: str, base_url: str | None) -> Provider:
    """The connection pools, so that a model is cheap enough to make for every run."""
    settings = Settings().model_copy(update={f"{provider}_base_url": base_url})
    return Models(settings).provider(provider)
