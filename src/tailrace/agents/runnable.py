"""Lets the engine run a Runnable that is not a graph."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.pregel import Pregel

WHOLE_OUTPUT = "__whole_output"  # in `configurable`: nobody reads the chunks


def as_graph(original: Runnable[Any, Any]) -> Pregel[Any, Any, Any, Any]:
    """Wrap a Runnable in a graph of one node. Its chunks become custom stream writes."""

    async def runnable(input: Any, config: RunnableConfig) -> Any:
        if config["configurable"].get(WHOLE_OUTPUT):
            # Chunks need not add up to this: a JSON parser's are ever longer drafts.
            return entrypoint.final(value=await original.ainvoke(input, config), save=None)
        write, output = get_stream_writer(), None
        async for chunk in original.astream(input, config):
            write(chunk)
            output = added(output, chunk)
        return entrypoint.final(value=output, save=None)

    return entrypoint()(runnable)


def added(output: Any, chunk: Any) -> Any:
    """LangChain's rule: chunks add up if they can, and otherwise the last one stands."""
    try:
        return output + chunk
    except TypeError:
        return chunk
