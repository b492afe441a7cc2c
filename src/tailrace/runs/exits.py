"""Keeps a graph's `sys.exit()` from ending the server.

asyncio stops its whole loop when any task raises `SystemExit` or `KeyboardInterrupt`, before the
task's waiter can catch it. So each task that a graph starts raises an ordinary error instead.
"""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any

_is_in_graph = ContextVar("is_in_graph", default=False)


class GraphExit(Exception):
    """A graph tried to end the process. The cause is what it raised."""


def contain_exits() -> None:
    """Contain the exits of all tasks that the current task starts from now on, and of theirs."""
    _is_in_graph.set(True)
    loop = asyncio.get_running_loop()
    factory = loop.get_task_factory()
    if not isinstance(factory, _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


class _TaskFactory:
    """Leaves other tasks as they are, since the loop may be a host application's."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        if _is_in_graph.get() and asyncio.iscoroutine(coroutine):
            coroutine = _Contained(coroutine)
        if self._earlier:
            return self._earlier(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)


class _Contained(Coroutine[Any, Any, Any]):
    """A class, because an `async def` that is cancelled early never awaits what it wraps."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Any) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        try:
            return self._coroutine.send(value)
        except (SystemExit, KeyboardInterrupt) as error:
            raise GraphExit(repr(error)) from error

    def throw(self, *thrown: Any) -> Any:
        try:
            return self._coroutine.throw(*thrown)
        except (SystemExit, KeyboardInterrupt) as error:
            raise GraphExit(repr(error)) from error

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        """Give the wrapped coroutine's frame and name to debuggers and to anyio."""
        return getattr(self._coroutine, name)
