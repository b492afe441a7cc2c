"""Logs LangChain's callbacks as spans: one for each chain, model, tool or retriever that runs.

Each is a series of `Detail`s of the kind "spans", which have an `event` and the span's `id`:

    start    name, type, tags, metadata, parent, at, and any input
    chunk    chunk
    token    chunk, from a model that is not a chat model
    custom   name, tags, metadata, data
    end      at, output, whether it is `keyed` (a dict), and any input that was not known before
    error    at, and the name of the error's class

The root span has the run's id and no parent. Its chunks are logged by `runs.results`, and a chat
model's tokens by the recorder. A span with the tag `nostream` is left out, with all inside it:
that is how PII redaction hides the text that it has yet to check.
"""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import GenerationChunk, LLMResult
from langgraph.constants import TAG_NOSTREAM

from tailrace.credentials import holds_credential
from tailrace.internals import StreamingCallbackHandler
from tailrace.jsontext import Json
from tailrace.models.lane import LaneHandler
from tailrace.runs.recording.capture import Capture
from tailrace.runs.request import RunOptions

SPANS = "spans"
SPAN_INPUTS = "span_inputs"  # to capture as well, for each span's input and the root's end

T = TypeVar("T")
_STREAMED_INPUT = {"input": ""}  # LangChain's stand-in for an input that has yet to arrive
_WRAPPER_SPANS = 2  # the graph that `agents.runnable` puts around a Runnable, and its node
_NAMESPACE = "langgraph_checkpoint_ns"


class Spans(LaneHandler, StreamingCallbackHandler):  # type: ignore[misc]
    run_inline = True

    def __init__(
        self, capture: Capture, run_id: str, input: Any, options: RunOptions, *, wrapped: bool
    ) -> None:
        self._capture = capture
        self._run_id = run_id
        self._input = input
        self._with_inputs = SPAN_INPUTS in options.capture
        self._engine_metadata = {"run_id", "thread_id"} if options.stateless else {"run_id"}
        self._wrappers_left = _WRAPPER_SPANS if wrapped else 0
        self._wrapper_metadata: Json = {}
        self._root: UUID | None = None
        self._root_end: Json | None = None
        self._open: dict[UUID, str] = {}  # the type of each
        self._hidden: set[UUID] = set()

    def finish(self) -> None:
        """The root ends last, though it reports its end before its last chunk has been read."""
        if self._root_end:
            self._capture(SPANS, (), self._root_end)

    def on_chain_start(self, serialized: Any, inputs: Any, **span: Any) -> None:
        streamed = isinstance(inputs, dict) and inputs == _STREAMED_INPUT
        self._start(span.get("run_type") or "chain", serialized, span, None if streamed else inputs)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **span: Any
    ) -> None:
        # Each conversation of a batch has its own span. A flat list is stored as a difference.
        self._start("chat_model", serialized, span, {"messages": messages[0]})

    def on_llm_start(self, serialized: Any, prompts: list[str], **span: Any) -> None:
        self._start("llm", serialized, span, {"prompts": prompts})

    def on_tool_start(self, serialized: Any, input_str: str, **span: Any) -> None:
        self._start("tool", serialized, span, span.get("inputs") or {})

    def on_retriever_start(self, serialized: Any, query: str, **span: Any) -> None:
        self._start("retriever", serialized, span, {"query": query})

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        if self._open.get(run_id) == "llm" and run_id != self._root:
            self._log("token", run_id, chunk=details.get("chunk") or GenerationChunk(text=token))

    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **span: Any) -> None:
        if run_id not in self._hidden:
            self._log("custom", run_id, name=name, data=data, **self._labels(span))

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        late = self._with_inputs and details.get("inputs")
        known = {"input": late} if late else {}
        self._end("end", run_id, output=outputs, keyed=isinstance(outputs, dict), **known)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._end("end", run_id, output=response)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._end("end", run_id, output=output)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        self._end("end", run_id, output=documents)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._end("error", run_id, error=type(error).__name__)  # its text may hold anything

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    async def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        async for chunk in output:
            self._chunk(run_id, chunk)
            yield chunk

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        for chunk in output:
            self._chunk(run_id, chunk)
            yield chunk

    def _start(self, kind: str, serialized: Any, span: Json, input: object) -> None:
        if self._wrappers_left:
            self._wrappers_left -= 1
            self._wrapper_metadata = _added_by_langgraph(span.get("metadata") or {})
            return
        span_id, parent = span["run_id"], span.get("parent_run_id")
        labels = self._labels(span)
        if self._root is None:
            self._root, parent, input = span_id, None, self._input
            labels["tags"] = [tag for tag in labels["tags"] if tag != "seq:step:1"]
        elif TAG_NOSTREAM in labels["tags"] or parent in self._hidden:
            self._hidden.add(span_id)
            return
        self._open[span_id] = kind
        self._log(
            "start",
            span_id,
            name=span.get("name") or _name_in(serialized or {}),
            type=kind,
            parent=parent and self._id(parent),
            at=time.time(),
            **labels,
            **({"input": input} if self._with_inputs and input is not None else {}),
        )

    def _labels(self, span: Json) -> Json:
        metadata = {
            key: value
            for key, value in (span.get("metadata") or {}).items()
            if key not in self._engine_metadata and not holds_credential(key, value)
        }
        hidden = self._wrapper_metadata
        if hidden and metadata.get(_NAMESPACE) == hidden[_NAMESPACE]:
            metadata = {k: v for k, v in metadata.items() if k not in hidden or hidden[k] != v}
        return {"tags": span.get("tags") or [], "metadata": metadata}

    def _chunk(self, span_id: UUID, chunk: object) -> None:
        if span_id in self._open and span_id != self._root:
            self._log("chunk", span_id, chunk=chunk)

    def _end(self, event: str, span_id: UUID, **fields: Any) -> None:
        if self._open.pop(span_id, None) is None:
            return
        if span_id != self._root:
            self._log(event, span_id, at=time.time(), **fields)
        elif event == "end" and self._with_inputs:  # its output is the whole state
            self._root_end = {"event": event, "id": self._run_id, "at": time.time()} | fields

    def _log(self, event: str, span_id: UUID, **fields: Any) -> None:
        self._capture(SPANS, (), {"event": event, "id": self._id(span_id)} | fields)

    def _id(self, span_id: UUID) -> str:
        return self._run_id if span_id == self._root else str(span_id)


def _added_by_langgraph(metadata: Json) -> Json:
    """What a node's metadata passes down to the spans inside it."""
    added = {k: v for k, v in metadata.items() if k.startswith(("langgraph_", "ls_integration"))}
    return added | {"checkpoint_ns": metadata.get(_NAMESPACE)}


def _name_in(serialized: Json) -> str:
    return str(serialized.get("name") or serialized.get("id", ["Unnamed"])[-1])
