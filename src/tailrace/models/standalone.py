"""`tailrace.chat_model`: a model by the names, keys and addresses that Tailrace knows."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from tailrace.config import Settings, load_config
from tailrace.config.loading import export_library_variables
from tailrace.jsontext import Json
from tailrace.models.lane.pool import any_loop_client
from tailrace.models.pool import Models, model_class
from tailrace.models.retries import RETRIES

READ_TIMEOUT_SECONDS = 600


def chat_model(name: str | None = None, **options: Any) -> BaseChatModel:
    """Make the LangChain chat model that Tailrace's own agent would use for this name.

    `name` is `provider:model`, an alias such as `anthropic:sonnet`, or None for the default model.
    `options` go to the provider's LangChain class. Unless they hold `api_key` and `base_url`,
    those come from the environment and `.env`. The model also works outside Tailrace.
    """
    settings = Settings()
    export_library_variables()
    models = Models(settings, load_config(settings.config))
    model = models.catalog.resolve(name or models.default_name())
    base_url, given = options.pop("base_url", None), options.pop("api_key", None)
    key = given.get_secret_value() if isinstance(given, SecretStr) else given
    key = models.key_for(model.provider, {model.provider: key}, base_url)
    # There may be no run to time a silence.
    defaults: Json = {"read_seconds": READ_TIMEOUT_SECONDS}
    defaults["attempts"] = options.pop("max_retries", RETRIES) + 1
    cls = model_class(models.provider_of(model))
    if "http_async_client" in cls.model_fields:
        defaults["http_async_client"] = any_loop_client(cls.http_library())
    return models.build(model, key, base_url, **defaults | options)
