"""Every name that Tailrace uses though its library does not promise it.

They are looked up at start-up, so a release that drops one stops the server with its name, and
does not fail a turn. Each is here because nothing public does its job, or because it saves over 3%
of a turn.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import Runnable, RunnableConfig

from tailrace.errors import ConfigError
from tailrace.jsontext import Json

# The classes of the HTTP clients that LangChain and the SDKs make when they are given none.
_DEFAULT_CLIENTS = {
    "AsyncHttpxClientWrapper",
    "SyncHttpxClientWrapper",
    "_AsyncHttpxClientWrapper",
    "_SyncHttpxClientWrapper",
}
_MAKE_DEFAULT_CLIENTS = {"anthropic", "groq", "langchain_anthropic", "langchain_openai", "openai"}


def _find(module: str, path: str) -> Any:
    try:
        found = import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError) as error:
        package = module.partition(".")[0]
        raise ConfigError(
            f"Tailrace needs {module}.{path}, which {package} {version(package)} does not have. "
            f"Upgrade Tailrace, or install another version of {package}."
        ) from error
    return found


# LangGraph shows a node's chunks only to a handler that inherits from this.
StreamingCallbackHandler: Any = _find(
    "langchain_core.tracers._streaming", "_StreamingCallbackHandler"
)
# Keys in `configurable`. They give a run its own checkpointer, and a subgraph its own context.
CHECKPOINTER_KEY: str = _find("langgraph._internal._constants", "CONFIG_KEY_CHECKPOINTER")
RUNTIME_KEY: str = _find("langgraph._internal._constants", "CONFIG_KEY_RUNTIME")
_SCRATCHPAD_KEY: str = _find("langgraph._internal._constants", "CONFIG_KEY_SCRATCHPAD")
_RunnableCallable = _find("langgraph._internal._runnable", "RunnableCallable")
_find("langgraph.checkpoint.base.id", "_last_v6_timestamp")


def untraced(function: Callable[..., Any]) -> Runnable[Any, Any]:
    """An async function as a Runnable that starts no callbacks."""
    runnable: Runnable[Any, Any] = _RunnableCallable(None, function, trace=False)
    return runnable


def advance_checkpoint_clock(timestamp: int) -> None:
    """Make every later checkpoint id of this process greater than one with this timestamp."""
    ids: Any = import_module("langgraph.checkpoint.base.id")
    ids._last_v6_timestamp = max(ids._last_v6_timestamp or 0, timestamp)


def wrap_counters(
    config: RunnableConfig, wrap: Callable[[str, Callable[[], int]], Callable[[], int]]
) -> None:
    """Replace each counter that numbers a running node's interrupts, subgraphs or tasks."""
    scratchpad = config["configurable"][_SCRATCHPAD_KEY]
    for name in "interrupt_counter", "subgraph_counter", "call_counter":
        object.__setattr__(scratchpad, name, wrap(name, getattr(scratchpad, name)))


def server_runtime(*, executes: bool, store: object, context: object) -> object:
    """A `ServerRuntime` for a graph's factory. The public name is only a union of two classes."""
    if executes:
        runtime = _find("langgraph_sdk.runtime", "_ExecutionRuntime")
        return runtime(access_context="threads.create_run", store=store, context=context)
    runtime = _find("langgraph_sdk.runtime", "_ReadRuntime")
    return runtime(access_context="assistants.read", store=store)


def is_default_http_client(client: object) -> bool:
    """Whether a library made this client, and not the user. `tailrace check` tries this."""
    cls = type(client)
    package = cls.__module__.partition(".")[0]
    return cls.__name__ in _DEFAULT_CLIENTS and package in _MAKE_DEFAULT_CLIENTS


class _Overrides:
    """A mixin that overrides a model's private methods, and checks that the model has them."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        model = cls.__bases__[-1]
        if not model.__module__.startswith("langchain_"):
            return
        mixins = [base for base in cls.__mro__ if _Overrides in base.__bases__]
        for name in (name for mixin in mixins for name in vars(mixin) if _is_private(name)):
            _find(model.__module__, f"{model.__name__}.{name}")


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__")


class OpenAIOverrides(_Overrides):
    """Gives a subclass of `ChatOpenAI` a say in its requests and chunks."""

    def edit_message(self, message: BaseMessage) -> BaseMessage:
        return message

    def edit_request(self, arguments: Json, messages: Sequence[BaseMessage]) -> Json:
        return arguments

    def edit_chunk(
        self, chunk: Json, convert: Callable[[], ChatGenerationChunk | None]
    ) -> ChatGenerationChunk | None:
        return convert()

    def _get_request_payload(self, input_: Any, **options: Any) -> Json:
        messages = [self.edit_message(message) for message in input_]
        arguments = super()._get_request_payload(messages, **options)  # type: ignore[misc]
        return self.edit_request(arguments, messages)

    def _convert_chunk_to_generation_chunk(
        self, chunk: Json, *args: Any, **options: Any
    ) -> ChatGenerationChunk | None:
        convert = super()._convert_chunk_to_generation_chunk  # type: ignore[misc]
        return self.edit_chunk(chunk, lambda: convert(chunk, *args, **options))


class GroqOverrides(_Overrides):
    """Gives a subclass of `ChatGroq` a say in its requests."""

    def edit_request(self, arguments: Json) -> Json:
        return arguments

    def _create_message_dicts(self, *args: Any, **options: Any) -> tuple[list[Json], Json]:
        messages, parameters = super()._create_message_dicts(*args, **options)  # type: ignore[misc]
        arguments = self.edit_request(parameters | {"messages": messages})
        return arguments.pop("messages"), arguments
