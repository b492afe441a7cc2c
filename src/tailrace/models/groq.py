"""Open models, through Groq's Chat Completions."""

from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any, ClassVar

import groq
from langchain_groq import ChatGroq

from tailrace.internals import GroqOverrides
from tailrace.jsontext import Json
from tailrace.models.base import ProviderModel, Tuning, sent_as_is
from tailrace.models.failures import StreamCutOff

# Groq's profiles in LangChain list no effort levels.
_TAKE_EFFORT = ("openai/gpt-oss", "qwen/qwen3.8")


class GroqModel(GroqOverrides, ProviderModel, ChatGroq):
    sdk: ClassVar[ModuleType] = groq
    defaults: ClassVar[Json] = {"base_url": "https://api.groq.com"}
    thinks_in_text: ClassVar[bool] = True

    @classmethod
    def build(cls, *args: Any, **options: Any) -> ProviderModel:
        model = super().build(*args, **options)
        assert isinstance(model, GroqModel)
        model.client = _Completions(model.client)
        model.async_client = _AsyncCompletions(model.async_client)
        return model

    def edit_request(self, arguments: Json) -> Json:
        return sent_as_is(arguments, "messages")

    def call_options(self, tuning: Tuning) -> Json:
        if tuning.reasoning_effort and self.model_name.startswith(_TAKE_EFFORT):
            return {"reasoning_effort": tuning.reasoning_effort}
        return {}


class _Completions:
    """Raises the error that Groq puts in `x_groq` when it stops a stream. ChatGroq ignores it."""

    def __init__(self, completions: Any) -> None:
        self._completions = completions

    def create(self, **arguments: Any) -> Any:
        reply = self._completions.create(**arguments)
        return self._checked(reply) if arguments.get("stream") else reply

    def _checked(self, stream: Any) -> Iterator[Any]:
        with stream:
            yield from map(_check, stream)


class _AsyncCompletions:
    def __init__(self, completions: Any) -> None:
        self._completions = completions

    async def create(self, **arguments: Any) -> Any:
        reply = await self._completions.create(**arguments)
        return self._checked(reply) if arguments.get("stream") else reply

    async def _checked(self, stream: Any) -> AsyncIterator[Any]:
        async with stream:
            async for chunk in stream:
                yield _check(chunk)


def _check(chunk: Any) -> Any:
    if chunk.x_groq and chunk.x_groq.error:
        raise StreamCutOff(chunk.x_groq.error)
    return chunk
