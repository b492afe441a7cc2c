"""Every streaming protocol over raw HTTP: how to ask for a turn, and how to read the reply."""

import json
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tests.support.server import new_id


class Frame(NamedTuple):
    event: str | None
    data: Any


def frames_in(lines):
    """Server-sent events, or JSON lines. Heartbeats are left out."""
    event = data = None
    for line in lines:
        name, _, value = line.partition(":")
        if line.startswith("{"):
            yield Frame(None, json.loads(line))
        elif name == "event":
            event = value.strip()
        elif name == "data" and value.strip():
            data = {"done": True} if value.strip() == "[DONE]" else json.loads(value)
        elif not line:
            if event or data is not None:
                yield Frame(event, data)
            event = data = None
        else:
            assert name in ("", "data", "id"), f"a broken line: {line!r}"


def frames_of(response):
    """As a client that ends a line at any of Unicode's line breaks."""
    assert response.status_code == 200, response.text
    return list(frames_in(response.content.decode().splitlines()))


@dataclass
class Turn:
    """One request. Sending it twice sends the same bytes."""

    path: str
    body: dict
    headers: dict = field(default_factory=dict)

    @contextmanager
    def open(self, server, headers=None):
        headers = {"Content-Type": "application/json"} | self.headers | (headers or {})
        content = json.dumps(self.body)
        with server.http.stream("POST", self.path, content=content, headers=headers) as response:
            yield response

    def send(self, server, headers=None):
        with self.open(server, headers) as response:
            response.read()
            return response


@dataclass
class Wire:
    name: str
    turn: Callable[[str, str], Turn]  # from a thread's id and a message
    text: Callable[[Frame], str]
    objects: Callable[[Frame], bool]  # the frame tells the client that the answer is not whole
    stops_at_once: bool = False  # when its reader leaves

    def answer(self, frames):
        return "".join(map(self.text, frames))

    def succeeded(self, frames):
        return not any(map(self.objects, frames))


def _is(frame, **fields):
    return isinstance(frame.data, dict) and fields.items() <= frame.data.items()


def _text_in(key, **fields):
    return lambda frame: frame.data[key] if _is(frame, **fields) else ""


def _content(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def _human(text):
    return {"messages": [{"type": "human", "content": text}]}


def _langserve(method):
    def turn(thread, text):
        config = {"configurable": {"thread_id": thread}}
        return Turn(f"/agent/{method}", {"input": _human(text), "config": config})

    return turn


def _logged_text(frame):
    ops = frame.data["ops"] if frame.event == "data" else []
    return "".join(_content(op["value"]) for op in ops if op["path"].endswith("_output_str/-"))


def _update_text(frame):
    update = frame.data.get("model") if frame.event == "data" else None
    return "".join(_content(message["content"]) for message in update["messages"]) if update else ""


def _event_text(frame):
    streams = _is(frame, event="on_chat_model_stream")
    return _content(frame.data["data"]["chunk"]["content"]) if streams else ""


def _langgraph(thread, text):
    modes = {"stream_mode": ["messages-tuple", "updates"], "if_not_exists": "create"}
    body = {"assistant_id": "agent", "input": _human(text)} | modes
    return Turn(f"/threads/{thread}/runs/stream", body)


def _langgraph_text(frame):
    is_chunk = frame.event == "messages" and frame.data[0]["type"] == "AIMessageChunk"
    return _content(frame.data[0]["content"]) if is_chunk else ""


def _ag_ui(thread, text):
    messages = [{"id": new_id(), "role": "user", "content": text}]
    ids = {"threadId": thread, "runId": new_id()}
    return Turn("/ag-ui", ids | {"protocolVersion": "1.0", "messages": messages})


def _ag_ui_objects(frame):
    outcome = frame.data.get("outcome", {}).get("type")
    return _is(frame, type="RUN_ERROR") or outcome in ("cancelled", "interrupt")


def _ai_sdk(thread, text):
    message = {"id": new_id(), "role": "user", "parts": [{"type": "text", "text": text}]}
    return Turn("/ai-sdk", {"id": thread, "trigger": "submit-message", "messages": [message]})


def _openai(thread, text):
    body = {"model": "agent", "stream": True, "messages": [{"role": "user", "content": text}]}
    return Turn("/v1/chat/completions", body, {"X-Thread-Id": thread})


def _openai_text(frame):
    return "".join(choice["delta"].get("content", "") for choice in frame.data.get("choices", ()))


def _is_error_event(frame):
    return frame.event == "error"


WIRES = [
    Wire(
        "stream_agent",
        lambda thread, text: Turn(
            "/stream_agent", {"input": text, "thread_id": thread, "agent_type": "fast"}
        ),
        _text_in("content", type="chatbot"),
        lambda frame: _is(frame, type="error"),
    ),
    Wire(
        "v3",
        lambda thread, text: Turn(
            "/v3/agent/stream", {"user_input": text, "conversation_id": thread}
        ),
        _text_in("content_text", type="langchain_message_chunk"),
        lambda frame: _is(frame, type="error"),
    ),
    Wire("stream_log", _langserve("stream_log"), _logged_text, _is_error_event, True),
    Wire("stream", _langserve("stream"), _update_text, _is_error_event, True),
    Wire("stream_events", _langserve("stream_events"), _event_text, _is_error_event, True),
    Wire(
        "langgraph",
        _langgraph,
        _langgraph_text,
        lambda frame: _is_error_event(frame) or "__interrupt__" in (frame.data or ()),
    ),
    Wire("ag_ui", _ag_ui, _text_in("delta", type="TEXT_MESSAGE_CONTENT"), _ag_ui_objects, True),
    Wire(
        "ai_sdk",
        _ai_sdk,
        _text_in("delta", type="text-delta"),
        lambda frame: frame.data.get("type") in ("error", "tool-approval-request"),
    ),
    Wire("openai", _openai, _openai_text, lambda frame: "error" in frame.data, True),
]
