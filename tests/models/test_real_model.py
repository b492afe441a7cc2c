"""Opt in by naming a running Chat Completions server: see docs/contributing.md."""

import json
import os
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest

from tests.support.server import events_of, text_of

URL, MODEL = os.environ.get("REAL_MODEL_URL"), os.environ.get("REAL_MODEL")


def tap(target, sent):
    """The port of a relay that keeps all that is sent through it."""
    listener = socket.create_server(("127.0.0.1", 0))

    def pump(source, sink, kept):
        while data := source.recv(65536):
            kept.append(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    def relay():
        while True:
            near, far = listener.accept()[0], socket.create_connection(target)
            for ends in (near, far, sent), (far, near, []):
                threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=relay, daemon=True).start()
    return listener.getsockname()[1]


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
def test_a_real_model_streams_and_is_sent_its_first_turn(serve, thread):
    real, sent = urlsplit(URL), []
    url = f"http://127.0.0.1:{tap((real.hostname, real.port), sent)}{real.path}"
    server = serve(env={"COMPATIBLE_BASE_URL": url, "TAILRACE_MODEL": f"compatible:{MODEL}"})
    with server.asking("What is the capital of France?", thread) as response:
        timed = [(time.monotonic(), event) for event in events_of(response)]
    sent.clear()
    second = server.ask("And of Italy?", thread)

    answer = text_of(event for _, event in timed)
    print(f"\n{answer!r} in {len(timed)} events, then {text_of(second)!r}")
    assert (
        {event["type"] for _, event in timed} == {event["type"] for event in second} == {"chatbot"}
    )
    assert len(timed) > 3
    assert timed[-1][0] - timed[0][0] > 0.01
    prompt = json.loads(b"".join(sent).partition(b"\r\n\r\n")[2])["messages"]
    assert [m["content"] for m in prompt[1:]] == [
        "What is the capital of France?",
        answer,
        "And of Italy?",
    ]
