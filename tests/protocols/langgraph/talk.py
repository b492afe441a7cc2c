"""Small helpers for the LangGraph SDK's tests."""

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id


def said(text, **fields):
    return {"messages": [{"type": "human", "content": text, **fields}]}


def asking(*replies, text="Hello"):
    return said(script(*replies, text=f"{text} {new_id()}"))


def refund(*orders):
    calls = [Call("refund", order_id=order) for order in orders]
    return asking(Reply(calls=calls), Reply("Dealt with."))


def held(gate):
    """An answer that waits after "w0 w1 "."""
    return asking(Reply(tokens=4, gate=gate, pause_at=2))


def text_in(parts):
    chunks = (part.data[0] for part in parts if part.event == "messages")
    return "".join(chunk["content"] for chunk in chunks if chunk["type"] == "AIMessageChunk")


def until_text(stream, text):
    parts = []
    while text not in text_in(parts):
        parts.append(next(stream))
    return parts


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


def kinds(values):
    return [message["type"] for message in values["messages"]]


def words(values):
    """Each message's text, less any script."""
    texts = (
        content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
        for content in (message["content"] for message in values["messages"])
    )
    return [text.split()[0] if text else "" for text in texts]


def transcript(server, thread):
    return [text.split()[0] for _, text in server.history(thread)]
