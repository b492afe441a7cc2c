"""Runs an agent's graph once, and passes all that it reports to the recorder."""

import logging
import traceback
from contextlib import aclosing
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphRecursionError

from tailrace.agents.agent import Agent, RunScope, Secrets
from tailrace.agents.runnable import WHOLE_OUTPUT
from tailrace.errors import TailraceError
from tailrace.events import Custom, Failure
from tailrace.jsontext import plain
from tailrace.models import failures, lane
from tailrace.runs.exits import GraphExit, contain_exits
from tailrace.runs.prepare import StartingPoint
from tailrace.runs.recording.capture import Capture
from tailrace.runs.recording.recorder import Recorder
from tailrace.runs.recording.results import CHUNKS, OUTPUT, TOTALS, Results
from tailrace.runs.recording.shown_state import only_keys
from tailrace.runs.recording.spans import SPAN_INPUTS, SPANS, Spans
from tailrace.runs.recording.steps import STEP_MODES, step_without_secrets
from tailrace.runs.request import RunOptions
from tailrace.threads.edits import is_block

_OWN_KINDS = {SPANS, SPAN_INPUTS, CHUNKS, TOTALS, OUTPUT}  # any other is a LangGraph stream mode
logger = logging.getLogger(__name__)


async def run_graph(
    agent: Agent, scope: RunScope, options: RunOptions, start: StartingPoint, recorder: Recorder
) -> None:
    wanted, wrapped = options.capture, agent.runnable is not None
    recorder.answer.forecaster = agent.forecaster
    contain_exits()
    capture = Capture(recorder.emit, start.packer)
    spans = Spans(capture, scope.run_id, start.input, options, wrapped=wrapped)
    config = _config(scope, options, start)
    # LangChain shows a chain's chunks to the first handler that can take them.
    handlers = lane.enter_run(recorder)
    config["callbacks"] = [spans, *handlers] if SPANS in wanted else handlers
    async with agent.context(scope) as context, agent.graph_for_run(config, context) as graph:
        results = Results(capture, wanted, graph, wrapped=wrapped)
        # With nothing to wait for in the middle of a step, LangGraph runs it without new tasks.
        unused = {"custom"} if agent.is_flat else set()
        modes = {"updates", "custom", *wanted, *results.modes} - _OWN_KINDS - unused
        stream: Any = graph.astream(
            start.input,
            _with_bound_config(config, graph.config or {}),
            context=context,
            stream_mode=cast(Any, [*modes]),
            subgraphs=not agent.is_flat,
            durability="sync" if options.has_checkpoints else None,
            interrupt_before=options.interrupt_before,
            interrupt_after=options.interrupt_after,
        )
        # Nothing in this loop may await: text on the fast lane would overtake these events.
        async with aclosing(stream) as items:
            async for item in items:
                namespace, mode, data = ((), item[0], item[1]) if agent.is_flat else item
                if mode == "updates":
                    recorder.take_update(namespace, data)
                if options.shown_state is not None:
                    data = only_keys(options.shown_state, mode, data)
                if mode in STEP_MODES:
                    data = step_without_secrets(data, scope.secrets)
                if mode == "custom":
                    recorder.emit(Custom(namespace, plain(data)))
                elif mode in wanted:
                    capture(mode, namespace, data)
                if not namespace:
                    results.take(mode, data)
    results.finish()
    spans.finish()
    recorder.close()  # here, so that an answer that cannot be logged fails the run


def describe(error: BaseException, run_id: str, secrets: Secrets) -> Failure:
    """What a client may be told. An unknown error's text may hold anything: it is logged."""
    if isinstance(error, GraphExit) and error.__cause__:
        error = error.__cause__
    if is_block(error):
        message = f"The agent blocked a message that held personal data. {error}."
        return Failure("content_blocked", message)
    if isinstance(error, Exception) and failures.raised_by_provider(error):
        error = failures.explain(error)
    if isinstance(error, TailraceError):
        return Failure(error.code, error.message, error.summary)
    if isinstance(error, GraphRecursionError):
        return Failure("step_limit", "The graph reached its recursion limit without finishing.")
    _log_failure(error, run_id, secrets)
    return Failure(
        "internal_error",
        f"The agent raised {type(error).__name__}. The server's log has the traceback, "
        f"under run {run_id}.",
    )


def _log_failure(error: BaseException, run_id: str, secrets: Secrets) -> None:
    whole = "".join(traceback.format_exception(error))
    redacted = secrets.redact(whole)
    if redacted == whole:
        logger.error("Run %s failed", run_id, exc_info=error, extra={"run_id": run_id})
    else:
        logger.error("Run %s failed", run_id, extra={"run_id": run_id, "traceback": redacted})


def _config(scope: RunScope, options: RunOptions, start: StartingPoint) -> RunnableConfig:
    asked, own = scope.options.config, start.config
    config = asked | {key: asked.get(key, {}) | value for key, value in cast(Any, own).items()}
    if OUTPUT in options.capture:
        config["configurable"][WHOLE_OUTPUT] = True
    # A tracer such as LangSmith then knows the run by the id that the client was given.
    return cast(RunnableConfig, config | {"run_id": UUID(scope.run_id)})


def _with_bound_config(config: RunnableConfig, bound: RunnableConfig) -> RunnableConfig:
    """Add what the graph got from `with_config`, which early versions of LangGraph would drop."""
    merged = config.copy()
    merged["configurable"] = bound.get("configurable", {}) | config["configurable"]
    merged["metadata"] = bound.get("metadata", {}) | config["metadata"]
    if callbacks := bound.get("callbacks"):
        # As a manager, which does not take a handler twice when a later version adds them again.
        handlers = cast(list[BaseCallbackHandler], config["callbacks"])
        manager = AsyncCallbackManager(handlers.copy(), inheritable_handlers=handlers.copy())
        for handler in callbacks if isinstance(callbacks, list) else callbacks.handlers:
            manager.add_handler(handler)
        merged["callbacks"] = manager
    return merged
