"""Calls a model again after a passing failure, unless a reader has seen a part of its answer.

The SDKs cannot retry an error inside a 200, and Anthropic's sleeps for as long as it is told to.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from uuid_utils.compat import uuid7

from tailrace.models import failures, lane

RETRIES = 2
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20

T = TypeVar("T")


class Attempts:
    """The attempts at one call. Each method takes a function that makes one, given its config.

    `adapt` is asked about each failure, and says whether the next request will avoid it.
    """

    def __init__(
        self, limit: int, adapt: Callable[[Exception], bool], config: RunnableConfig | None
    ) -> None:
        self._limit = limit
        self._adapt = adapt
        self._config: RunnableConfig = {**(config or {})}
        self._call_id = self._config["run_id"] = self._config.get("run_id") or uuid7()
        self._failed = 0
        self._has_adapted = False
        self._held: list[AIMessageChunk] = []
        self._has_yielded = False

    def call(self, attempt: Callable[[RunnableConfig], T]) -> T:
        while True:
            try:
                return attempt(self._config)
            except Exception as error:
                time.sleep(self._wait_or_raise(error))

    async def acall(self, attempt: Callable[[RunnableConfig], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt(self._config)
            except Exception as error:
                await asyncio.sleep(self._wait_or_raise(error))

    def stream(
        self, attempt: Callable[[RunnableConfig], Iterator[AIMessageChunk]]
    ) -> Iterator[AIMessageChunk]:
        while True:
            try:
                for chunk in attempt(self._config):
                    yield from self._ready(chunk)
                break
            except Exception as error:
                time.sleep(self._wait_or_raise(error))
        yield from self._held

    async def astream(
        self, attempt: Callable[[RunnableConfig], AsyncIterator[AIMessageChunk]]
    ) -> AsyncIterator[AIMessageChunk]:
        while True:
            try:
                async for chunk in attempt(self._config):
                    for ready in self._ready(chunk):
                        yield ready
                break
            except Exception as error:
                await asyncio.sleep(self._wait_or_raise(error))
        for ready in self._held:
            yield ready

    def _ready(self, chunk: AIMessageChunk) -> list[AIMessageChunk]:
        """Hold a stream's empty opening back, since a chunk that is out cannot be taken back."""
        self._held.append(chunk)
        reasoning = chunk.additional_kwargs.get("reasoning_content")
        if not (self._has_yielded or chunk.content or chunk.tool_call_chunks or reasoning):
            return []
        ready, self._held, self._has_yielded = self._held, [], True
        return ready

    def _wait_or_raise(self, error: Exception) -> float:
        """Prepare the next attempt and return the seconds until it, or raise `error`."""
        run = lane.current_run.get()
        if self._has_yielded or (run and run.was_shown(self._call_id)):
            raise error
        self._held, self._call_id = [], uuid7()
        self._config = {**self._config, "run_id": self._call_id}
        if not self._has_adapted and self._adapt(error):
            self._has_adapted = True
            return 0
        self._failed += 1
        failure = failures.explain(error)
        if self._failed >= self._limit or failure.code not in failures.TRANSIENT:
            raise error
        if failure.retry_after is None:
            return FIRST_BACKOFF_SECONDS * 2.0 ** (self._failed - 1) * random.uniform(0.75, 1)
        if failure.retry_after > LONGEST_WAIT_SECONDS:
            raise error
        return max(failure.retry_after, 0)
