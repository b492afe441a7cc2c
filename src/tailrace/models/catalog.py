"""Model names: which provider serves one, and what an alias stands for."""

from typing import NamedTuple

from tailrace.config import Config
from tailrace.config.providers import PROVIDERS, Provider, provider_named
from tailrace.config.section import suggest
from tailrace.errors import ModelError

# `default` is what a provider gives when no model is named. A retired model points at its
# successor. `[models.aliases]` in tailrace.toml adds to this table and overrides it.
ALIASES = {
    "anthropic:default": "anthropic:sonnet",
    "anthropic:haiku": "anthropic:claude-haiku-5-5",
    "anthropic:sonnet": "anthropic:claude-sonnet-5-6",
    "anthropic:opus": "anthropic:claude-opus-5-6",
    "openai:default": "openai:gpt-6.2-sol",
    "openai:gpt-5": "openai:gpt-6.2-sol",
    "openai:gpt-5-mini": "openai:gpt-6.1-terra",
    "openai:gpt-5-nano": "openai:gpt-6-luna",
    "openai:gpt-4.1-nano": "openai:gpt-6-luna",
    "groq:default": "groq:openai/gpt-oss-120b",
}


class ModelId(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def parse(text: str) -> ModelId:
    """Read `provider:name`, or a provider alone for its default."""
    provider, _, name = text.partition(":")
    return ModelId(provider_named(provider), name.strip() or "default")


class Catalog:
    def __init__(self, config: Config) -> None:
        self.providers = PROVIDERS | {name: _named_server(name) for name in config.providers}
        table = ALIASES | config.models.aliases
        self.aliases = {_folded(parse(alias)): parse(target) for alias, target in table.items()}

    def resolve(self, text: str) -> ModelId:
        """The model that is really called for this name."""
        model, followed = parse(text), set()
        if model.provider not in self.providers:
            raise ModelError(
                f"There is no model provider called {model.provider!r}. Write a model as "
                f"provider:name, such as anthropic:sonnet. "
                + suggest(model.provider, self.providers),
                code="model_not_found",
            )
        while (alias := _folded(model)) in self.aliases and alias not in followed:
            followed.add(alias)
            model = self.aliases[alias]
        if model.name == "default":
            raise ModelError(
                f"Name the model to use on the {model.provider} server, in the request or as "
                f"TAILRACE_MODEL={model.provider}:NAME.",
                code="model_not_found",
            )
        return model


def _named_server(name: str) -> Provider:
    return Provider(f"The server {name}", PROVIDERS["compatible"].model_class, needs_key=False)


def _folded(model: ModelId) -> ModelId:
    return ModelId(model.provider, model.name.lower())
