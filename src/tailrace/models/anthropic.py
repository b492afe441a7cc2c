"""Claude, through Anthropic's Messages API."""

import re
from typing import Any

import httpx2
from langchain_anthropic import ChatAnthropic

from tailrace.jsontext import Json
from tailrace.models import dialects
from tailrace.models.base import LaneModel, Tuning, model_defaults
from tailrace.models.bodies import encoding_quickly, sent_as_is
from tailrace.models.http_client import http_client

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


class Claude(LaneModel, ChatAnthropic):
    def dialect(self) -> dialects.Dialect:
        return dialects.anthropic

    def call_options(self, tuning: Tuning) -> Json:
        options: Json = {"cache_control": {"type": "ephemeral"}}
        if _BINDS_THINKING.match(self.model):
            options |= _UNBOUND_THINKING
        if effort := self._accepted_effort(tuning):
            options["reasoning_effort"] = effort
        return options

    def no_more_tools(self) -> Any:
        return {"type": "none"}

    async def _acreate(self, payload: Json) -> Any:
        return await super()._acreate(sent_as_is(payload, "tools"))


class Anthropic:
    def __init__(self, base_url: str | None) -> None:
        self._base_url = base_url or "https://api.anthropic.com"
        self._http = http_client(httpx2)

    def model(self, name: str, key: str, **options: Any) -> LaneModel:
        defaults: Json = model_defaults(name, key, self._base_url, self._http) | {
            "stream_chunk_timeout": None,
        }
        model = Claude(**defaults | options)
        encoding_quickly(model._async_client)
        return model

    async def close(self) -> None:
        await self._http.aclose()
