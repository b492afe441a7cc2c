"""One tool call of the built-in agent: its approval, its journal entry and its result."""

import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypedDict

import msgspec
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from tailrace.agents.builtin import prompts
from tailrace.agents.builtin.run_context import RunContext
from tailrace.errors import StorageError, TailraceError
from tailrace.interrupts import DENIAL, PendingCall
from tailrace.jsontext import Json, plain, well_formed
from tailrace.tools.filling import as_text
from tailrace.tools.tool import Tool

MAX_RESULT_LENGTH = 200_000
_PAUSED = b"paused"
logger = logging.getLogger(__name__)


class ToolTask(TypedDict):
    tool_call: ToolCall
    question: str
    approval: bool  # as of when the call was made: a denial must hold if the setting is gone


async def call_tool(state: ToolTask, runtime: Runtime[RunContext]) -> Json:
    runtime.context.question = state["question"]
    # A task keeps its id when its step is run again. A provider's call ids alone may repeat.
    task_id = get_config()["metadata"]["langgraph_checkpoint_ns"].rpartition(":")[2]
    asked = state["tool_call"]
    entry = f"{task_id} {asked['id']}"
    return {"messages": [await _result_of(asked, runtime.context, entry, state["approval"])]}


async def _result_of(
    asked: ToolCall, context: RunContext, entry: str, approval: bool
) -> ToolMessage:
    tool = context.tools.get(asked["name"])
    if tool is None:
        offered = ", ".join(context.tools) or "none"
        return _refusal(asked, f"There is no such tool. The tools are: {offered}.")
    if tool.run is None:
        return _clients_result(asked, _pause("client_tool", asked))
    if (approval or tool.approval) and _pause("approval", asked) is not True:
        return _denial(asked)
    runnable = _Runnable(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        handle_tool_error=True,
        attempt=lambda: _attempt_once(tool, asked["args"], context, entry),
    )
    result: ToolMessage = await runnable.ainvoke(asked)
    return result


class _Runnable(BaseTool):
    """Going through LangChain gives the call its callbacks and traces."""

    attempt: Callable[[], Awaitable[tuple[bool, str]]]

    def _to_args_and_kwargs(self, *_: Any, **__: Any) -> tuple[tuple[()], Json]:
        return (), {}

    def _run(self) -> str:
        raise NotImplementedError

    async def _arun(self) -> str:
        succeeded, text = await self.attempt()
        if not succeeded:
            raise ToolException(text)
        return text


async def _attempt_once(
    tool: Tool, arguments: Json, context: RunContext, entry: str
) -> tuple[bool, str]:
    if tool.idempotent:
        return await _attempt(tool, arguments, context)

    pause: GraphInterrupt | None = None

    async def effect() -> bytes:
        nonlocal pause
        try:
            return msgspec.msgpack.encode(await _attempt(tool, arguments, context))
        except GraphInterrupt as interrupted:
            pause = interrupted
            return _PAUSED

    # A user's graph may pause. It has not crashed, so it goes on, under an entry of its own.
    while (result := await context.scope.journal.once(entry, effect)) == _PAUSED:
        if pause:
            raise pause
        entry += "+"
    if result:
        return msgspec.msgpack.decode(result, type=tuple[bool, str])
    return False, prompts.OUTCOME_UNKNOWN


async def _attempt(tool: Tool, arguments: Json, context: RunContext) -> tuple[bool, str]:
    assert tool.run
    try:
        text = context.redact(well_formed(await tool.run(arguments))) or "(empty)"
    except (GraphBubbleUp, StorageError):
        raise
    except TailraceError as error:
        return False, _shortened(context.redact(well_formed(error.message)))
    except Exception as error:
        logger.error("The tool %s failed\n%s", tool.name, context.redact(traceback.format_exc()))
        return False, f"The tool failed ({type(error).__name__})."
    return True, _shortened(text)


def _shortened(text: str) -> str:
    if len(text) <= MAX_RESULT_LENGTH:
        return text
    return f"{text[:MAX_RESULT_LENGTH]}\n[The rest, past {MAX_RESULT_LENGTH} characters, is cut.]"


def _pause(kind: Literal["approval", "client_tool"], asked: ToolCall) -> object:
    """End the run as waiting. In the run that resumes it, return the client's answer."""
    pending = PendingCall(kind, asked["id"] or "", asked["name"], asked["args"])
    return interrupt(msgspec.structs.asdict(pending))


def _clients_result(asked: ToolCall, answer: object) -> ToolMessage:
    if answer is False:
        return _denial(asked)
    if answer is True:
        return _refusal(asked, prompts.NO_RESULT)
    text = _shortened(as_text(plain(answer))) or "(empty)"
    return ToolMessage(text, tool_call_id=asked["id"], name=asked["name"])


def _refusal(asked: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=asked["id"], name=asked["name"], status="error")


def _denial(asked: ToolCall) -> ToolMessage:
    result = _refusal(asked, prompts.DENIED)
    result.response_metadata[DENIAL] = True
    return result
