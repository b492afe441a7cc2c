"""Keeps an agent's middleware on the event loop while LangSmith's tracing is off.

LangChain makes each middleware `traceable`. LangSmith crosses to a thread twice for each call of
one, even when it has nothing to record, which is a quarter of a deep agent's turn.
"""

from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import cache
from typing import Any

import langsmith
from langsmith.utils import tracing_is_enabled

from tailrace.models.lane.calls import current_run


@cache
def keep_on_the_loop() -> None:
    """Set LangSmith up. It reads its variables only once, so the project must be loaded first."""
    # Early versions have no such setting, and no middleware is traceable there.
    set_overrides = getattr(langsmith, "set_runtime_overrides", None)
    if set_overrides and not tracing_is_enabled():
        set_overrides(aio_to_thread=_in_thread_if_tracing)


async def _in_thread_if_tracing(
    in_thread: Callable[..., Awaitable[Any]],
    context: Context,
    function: Callable[..., Any],
    /,
    *args: Any,
    **options: Any,
) -> Any:
    if current_run.get() and not tracing_is_enabled():
        return context.run(function, *args, **options)
    return await in_thread(context, function, *args, **options)
