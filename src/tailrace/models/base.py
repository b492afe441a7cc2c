"""What the built-in agent needs of a chat model, beyond what LangChain's classes give."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import httpx
import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGenerationChunk

from tailrace.jsontext import Json
from tailrace.models.failures import StreamCutOff
from tailrace.models.history import stop_reason

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Tuning:
    """What a request would like. A model that has no such setting ignores it."""

    reasoning_effort: str | None = None
    verbosity: str | None = None


class ProviderModel(BaseChatModel):
    """One of Tailrace's own models. It fails if its stream ends before its answer does."""

    sdk: ClassVar[ModuleType]
    defaults: ClassVar[Json]

    @classmethod
    def http_library(cls) -> ModuleType:
        """httpx or httpx2, whichever the installed SDK is built on."""
        return httpx2 if issubclass(cls.sdk.DefaultHttpxClient, httpx2.Client) else httpx

    @classmethod
    def build(
        cls,
        name: str,
        key: str,
        base_url: str | None,
        *,
        read_seconds: float | None = None,
        **options: Any,
    ) -> "ProviderModel":
        """Make a model. By default it neither retries nor times a silence, since a run does."""
        settings: Json = {"model": name, "api_key": key, "max_retries": 0, "streaming": True}
        if "stream_chunk_timeout" in cls.model_fields:
            settings["stream_chunk_timeout"] = None
        settings |= cls.defaults | {"timeout": cls.timeout_for(read_seconds)}
        if base_url:
            settings["base_url"] = base_url
        return cls(**settings | options)

    @classmethod
    def timeout_for(cls, read_seconds: float | None) -> Any:
        return cls.sdk.Timeout(read_seconds, connect=CONNECT_SECONDS)

    def call_options(self, tuning: Tuning) -> Json:
        """The arguments to bind for a call by the built-in agent."""
        return {}

    def no_more_tools(self) -> Any:
        """The `tool_choice` that makes the model answer."""
        return "none"

    def accepted_effort(self, tuning: Tuning) -> str | None:
        levels = (self.profile or {}).get("reasoning_effort_levels") or ()
        return tuning.reasoning_effort if tuning.reasoning_effort in levels else None

    def _stream(self, *args: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        ended = False
        for chunk in super()._stream(*args, **options):
            ended = ended or _ends_answer(chunk)
            yield chunk
        if not ended:
            raise StreamCutOff

    async def _astream(self, *args: Any, **options: Any) -> AsyncIterator[ChatGenerationChunk]:
        ended = False
        async for chunk in super()._astream(*args, **options):
            ended = ended or _ends_answer(chunk)
            yield chunk
        if not ended:
            raise StreamCutOff


def _ends_answer(chunk: ChatGenerationChunk) -> bool:
    metadata = chunk.message.response_metadata | (chunk.generation_info or {})
    return stop_reason(metadata) is not None


def sent_as_is(arguments: Json, *names: str) -> Json:
    """Move lists to `extra_body`, which an SDK sends without looking at their items.

    It would match each message or tool against every type that it could be, on the event loop.
    """
    moved = {name: arguments[name] for name in names if isinstance(arguments.get(name), list)}
    extra = moved | (arguments.get("extra_body") or {})
    rest = {name: value for name, value in arguments.items() if name not in moved}
    required: Json = {"messages": []} if "messages" in moved else {}
    return rest | required | {"extra_body": extra}
