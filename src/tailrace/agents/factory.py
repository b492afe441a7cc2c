"""Calls a function that makes a graph, in any of the forms that LangGraph's server takes."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig

from tailrace.errors import ConfigError
from tailrace.internals import server_runtime


class Factory:
    """A sync or async function that returns a graph, or a context manager that gives one."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._function = function
        self._wants: dict[str, Literal["config", "runtime"]] = {}
        self._signature = inspect.signature(function)
        for parameter in self._signature.parameters.values():
            annotation = str(parameter.annotation)
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            required = parameter.default is parameter.empty and not variadic
            if "ServerRuntime" in annotation or (required and parameter.name == "runtime"):
                self._wants[parameter.name] = "runtime"
            elif "RunnableConfig" in annotation or parameter.name in ("config", "_config"):
                if not variadic:
                    self._wants[parameter.name] = "config"
            elif required and "config" not in self._wants.values():
                self._wants[parameter.name] = "config"
            elif required:
                raise ConfigError(
                    f"The factory of the graph {name!r} needs `{parameter.name}`, but can only be "
                    "given a config and a runtime. Give that parameter a default."
                )

    @property
    def is_per_run(self) -> bool:
        return bool(self._wants)

    async def make(
        self, held: AsyncExitStack, config: RunnableConfig | None = None, context: object = None
    ) -> object:
        """Call the factory, and keep its context open in `held`. No `config` means no run."""
        call = self._signature.bind_partial()
        for name, kind in self._wants.items():
            if kind == "config":
                call.arguments[name] = _public(config or {})
            else:
                executes = config is not None
                call.arguments[name] = server_runtime(
                    executes=executes, store=None, context=context
                )
        made = await asyncio.to_thread(self._function, *call.args, **call.kwargs)
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            return await held.enter_async_context(made)
        return held.enter_context(made) if isinstance(made, AbstractContextManager) else made


def _public(config: RunnableConfig) -> dict[str, Any]:
    """The config less the run's callbacks and checkpointer, which a factory might bind."""
    values = config.get("configurable", {})
    return {key: value for key, value in config.items() if key != "callbacks"} | {
        "configurable": {key: value for key, value in values.items() if not key.startswith("__")}
    }
