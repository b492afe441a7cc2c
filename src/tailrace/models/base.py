"""What Tailrace adds to LangChain's chat models: the fast lane, and retries that never repeat."""

import asyncio
import random
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.callbacks import (
    AsyncCallbackHandler,
    AsyncCallbackManagerForLLMRun,
    BaseCallbackHandler,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_core.tracers import LangChainTracer

from tailrace.jsontext import Json
from tailrace.models import failures, lane
from tailrace.models.dialects import Dialect

RETRIES = 2
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20
_IGNORE_TOKENS = BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token


@dataclass(frozen=True)
class Tuning:
    """What a request would like. A model that has no such setting ignores it."""

    reasoning_effort: str | None = None
    verbosity: str | None = None


class LaneModel(BaseChatModel):
    unseen_retries: int = RETRIES  # of calls that nobody has seen a part of

    @abstractmethod
    def dialect(self) -> Dialect | None:
        """None keeps the model off the lane."""

    def call_options(self, tuning: Tuning) -> Json:
        """The arguments to bind for a call by the built-in agent."""
        return {}

    def no_more_tools(self) -> Any:
        """The `tool_choice` that makes the model answer."""
        return "none"

    def _accepted_effort(self, tuning: Tuning) -> str | None:
        levels = (self.profile or {}).get("reasoning_effort_levels") or ()
        return tuning.reasoning_effort if tuning.reasoning_effort in levels else None

    # `ainvoke` comes through here, in a task of its own. `astream` does not, so a node that
    # reads the chunks itself gets them one by one.
    async def _agenerate_with_cache(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        handlers = run_manager.handlers if run_manager else []
        listener = _listener(run_manager) if run_manager else None
        tokens_wanted = any(map(_wants_tokens, handlers))
        dialect = None if tokens_wanted else self.dialect()
        lane.current.set((dialect, listener) if dialect and listener else None)
        retries = 0
        while True:
            try:
                return await super()._agenerate_with_cache(messages, stop, run_manager, **kwargs)
            except Exception as error:
                refused = (getattr(error, "status_code", None) or 200) != 200
                unseen = not listener.spoke if listener else refused or not tokens_wanted
                allowed = retries < self.unseen_retries
                wait = _wait_before_retry(error, retries) if unseen and allowed else None
                if wait is None:
                    raise
            retries += 1
            await asyncio.sleep(wait)
            if listener:
                listener.restart()


class Provider(Protocol):
    """One connection pool, which every model and key of a provider shares."""

    def model(self, name: str, key: str, **options: Any) -> LaneModel: ...

    async def close(self) -> None: ...


def model_defaults(name: str, key: str, base_url: str, pool: Any) -> Json:
    """What every provider's model is built with. The retries are `LaneModel`'s, not the SDK's."""
    return {
        "model": name,
        "api_key": key,
        "base_url": base_url,
        "http_async_client": pool,
        "timeout": pool.timeout,
        "max_retries": 0,
        "streaming": True,
        "require_finish_signal": True,
    }


def _listener(run_manager: AsyncCallbackManagerForLLMRun) -> lane.Listener | None:
    hosts = (h for h in run_manager.handlers if isinstance(h, lane.LaneHandler))
    return next(filter(None, (host.listener(run_manager.run_id) for host in hosts)), None)


def _wants_tokens(handler: BaseCallbackHandler) -> bool:
    if isinstance(handler, lane.LaneHandler | LangChainTracer):
        return False
    return type(handler).on_llm_new_token not in _IGNORE_TOKENS


def _wait_before_retry(error: Exception, retries: int) -> float | None:
    failure = failures.explain(error)
    if failure.code not in failures.TRANSIENT:
        return None
    if failure.retry_after is None:
        return FIRST_BACKOFF_SECONDS * 2.0**retries * random.uniform(0.75, 1)
    return failure.retry_after if failure.retry_after <= LONGEST_WAIT_SECONDS else None
