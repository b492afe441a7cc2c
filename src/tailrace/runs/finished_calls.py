"""Keeps a user's graph from repeating a tool call that finished in a node that did not.

LangGraph runs an unfinished node again whole: after a failure, a stop or an interrupt, a `ToolNode`
makes all of its calls again. So LangChain's `BaseTool.run` and `arun` are instrumented, to give
such a call the result that it had. Outside a run they pass straight through.

A result is stored as a write on the root graph's checkpoint, and so is rolled back and deleted with
it. Only a result that its node could lose is stored, so a lone call in a `ToolNode` costs no write.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from threading import Lock
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.base import PendingWrite

from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.checkpoints.finished_work import FINISHED_CALL
from tailrace.db.checkpoints.unstorable import storable
from tailrace.db.tables import checkpoints
from tailrace.errors import TailraceError
from tailrace.internals import CHECKPOINTER_KEY, wrap_counters
from tailrace.jsontext import Json, plain
from tailrace.records import Run

SIBLING_PATIENCE_SECONDS = 60
# LangGraph tells a node's interrupts, subgraphs and tasks apart by counting each kind.
Number = tuple[str, int]


@dataclass
class _Call:
    id: str
    task: str  # the namespace of the node that makes it
    checkpoint_id: str
    asked: Callable[[], Json]  # gives the tool's name and the model's arguments
    numbers: list[Number] = field(default_factory=list)  # those that it has taken
    output: Any = None  # None unless it has succeeded
    ended: Future[None] = field(default_factory=Future)


@dataclass
class _Task:
    calls: dict[str, _Call] = field(default_factory=dict)
    unstored: list[_Call] = field(default_factory=list)
    may_repeat: bool = False  # an earlier run made calls in it, or one has failed in this run
    is_counted: bool = False
    taken: set[Number] = field(default_factory=set)  # by the calls of earlier runs


_watcher: ContextVar["FinishedCalls | None"] = ContextVar("finished_calls", default=None)
_current_call: ContextVar[_Call | None] = ContextVar("current_call", default=None)


class FinishedCalls:
    """One run's tool calls, which may be made from any thread."""

    def __init__(self, saver: Checkpointer, run: Run, writes: Sequence[PendingWrite]) -> None:
        self.saver = saver
        self._thread_id = run.thread_id
        self._turn = run.turn
        self._tasks: dict[str, _Task] = defaultdict(_Task)
        self._lock = Lock()
        for _, channel, stored in writes:
            # A fork is another turn, and asks for the calls to be made again.
            if channel == FINISHED_CALL and stored["turn"] == run.turn:
                self._recall(stored)

    def watch(self) -> None:
        """Watch the calls that are made from the current task."""
        _instrument()
        _watcher.set(self)

    async def wait_for_running(self) -> None:
        """Let calls finish whose sibling has ended their node. Nothing else waits for them."""
        with self._lock:
            calls = [call for task in self._tasks.values() for call in task.calls.values()]
        running = [asyncio.wrap_future(call.ended) for call in calls if not call.ended.done()]
        if running:
            await asyncio.wait(running, timeout=SIBLING_PATIENCE_SECONDS)

    async def store_unreported(self, unreported: Container[str]) -> None:
        """Store the results with these call ids, which no node has put in the state."""
        with self._lock:
            calls = [call for task in self._tasks.values() for call in task.unstored]
        await self.store([call for call in calls if call.id in unreported])

    def earlier_try(self, call: _Call) -> _Call | None:
        with self._lock:
            task = self._tasks[call.task]
            return task.calls.get(call.id) if task.may_repeat else None

    def begin(self, call: _Call, config: RunnableConfig) -> list[_Call]:
        """Note a call, and return the earlier ones that its failure would lose."""
        with self._lock:
            task = self._tasks[call.task]
            task.calls[call.id] = call
            if not task.is_counted:
                task.is_counted = True
                wrap_counters(config, partial(_Counter, task))
            at_risk, task.unstored = task.unstored, []
        return at_risk

    def succeed(self, call: _Call, output: Any) -> list[_Call]:
        """Note a call's result, and return the call if a sibling's failure could lose it."""
        if isinstance(output, ToolMessage) and output.status == "error":
            return []
        with self._lock:
            task = self._tasks[call.task]
            call.output = output
            if any(other.output is None for other in task.calls.values()):
                return [call]
            task.unstored.append(call)
        return []

    @contextmanager
    def running(self, call: _Call) -> Iterator[None]:
        call.ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        token = _current_call.set(call)
        try:
            yield
        except BaseException:
            self._tasks[call.task].may_repeat = True
            raise
        finally:
            _current_call.reset(token)
            call.ended.set_result(None)

    async def store(self, calls: Sequence[_Call]) -> None:
        for call in calls:
            with suppress(TailraceError):  # the run hears of it from its next checkpoint
                await self.saver.aput_writes(*self._as_write(call))

    def store_blocking(self, calls: Sequence[_Call]) -> None:
        for call in calls:
            with suppress(TailraceError):
                self.saver.put_writes(*self._as_write(call))

    def _as_write(self, call: _Call) -> tuple[RunnableConfig, list[tuple[str, Any]], str]:
        output = call.output
        stored = {
            "turn": self._turn,
            "task": call.task,
            "id": call.id,
            "asked": call.asked(),
            "numbers": call.numbers,
            "output": storable(output) if isinstance(output, ToolMessage) else output,
        }
        write_id = uuid5(NAMESPACE_OID, repr((self._turn, call.task, call.id)))
        address = checkpoints.address(self._thread_id, "", call.checkpoint_id)
        return address, [(FINISHED_CALL, stored)], str(write_id)

    def _recall(self, stored: Json) -> None:
        call = _Call(stored["id"], stored["task"], "", lambda: stored["asked"])
        call.output = stored["output"]
        call.ended.set_result(None)
        task = self._tasks[call.task]
        task.calls[call.id] = call
        task.may_repeat = True
        task.taken.update((kind, number) for kind, number in stored["numbers"])


