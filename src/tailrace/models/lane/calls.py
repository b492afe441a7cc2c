"""Marks the model calls that may take the lane, and says why any other may not.

`invoke` and `ainvoke` come through a chat model's `generate` and `agenerate`. `stream` and
`astream` do not, so a node that reads the chunks itself still gets each one.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import (
    AsyncCallbackHandler,
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
    Callbacks,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import LLMResult

from tailrace.events import Lane
from tailrace.models.lane.dialects import ChatReading
from tailrace.models.lane.stream import Listener

T = TypeVar("T")
# By package and name, so that none has to be imported. A subclass may read the stream in a way of
# its own, so it does not count.
COVERED_MODELS = {
    ("langchain_anthropic", "ChatAnthropic"): ChatReading(),
    ("langchain_deepseek", "ChatDeepSeek"): ChatReading(("reasoning", "reasoning_content")),
    ("langchain_groq", "ChatGroq"): ChatReading(("reasoning",)),
    ("langchain_mistralai", "ChatMistralAI"): ChatReading(),
    ("langchain_openai", "AzureChatOpenAI"): ChatReading(),
    ("langchain_openai", "ChatOpenAI"): ChatReading(),
    ("langchain_openrouter", "ChatOpenRouter"): ChatReading(("reasoning",)),
    ("langchain_xai", "ChatXAI"): ChatReading(("reasoning_content",)),
}
# These tracers use tokens only to time the first, which the lane lets through.
_TRACERS = {
    ("langchain_core", "LangChainTracer"),
    ("langfuse", "LangchainCallbackHandler"),
    ("openinference", "OpenInferenceTracer"),
}
_IGNORES_TOKENS = BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token
# With one of these set, LangChain's default HTTP client is not a plain one.
_CONNECTION_FIELDS = "anthropic_proxy", "openai_proxy", "http_socket_options"


class LaneHandler(BaseCallbackHandler):
    """A callback handler of Tailrace's own. It does not need each token as a callback."""

    def accountant(self) -> BaseCallbackHandler | None:
        """A handler for a model call that would otherwise be missing from the run's log."""
        return None

    def was_shown(self, call_id: UUID) -> bool:
        """Whether a reader may have seen a part of the model call that failed with this id."""
        return False


class _Streaming(LaneHandler):
    """Makes a model stream even when it is only invoked, just by having these two methods.

    Only a model's call should have it. Early versions of LangGraph run a whole graph in another
    way if they see it, in which a task's result is lost and a chain's model is read by chunks.
    """

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = True

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output


@dataclass
class MarkedCall:
    """One call of a chat model in a run. `lane` is what has become of it so far."""

    lane: Lane
    cause: str = ""  # the class of the model or handler that keeps it off the lane
    has_connection_settings: bool = False
    chunk_timeout: float | None = None
    reading: ChatReading = field(default_factory=ChatReading)
    listener: Listener | None = None
    pooled: bool = False
    claimed: bool = False

    @property
    def awaits_stream(self) -> bool:
        return self.lane == "not_streamed" and self.listener is not None


current_run: ContextVar[LaneHandler | None] = ContextVar("current_run", default=None)
current_call: ContextVar[MarkedCall | None] = ContextVar("current_call", default=None)
STREAMING = _Streaming()
is_instrumented = False


def claim(listener: Listener) -> MarkedCall:
    """Give the deltas of the model call that is starting to `listener`, if it takes the lane."""
    call = current_call.get()
    if call is None or call.claimed:
        return MarkedCall("read_by_node" if is_instrumented else "turned_off")
    call.listener = listener
    call.claimed = call.lane != "batch"
    return call


def instrument() -> None:
    global is_instrumented
    generate, agenerate = BaseChatModel.generate, BaseChatModel.agenerate

    @wraps(generate)
    def marking_generate(
        model: BaseChatModel, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any
    ) -> LLMResult:
        if not _reaches_a_run(callbacks):
            return generate(model, messages, stop, _accounted(callbacks), **options)
        with _marked(model, messages, callbacks):
            return generate(model, messages, stop, _with(callbacks, STREAMING), **options)

    @wraps(agenerate)
    async def marking_agenerate(
        model: BaseChatModel, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any
    ) -> LLMResult:
        if not _reaches_a_run(callbacks):
            return await agenerate(model, messages, stop, _accounted(callbacks), **options)
        with _marked(model, messages, callbacks):
            return await agenerate(model, messages, stop, _with(callbacks, STREAMING), **options)

    BaseChatModel.generate = marking_generate  # type: ignore[method-assign, assignment]
    BaseChatModel.agenerate = marking_agenerate  # type: ignore[method-assign, assignment]
    is_instrumented = True


def _reaches_a_run(callbacks: Callbacks) -> bool:
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    return any(isinstance(handler, LaneHandler) for handler in handlers or ())


def _accounted(callbacks: Callbacks) -> Callbacks:
    """A call that has left its run's callbacks behind still costs that run."""
    run = current_run.get()
    accountant = run.accountant() if run else None
    return _with(callbacks, accountant) if accountant else callbacks


def _with(callbacks: Callbacks, handler: BaseCallbackHandler) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    manager = callbacks.copy()
    manager.add_handler(handler, inherit=False)
    return manager


@contextmanager
def _marked(
    model: BaseChatModel, prompts: Sequence[object], callbacks: Callbacks
) -> Iterator[None]:
    call = _mark(model, prompts, callbacks)
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)
        call.listener = None  # a copy of this context may outlive the call


def _mark(model: BaseChatModel, prompts: Sequence[object], callbacks: Callbacks) -> MarkedCall:
    reading = _reading_of(type(model))
    if reading is None:
        return MarkedCall("unknown_model", type(model).__name__)
    if len(prompts) != 1:
        return MarkedCall("batch")
    # This adds the model's own handlers, and those that a context manager has switched on.
    for handler in CallbackManager.configure(callbacks, model.callbacks).handlers:
        if _wants_tokens(handler):
            return MarkedCall("handler_wants_tokens", type(handler).__name__)
    fields = vars(model)
    return MarkedCall(
        "not_streamed",
        has_connection_settings=any(fields.get(name) for name in _CONNECTION_FIELDS),
        chunk_timeout=fields.get("stream_chunk_timeout"),
        reading=reading,
    )


@lru_cache(maxsize=64)
def _reading_of(cls: Any) -> ChatReading | None:
    """How a model class reads a stream, or None if the lane does not cover it."""
    if _name_of(cls)[0] != "tailrace":
        return COVERED_MODELS.get(_name_of(cls))
    inherited = COVERED_MODELS.get(_name_of(cls.__bases__[-1]))
    if inherited is None:
        return None
    return ChatReading(cls.reasoning_fields or inherited.reasoning_fields, cls.thinks_in_text)


def _wants_tokens(handler: BaseCallbackHandler) -> bool:
    if isinstance(handler, LaneHandler) or _name_of(type(handler)) in _TRACERS:
        return False
    return getattr(handler.on_llm_new_token, "__func__", None) not in _IGNORES_TOKENS


def _name_of(cls: type) -> tuple[str, str]:
    return cls.__module__.partition(".")[0], cls.__name__
