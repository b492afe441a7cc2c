"""Accounts for a model call whose caller has replaced the run's callbacks with its own."""

import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.outputs import LLMResult

from tailrace.events import Event, ModelCalled, Place
from tailrace.jsontext import Json
from tailrace.models.lane import LaneHandler
from tailrace.threads.messages import usage_of


class Accountant(LaneHandler):
    """Logs only the call's usage. LangGraph would not stream its text, so neither does this."""

    run_inline = True

    def __init__(self, emit: Callable[[Event], None], place_of: Callable[[Json], Place]) -> None:
        self._emit = emit
        self._place_of = place_of
        self._started: dict[UUID, tuple[float, Place, str]] = {}

    def on_chat_model_start(self, *_: Any, run_id: UUID, **span: Any) -> None:
        self._started[run_id] = time.time(), self._place_of(span), model_of(span)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._account(run_id, getattr(response.generations[0][0], "message", None))

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._account(run_id, None)

    def _account(self, call_id: UUID, message: Any) -> None:
        if started := self._started.pop(call_id, None):
            self._emit(ModelCalled(time.time(), *started, usage_of(message), "own_callbacks"))


def model_of(span: Json) -> str:
    """The `provider:name` of the model that a callback is about."""
    metadata = span.get("metadata") or {}
    return f"{metadata.get('ls_provider')}:{metadata.get('ls_model_name')}"