class _Counter:
    """Passes over the numbers of calls that are not made again, so no other gets their answers."""

    def __init__(self, task: _Task, kind: str, count: Callable[[], int]) -> None:
        self._task = task
        self._kind = kind
        self._count = count

    def __call__(self) -> int:
        number = self._count()
        while (self._kind, number) in self._task.taken:
            number = self._count()
        call = _current_call.get()
        if call and self._task.calls.get(call.id) is call:
            call.numbers.append((self._kind, number))
        return number


def _call_in(tool: BaseTool, input: Any, options: Json) -> tuple[_Call, RunnableConfig] | None:
    """Describe a call that a model asked for, if a node of the watched run is making it."""
    watcher, call_id = _watcher.get(), options.get("tool_call_id")
    config = var_child_runnable_config.get() or options.get("config")
    if not (watcher and call_id and config and isinstance(input, dict)):
        return None
    given = config.get("configurable", {})
    task, checkpoint_id = given.get("checkpoint_ns", ""), given.get("checkpoint_map", {}).get("")
    around = _current_call.get()
    if given.get(CHECKPOINTER_KEY) is not watcher.saver or checkpoint_id is None:
        return None
    if around and around.task == task:  # a tool that passes its call on to another
        return None

    def asked() -> Json:
        """A node may add arguments of its own, such as the state."""
        names = input if isinstance(tool.args_schema, dict) else tool.args
        return {"name": tool.name, "args": plain({k: input[k] for k in names if k in input})}

    return _Call(call_id, task, checkpoint_id, asked), config


def _replay(tool: BaseTool, earlier: _Call) -> BaseTool:
    """A tool that gives the earlier result, so that callbacks see the call as they did then."""
    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema={"type": "object", "properties": {}},
        tags=tool.tags,
        func=lambda **_: earlier.output,
    )


def _has_result_for(earlier: _Call, call: _Call) -> bool:
    return earlier.output is not None and earlier.asked() == call.asked()


@cache
def _instrument() -> None:
    run, arun = BaseTool.run, BaseTool.arun

    @wraps(run)
    def run_once(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        watcher, found = _watcher.get(), _call_in(tool, tool_input, options)
        if not (watcher and found):
            return run(tool, tool_input, *args, **options)
        call, config = found
        if earlier := watcher.earlier_try(call):
            earlier.ended.result()
            if _has_result_for(earlier, call):
                return run(_replay(tool, earlier), call.asked()["args"], *args, **options)
        with watcher.running(call):
            watcher.store_blocking(watcher.begin(call, config))
            output = run(tool, tool_input, *args, **options)
            watcher.store_blocking(watcher.succeed(call, output))
        return output

    @wraps(arun)
    async def arun_once(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        watcher, found = _watcher.get(), _call_in(tool, tool_input, options)
        if not (watcher and found):
            return await arun(tool, tool_input, *args, **options)
        call, config = found
        if earlier := watcher.earlier_try(call):
            await asyncio.wrap_future(earlier.ended)
            if _has_result_for(earlier, call):
                return await arun(_replay(tool, earlier), call.asked()["args"], *args, **options)
        with watcher.running(call):
            await watcher.store(watcher.begin(call, config))
            output = await arun(tool, tool_input, *args, **options)
            await watcher.store(watcher.succeed(call, output))
        return output

    BaseTool.run = run_once  # type: ignore[method-assign, assignment]
    BaseTool.arun = arun_once  # type: ignore[method-assign, assignment]
