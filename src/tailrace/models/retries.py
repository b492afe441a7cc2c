"""Calls a model again after a passing failure, unless a reader has seen a part of its answer.

The SDKs cannot retry an error inside a 200, and Anthropic's sleeps for as long as it is told to.
"""

import asyncio
import random
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from uuid_utils.compat import uuid7

from tailrace.models import failures, lane

RETRIES = 2
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20


async def invoke_with_retries(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    config: RunnableConfig | None = None,
    **options: Any,
) -> AIMessage:
    retries = 0
    while True:
        call_id = uuid7()
        try:
            return await model.ainvoke(messages, {**(config or {}), "run_id": call_id}, **options)
        except Exception as error:
            run = lane.current_run.get()
            wait = _wait_before_retry(error, retries)
            if wait is None or retries == RETRIES or (run and run.was_shown(call_id)):
                raise
        retries += 1
        await asyncio.sleep(wait)


def _wait_before_retry(error: Exception, retries: int) -> float | None:
    failure = failures.explain(error)
    if failure.code not in failures.TRANSIENT:
        return None
    if failure.retry_after is None:
        return FIRST_BACKOFF_SECONDS * 2.0**retries * random.uniform(0.75, 1)
    return failure.retry_after if failure.retry_after <= LONGEST_WAIT_SECONDS else None
