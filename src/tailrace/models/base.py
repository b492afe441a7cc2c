"""What the built-in agent needs of a chat model, beyond what LangChain's classes give."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import parse_qsl

import httpx
import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableConfig

from tailrace.jsontext import Json
from tailrace.models import truncation
from tailrace.models.normalizer import Normalizer
from tailrace.models.retries import RETRIES, Attempts

CONNECT_SECONDS = 10
A_DAY = 86_400  # not every SDK can do without a timeout


@dataclass(frozen=True)
class Tuning:
    """What a request would like. A model that has no such setting ignores it."""

    reasoning_effort: str | None = None
    verbosity: str | None = None
    shows_reasoning: bool = True


class ProviderModel(BaseChatModel):
    """One of Tailrace's own models. Its stream is normalized, and it does its own retrying."""

    sdk: ClassVar[ModuleType]
    defaults: ClassVar[Json] = {}
    reasoning_fields: ClassVar[tuple[str, ...]] = ()  # that it reads, if not as its base does
    thinks_in_text: ClassVar[bool] = False  # its reasoning may come between `<think>` tags
    usage_is_cumulative: ClassVar[bool] = True
    may_truncate: ClassVar[bool] = False  # its server may drop what exceeds the window

    attempts: int = RETRIES + 1
    learned_window: int | None = None  # set when the server has been seen to truncate

    @classmethod
    def http_library(cls) -> ModuleType:
        """httpx or httpx2, whichever the installed SDK is built on."""
        return httpx2 if issubclass(cls.sdk.DefaultHttpxClient, httpx2.Client) else httpx

    @classmethod
    def build(
        cls,
        name: str,
        key: str | None,
        base_url: str | None,
        *,
        read_seconds: float = A_DAY,
        **options: Any,
    ) -> "ProviderModel":
        """Make a model. By default it does not time a silence, since a run does."""
        settings: Json = {"model": name, "streaming": True}
        if "stream_chunk_timeout" in cls.model_fields:
            settings["stream_chunk_timeout"] = None
        settings |= cls.defaults | cls.connection(key, base_url, read_seconds)
        return cls(**settings | options)

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        """The arguments that say how to reach the provider, with the SDK's retries off."""
        settings: Json = {"api_key": key or "none", "max_retries": 0}
        settings["timeout"] = cls.sdk.Timeout(read_seconds, connect=CONNECT_SECONDS)
        if base_url:
            # An SDK would append its path to the query.
            settings["base_url"], _, query = base_url.partition("?")
            if query:
                settings["default_query"] = dict(parse_qsl(query, keep_blank_values=True))
        return settings

    def call_options(self, tuning: Tuning) -> Json:
        """The arguments to bind for a call by the built-in agent."""
        return {}

    def no_more_tools(self) -> Any:
        """The `tool_choice` that makes the model answer."""
        return "none"

    def accepted_effort(self, tuning: Tuning) -> str | None:
        levels = (self.profile or {}).get("reasoning_effort_levels") or ()
        return tuning.reasoning_effort if tuning.reasoning_effort in levels else None

    def acceptable(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Make a history keep the rules that only this provider has."""
        return messages

    def adapt_to(self, error: Exception) -> bool:
        """Leave out of later requests what the provider has refused, if it can be done without."""
        return False

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AIMessage:
        return self._attempts(config).call(partial(super().invoke, input, **options))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AIMessage:
        return await self._attempts(config).acall(partial(super().ainvoke, input, **options))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[AIMessageChunk]:
        return self._attempts(config).stream(partial(super().stream, input, **options))

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return self._attempts(config).astream(partial(super().astream, input, **options))

    def _attempts(self, config: RunnableConfig | None) -> Attempts:
        return Attempts(self.attempts, self.adapt_to, config)

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        normalizer = self._normalizer()
        for chunk in super()._stream(self.acceptable(messages), *args, **options):
            yield normalizer.take(chunk)
        yield from self._finish(normalizer, messages)

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        normalizer = self._normalizer()
        async for chunk in super()._astream(self.acceptable(messages), *args, **options):
            yield normalizer.take(chunk)
        for chunk in self._finish(normalizer, messages):
            yield chunk

    def _normalizer(self) -> Normalizer:
        return Normalizer(
            thinks_in_text=self.thinks_in_text, usage_is_cumulative=self.usage_is_cumulative
        )

    def _finish(
        self, normalizer: Normalizer, prompt: Sequence[BaseMessage]
    ) -> Iterator[ChatGenerationChunk]:
        if self.may_truncate and normalizer.usage:
            try:
                truncation.check_count(prompt, normalizer.usage["input_tokens"])
            except truncation.PromptTruncated as error:
                self.learned_window = max(error.window, self.learned_window or 0)
                raise
        if last := normalizer.finish():
            yield last


def sent_as_is(arguments: Json, *names: str) -> Json:
    """Move lists to `extra_body`, which an SDK sends without looking at their items.

    It would match each message or tool against every type that it could be, on the event loop.
    """
    moved = {name: arguments[name] for name in names if isinstance(arguments.get(name), list)}
    extra = moved | (arguments.get("extra_body") or {})
    rest = {name: value for name, value in arguments.items() if name not in moved}
    required: Json = {"messages": []} if "messages" in moved else {}
    return rest | required | {"extra_body": extra}
