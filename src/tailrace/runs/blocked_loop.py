"""Names in the log a node that blocks the event loop, and with it every other run."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NamedTuple

from langchain_core.runnables.config import run_in_executor

PROBE_SECONDS = 0.25
BLOCKED_SECONDS = 1
logger = logging.getLogger(__name__)


class RunningNode(NamedTuple):
    name: str
    call: FrameType  # the innermost that LangGraph made for it

    @property
    def line(self) -> str:
        return f"{self.call.f_code.co_filename}:{self.call.f_lineno}"


def node_running_in(thread_id: int) -> RunningNode | None:
    """Find the node on a thread's stack, by the config that LangGraph calls it with.

    A sync node's thread has no config, so that node goes by its function's name.
    """
    innermost = sys._current_frames().get(thread_id)
    if innermost is None:
        return None
    called = innermost
    for frame, _ in traceback.walk_stack(innermost):
        module = frame.f_globals.get("__name__", "")
        if module == run_in_executor.__module__ and frame.f_back and _is_pool(frame.f_back):
            return RunningNode(called.f_code.co_name, called)
        if module.startswith("langgraph."):
            match frame.f_locals.get("config"):
                case {"metadata": {"langgraph_node": str(name)}}:
                    return RunningNode(name, called)
        called = frame
    return None


def _is_pool(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == ThreadPoolExecutor.__module__


@contextmanager
def watching_loop() -> Iterator[None]:
    """Watch the running loop from a thread, so that a turn does no work for it."""
    stopping = threading.Event()
    arguments = asyncio.get_running_loop(), threading.get_ident(), stopping
    threading.Thread(target=_watch, args=arguments, name="tailrace-watch", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _watch(loop: asyncio.AbstractEventLoop, loop_thread: int, stopping: threading.Event) -> None:
    with suppress(RuntimeError):  # the loop is closed
        while not stopping.wait(PROBE_SECONDS):
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            _report_until(answered, loop_thread, stopping)


def _report_until(answered: threading.Event, loop_thread: int, stopping: threading.Event) -> None:
    """Report a call that is seen twice. A loop that is merely busy is in another one each time."""
    seen = reported = None
    while not (answered.wait(BLOCKED_SECONDS / 2) or stopping.is_set()):
        node = node_running_in(loop_thread)
        if node and node == seen and node != reported:
            reported = node
            logger.warning(
                "The node %r is blocking the event loop at %s, and every run waits for it. "
                "Await that call, or write the node with `def`, so that it gets a thread.",
                node.name,
                node.line,
            )
        seen = node
