"""Runs an agent's graph once, and passes all that it reports to the recorder."""

import logging
from contextlib import aclosing
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphRecursionError

from tailrace.agents.agent import Agent, RunScope
from tailrace.errors import TailraceError
from tailrace.events import Custom, Detail, Failure, Namespace
from tailrace.jsontext import plain
from tailrace.models import failures
from tailrace.runs.recorder import Recorder
from tailrace.runs.request import RunOptions
from tailrace.runs.turn import Turn
from tailrace.store.values import encode, is_stored_whole

logger = logging.getLogger(__name__)


async def run_graph(
    agent: Agent, scope: RunScope, options: RunOptions, turn: Turn, recorder: Recorder
) -> None:
    def capture(kind: str, namespace: Namespace, value: object) -> None:
        if options.stateless:
            recorder.emit(Detail(kind, namespace, plain(value)))
            return
        value = plain(value, keep=is_stored_whole)
        packed = encode(turn.saver.packer(scope.thread.thread_id).pack(value))
        recorder.emit(Detail(kind, namespace, plain(value), packed))

    async with agent.context(scope) as context:
        stream: Any = agent.graph.astream(
            turn.input,
            _config(options, turn, recorder),
            context=context,
            stream_mode=cast(Any, [*{"updates", "custom", *options.capture} - {"spans"}]),
            subgraphs=True,
            durability=None if options.stateless else "sync",
            interrupt_before=options.interrupt_before,
            interrupt_after=options.interrupt_after,
        )
        # Nothing in this loop may await: text on the fast lane would overtake these events.
        async with aclosing(stream):
            async for namespace, mode, data in stream:
                if mode == "custom":
                    recorder.emit(Custom(namespace, plain(data)))
                    continue
                if mode == "updates":
                    recorder.take_update(namespace, data)
                if mode in options.capture:
                    capture(mode, namespace, data)


def describe(error: BaseException, run_id: str) -> Failure:
    """What a client may be told. An unknown error's text may hold anything: it is logged."""
    if isinstance(error, Exception) and failures.raised_by_provider(error):
        error = failures.explain(error)
    if isinstance(error, TailraceError):
        return Failure(error.code, error.message)
    if isinstance(error, GraphRecursionError):
        return Failure("step_limit", "The graph reached its recursion limit without finishing.")
    logger.error("Run %s failed", run_id, exc_info=error, extra={"run_id": run_id})
    return Failure(
        "internal_error",
        f"The agent raised {type(error).__name__}. The server's log has the traceback, "
        f"under run {run_id}.",
    )


def _config(options: RunOptions, turn: Turn, recorder: Recorder) -> RunnableConfig:
    asked, own = options.agent.config, turn.config()
    config = asked | {key: asked.get(key, {}) | value for key, value in cast(Any, own).items()}
    return cast(RunnableConfig, config | {"callbacks": [recorder]})
