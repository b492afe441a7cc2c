"""One call of the built-in agent's model."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langgraph.runtime import Runtime

from tailrace.agents.builtin.attachments import has_earlier_files, with_file_contents
from tailrace.agents.builtin.context_window import ContextWindow, State
from tailrace.agents.builtin.run_context import RunContext
from tailrace.errors import ModelError, TailraceError
from tailrace.jsontext import Json, plain
from tailrace.models import failures, history
from tailrace.models.base import Tuning
from tailrace.models.endings import ending_of, stop_reason

SUMMARIES_PER_STEP = 3


async def call_model(state: State, runtime: Runtime[RunContext]) -> Json:
    context, summary = runtime.context, state.get("summary")
    window = ContextWindow(state["messages"], summary)
    last_step = _steps_taken(state["messages"]) + 1 >= context.max_steps
    try:
        answer = await _call_within_window(context, window, _call_options(context, last_step))
    except ModelError as error:
        # LangGraph stores a step's error, and a provider may quote the key in it.
        message = context.scope.secrets.redact(error.message)
        raise ModelError(
            message, code=error.code, retry_after=error.retry_after, summary=error.summary
        ) from None
    _check(answer, context, last_step)
    update = {"messages": [answer]}
    return update if window.summary in (summary, None) else update | {"summary": window.summary}


def _call_options(context: RunContext, last_step: bool) -> Json:
    asked, model = context.scope.options, context.model
    options = model.call_options(Tuning(asked.reasoning_effort, asked.verbosity))
    if not context.tools:
        return options
    schemas = [tool.schema for tool in context.tools.values()]
    choice = model.no_more_tools() if last_step else None
    bound: Any = model.bind_tools(schemas, tool_choice=choice, **options)
    return dict(bound.kwargs)  # calling through the binding would merge the config once more


async def _call_within_window(
    context: RunContext, window: ContextWindow, options: Json
) -> AIMessage:
    instructions = SystemMessage("\n\n".join(context.instructions), id=None)
    if window.overflows(context.context_window):
        await window.shrink(context.condenser)
    summaries, earlier_files = 0, True
    while True:
        shown = history.portable(window.shown(), context.model_id)
        messages = await with_file_contents(shown, context, earlier_files=earlier_files)
        try:
            return await context.model.ainvoke([instructions, *messages], **options)
        except Exception as error:
            failure = failures.explain(error, context.provider.title)
        # One corrupt image, or a local model without vision, must not break every later turn.
        if (
            failure.code == "provider_rejected_request"
            and earlier_files
            and has_earlier_files(shown)
        ):
            earlier_files = False
            continue
        if learned := context.model.learned_window:
            context.context_window = min(context.context_window, learned)
        can_shrink = failure.code == "context_overflow" and summaries < SUMMARIES_PER_STEP
        if not (can_shrink and await window.shrink(context.condenser)):
            raise failure
        summaries += 1


def _steps_taken(messages: Sequence[AnyMessage]) -> int:
    turn = takewhile(lambda message: message.type != "human", reversed(messages))
    return sum(message.type == "ai" for message in turn)


def _check(answer: AIMessage, context: RunContext, last_step: bool) -> None:
    """Make the answer safe to store and send again, or fail a step that must not look finished."""
    answer.content = plain(answer.content)
    answer.tool_calls = plain(answer.tool_calls)
    answer.response_metadata[history.WRITTEN_BY] = str(context.model_id)
    if ending_of(answer) != "complete":
        answer.response_metadata[history.CUT_SHORT] = True
    if answer.tool_calls and last_step:
        raise TailraceError(
            f"The agent had not answered after {context.max_steps} steps. "
            "Ask a narrower question, or raise its `max_steps`.",
            code="step_limit",
        )
    if answer.invalid_tool_calls and not answer.tool_calls:
        raise ModelError("The model wrote a tool call that is not valid JSON. Try again.")
    if not (answer.tool_calls or answer.text.strip()):
        reason = stop_reason(answer.response_metadata)
        raise ModelError(
            f"The model gave no answer (it stopped with: {reason or 'no reason'}). "
            "Try again, or put the question another way.",
            code="empty_answer",
        )
