"""For each protocol: how to ask for a turn, and where a frame has the answer's text."""

from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import uuid4

Json = dict[str, Any]


class Wire(NamedTuple):
    path: str
    body: Callable[[str, str], Json]  # from a thread's id and a message
    text: Callable[[Any], str]


def new_id() -> str:
    return str(uuid4())


def _field(name: str, *, of: str) -> Callable[[Json], str]:
    return lambda frame: frame[name] if frame["type"] == of else ""


def _content(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def _input(text: str) -> Json:
    return {"input": {"messages": [{"type": "human", "content": text}]}}


def _langserve(thread: str, text: str) -> Json:
    return _input(text) | {"config": {"configurable": {"thread_id": thread}}}


def _logged_text(frame: Json) -> str:
    tokens = (op for op in frame["ops"] if op["path"].endswith("/streamed_output_str/-"))
    return "".join(_content(op["value"]) for op in tokens)


def _event_text(frame: Json) -> str:
    streams = frame["event"] == "on_chat_model_stream"
    return _content(frame["data"]["chunk"]["content"]) if streams else ""


def _langgraph(_: str, text: str) -> Json:
    modes = {"stream_mode": ["messages-tuple"], "if_not_exists": "create"}
    return _input(text) | modes | {"assistant_id": "agent"}


def _langgraph_text(frame: Any) -> str:
    is_chunk = isinstance(frame, list) and frame[0]["type"] == "AIMessageChunk"
    return _content(frame[0]["content"]) if is_chunk else ""


def _ag_ui(thread: str, text: str) -> Json:
    messages = [{"id": new_id(), "role": "user", "content": text}]
    return {"threadId": thread, "runId": new_id(), "messages": messages}


def _ai_sdk(thread: str, text: str) -> Json:
    message = {"id": new_id(), "role": "user", "parts": [{"type": "text", "text": text}]}
    return {"id": thread, "trigger": "submit-message", "messages": [message]}


def _openai(_: str, text: str) -> Json:
    return {"model": "agent", "stream": True, "messages": [{"role": "user", "content": text}]}


def _openai_text(frame: Json) -> str:
    return "".join(choice["delta"].get("content", "") for choice in frame["choices"])


WIRES = {
    "stream_agent": Wire(
        "/stream_agent",
        lambda thread, text: {"input": text, "thread_id": thread, "agent_type": "fast"},
        _field("content", of="chatbot"),
    ),
    "v3": Wire(
        "/v3/agent/stream",
        lambda thread, text: {"user_input": text, "conversation_id": thread},
        _field("content_text", of="langchain_message_chunk"),
    ),
    "stream_log": Wire("/agent/stream_log", _langserve, _logged_text),
    "stream_events": Wire("/agent/stream_events", _langserve, _event_text),
    "langgraph": Wire("/threads/{thread}/runs/stream", _langgraph, _langgraph_text),
    "ag-ui": Wire("/ag-ui", _ag_ui, _field("delta", of="TEXT_MESSAGE_CONTENT")),
    "ai-sdk": Wire("/ai-sdk", _ai_sdk, _field("delta", of="text-delta")),
    "openai": Wire("/v1/chat/completions", _openai, _openai_text),
}
