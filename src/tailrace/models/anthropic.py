"""Claude, through Anthropic's Messages API."""

import re
from types import ModuleType
from typing import Any, ClassVar

import anthropic
from langchain_anthropic import ChatAnthropic

from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning

# A model that LangChain does not know is newer than it, and would be cut off at 4,096 tokens.
UNKNOWN_MAX_TOKENS = 64_000
# From 5.5 on, a thinking block is refused if anything before it has changed: the date in the
# prompt, a summary, the tools. This asks for such a block to be dropped instead.
_BINDS_THINKING = re.compile(r"claude-(fable|mythos|[a-z]+-(5-[5-9]|[6-9]))")
_UNBOUND_THINKING: Json = {
    "betas": ["thinking-binding-controls-2026-08-01"],
    "thinking": {
        "type": "adaptive",
        "display": "summarized",
        "block_binding": {"prefix_mismatch_behavior": "drop_block"},
    },
}


class Claude(ProviderModel, ChatAnthropic):
    sdk: ClassVar[ModuleType] = anthropic
    defaults: ClassVar[Json] = {"base_url": "https://api.anthropic.com"}

    @classmethod
    def build(cls, *args: Any, **options: Any) -> ProviderModel:
        model = super().build(*args, **options)
        assert isinstance(model, Claude)
        is_limited = options.keys() & {"max_tokens", "max_tokens_to_sample"}
        if not (is_limited or (model.profile or {}).get("max_output_tokens")):
            model.max_tokens = UNKNOWN_MAX_TOKENS
        return model

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        settings = super().connection(key, base_url, read_seconds)
        # Early versions of ChatAnthropic take only a number.
        if cls.model_fields["default_request_timeout"].annotation == float | None:
            settings["timeout"] = read_seconds
        if "default_query" in settings:  # ChatAnthropic has no such field, but its calls do
            settings["model_kwargs"] = {"extra_query": settings.pop("default_query")}
        return settings

    def call_options(self, tuning: Tuning) -> Json:
        options: Json = {"cache_control": {"type": "ephemeral"}}
        if _BINDS_THINKING.match(self.model):
            options |= _UNBOUND_THINKING
        if effort := self.accepted_effort(tuning):
            options["reasoning_effort"] = effort
        return options

    def no_more_tools(self) -> Any:
        return {"type": "none"}
