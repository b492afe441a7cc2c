"""A large body is read in a thread, and must be answered just as a small one is."""

import json
import random
from base64 import b64encode, encodebytes

import pytest

from tailrace.testing import Reply, script
from tests.support.server import new_id
from tests.support.wires import WIRES, Turn, frames_of

PADDING = " " * 300_000
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(env={"TAILRACE_TOKEN": "an-admin-token-for-tests"})


def post(server, path, text):
    return server.http.post(path, content=text, headers={"Content-Type": "application/json"})


@each_wire
def test_a_turn_is_answered(server, thread, wire):
    turn = wire.turn(thread, script(Reply("Read.")))

    response = post(server, turn.path, json.dumps(turn.body) + PADDING)

    assert wire.answer(frames_of(response)) == "Read."


@each_wire
def test_a_mistake_gets_the_same_refusal(server, thread, wire):
    turn = wire.turn(thread, "Hi")
    wrong_types = json.dumps({name: [[1]] for name in turn.body})
    too_deep = json.dumps(turn.body)[:-1] + ', "x": ' + "[" * 150 + "]" * 150 + "}"

    for text in wrong_types, too_deep, "{}", "[]", "null", '{"a": }':
        small, large = post(server, turn.path, text), post(server, turn.path, text + PADDING)

        assert 400 <= small.status_code < 500
        assert (large.status_code, large.json()) == (small.status_code, small.json())


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_long_history_reaches_the_model_whole(server, sim, thread, on_a_thread):
    texts = [f"Message {number}" for number in range(1000)]
    headers = {"X-Thread-Id": thread} if on_a_thread else {}
    for _ in range(2):
        texts.append(script(Reply("Read."), text=(marker := new_id())))
        roles = ["user", "assistant"] * len(texts)
        messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
        body = {"model": "agent", "messages": messages}

        Turn("/v1/chat/completions", body, headers).send(server).raise_for_status()

        assert [turn.text for turn in sim.seen(marker)[-1].turns] == texts
        texts.append("Read.")


@pytest.mark.parametrize("size", [800_000, 800_001, 800_002])
@pytest.mark.parametrize("encode", [b64encode, encodebytes], ids=["one line", "wrapped"])
@pytest.mark.parametrize("conversation", [None, "kept"], ids=["inline", "stored"])
def test_a_large_file_reaches_the_model_whole(server, sim, size, encode, conversation):
    data = b"%PDF-1.7\n" + random.Random(size).randbytes(size)
    body = {
        "user_input": script(Reply("Read."), text=(marker := new_id())),
        "conversation_id": conversation and new_id(),
        "attachment_urls": [f"data:application/pdf;base64,{encode(data).decode()}"],
    }

    server.http.post("/v3/agent/stream", json=body).raise_for_status()

    assert b'"%s"' % b64encode(data) in sim.seen(marker)[-1].raw


@pytest.mark.parametrize("size", [3 * 2**20, 7_000_000])
def test_a_large_upload_comes_back_whole(serve, database_url, size):
    env = {"TAILRACE_TOKEN": "an-admin-token-for-tests", "TAILRACE_DATABASE_URL": database_url}
    http, data = serve(env=env).http, random.Random(size).randbytes(size)

    upload = http.post("/v3/agent/files", files={"file": ("data.bin", data)}).raise_for_status()

    assert http.get(f"/v3/agent/files/{upload.json()['file_id']}/content").content == data


@pytest.mark.parametrize("text", ["QQ==QUJD", "QUJDR", "QU!D", "QUJD" + "=" * 10**6], ids=len)
def test_damaged_base64_is_refused(server, text):
    body = {"user_input": "Read it.", "attachment_urls": [f"data:text/plain;base64,{text}"]}

    response = server.http.post("/v3/agent/stream", json=body)

    assert response.status_code == 422
    assert "not valid base64" in response.text
