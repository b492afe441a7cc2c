"""One tool call of the built-in agent: its approval, its journal entry and its result."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

import msgspec
from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command, interrupt

from tailrace.agents import prompts
from tailrace.agents.session import Session
from tailrace.errors import StorageError, TailraceError
from tailrace.jsontext import Json, well_formed
from tailrace.tools.tool import Tool

Call = Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
MAX_RESULT_LENGTH = 200_000
logger = logging.getLogger(__name__)


async def call_tool(request: ToolCallRequest, call: Call) -> ToolMessage | Command[Any]:
    session = cast(Session, request.runtime.context)
    asked = request.tool_call
    tool = session.tools.get(asked["name"])
    if tool is None:
        offered = ", ".join(session.tools) or "none"
        return _refusal(request, f"There is no such tool. The tools are: {offered}.")
    if tool.approval:
        pending = {"call_id": asked["id"], "tool": tool.name, "arguments": asked["args"]}
        if interrupt({"type": "approval"} | pending) is not True:
            return _refusal(request, prompts.DENIED)
    session.question = next(
        (str(m.text) for m in reversed(request.state["messages"]) if m.type == "human"), ""
    )
    # A task keeps its id when its step is run again. A provider's call ids alone may repeat.
    task = request.runtime.execution_info
    entry = f"{task.task_id if task else ''} {asked['id']}"
    runnable = _Runnable(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        handle_tool_error=True,
        attempt=lambda: _attempt_once(tool, asked["args"], session, entry),
    )
    return await call(request.override(tool=runnable))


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
    tool: Tool, arguments: Json, session: Session, entry: str
) -> tuple[bool, str]:
    if tool.idempotent:
        return await _attempt(tool, arguments, session)

    async def effect() -> bytes:
        return msgspec.msgpack.encode(await _attempt(tool, arguments, session))

    if result := await session.scope.journal.once(entry, effect):
        return msgspec.msgpack.decode(result, type=tuple[bool, str])
    return False, prompts.OUTCOME_UNKNOWN


async def _attempt(tool: Tool, arguments: Json, session: Session) -> tuple[bool, str]:
    try:
        text = well_formed(await tool.run(arguments)) or "(empty)"
    except (GraphBubbleUp, StorageError):
        raise
    except TailraceError as error:
        return False, session.scope.secrets.redact(well_formed(error.message))
    except Exception as error:
        logger.error("The tool %s raised %s", tool.name, type(error).__name__)
        return False, f"The tool failed ({type(error).__name__})."
    if len(text) > MAX_RESULT_LENGTH:
        left_out = len(text) - MAX_RESULT_LENGTH
        text = f"{text[:MAX_RESULT_LENGTH]}\n[{left_out} more characters were left out.]"
    return True, text


def _refusal(request: ToolCallRequest, text: str) -> ToolMessage:
    asked = request.tool_call
    return ToolMessage(text, tool_call_id=asked["id"], name=asked["name"], status="error")
