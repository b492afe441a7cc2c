"""What is past a limit is refused at once, by a server that is short of memory."""

import asyncio
import json
import socket
from contextlib import ExitStack

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import Settings
from tailrace.errors import InvalidRequest
from tailrace.http.body_limits import Budget, LimitedBody, ValueCounter
from tailrace.testing import Reply, script
from tests.support.frontends import PIXEL, asking, pausing
from tests.support.server import new_id, text_of, wait_until
from tests.support.wires import WIRES, frames_of

JSON = {"Content-Type": "application/json"}
TOKEN = {"TAILRACE_TOKEN": "an-admin-token-for-tests"}
HI = {"messages": [{"type": "human", "content": "Hi"}]}
RUN = {"assistant_id": "agent", "input": HI}
SMALL_BODY = 1_000_000
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
json_values = st.recursive(
    st.none() | st.integers(0, 99) | st.text('\\",[{a'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('\\",[{a'), inner),
    max_leaves=15,
)


@pytest.fixture(scope="module")
def server(serve_for_module):
    server = serve_for_module(env=TOKEN)
    server.ask("Hi")
    if hasattr(process := psutil.Process(server.process.pid), "rlimit"):
        process.rlimit(psutil.RLIMIT_DATA, [process.memory_info().data + 700 * 2**20] * 2)
    return server


@pytest.fixture(scope="module")
def small(serve_for_module):
    limits = {
        "TAILRACE_MAX_BODY_BYTES": SMALL_BODY,
        "TAILRACE_MAX_LIVE_RUNS": 3,
        "TAILRACE_MAX_QUEUED_RUNS": 1,
    }
    return serve_for_module(env=TOKEN | limits)


def refusal(response):
    """The status, code and text, from where the route's clients look for them."""
    body = response.json()
    if response.url.path.startswith("/v1/"):
        return response.status_code, body["error"]["code"], body["error"]["message"]
    return response.status_code, body["code"], str(body["detail"])


def with_field(wire, value):
    turn = wire.turn(new_id(), "Hi")
    return turn.path, b'{"extra": %s, %s' % (value, json.dumps(turn.body)[1:].encode())


def values_in(value):
    if not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return max(len(items), 1) + sum(map(values_in, items))


@given(json_values, st.integers(1, 9))
def test_values_are_counted_wherever_the_body_is_cut(value, size):
    body, counter = json.dumps(value).encode(), ValueCounter()
    for start in range(0, len(body), size):
        counter.feed(body[start : start + size])

    assert counter.count == values_in(value)


@each_wire
def test_json_that_would_cost_too_much_to_read_is_refused(server, wire):
    for value, status, said in [
        (b"[%s0]" % (b"[]," * 10_000_000), 413, "200,000 JSON values"),
        (b"[%s0]" % ((b"9" * 4000 + b",") * 2000), 413, "200,000 JSON values"),
        (b"9" * 5000, 400, "number that is too long"),
        (b"[" * 101 + b"]" * 101, 422, "100 levels"),
        (b"[" * 50_000 + b"]" * 50_000, 400, "100 levels"),
        (b'"caf\xe9"', 400, "UTF-8"),
        (b'{"messages": [%s0]}' % (b"0," * 10_000), 413, "10,000 messages"),
        (b'{"arguments": "[%s0]"}' % (b"0," * 200_000), 413, "tool calls"),
    ]:
        path, body = with_field(wire, value)
        found = refusal(server.http.post(path, content=body, headers=JSON))
        assert (found[0], said in found[2]) == (status, True), found


@each_wire
def test_a_large_body_is_refused_with_or_without_its_length(small, wire):
    path, body = with_field(wire, b'"%s"' % (b"a" * SMALL_BODY))

    for content in body, iter([body]):
        status, code, text = refusal(small.http.post(path, content=content, headers=JSON))
        assert (status, code, "TAILRACE_MAX_BODY_BYTES" in text) == (413, "too_large", True)


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Long: ".ljust(128 * 2**10 + 1, b"a"))
        assert b"headers are over" in connection.makefile("rb").read()


def test_commas_in_a_text_are_not_values(server):
    assert text_of(server.ask(script(Reply("Read."), text='"1",[{\\' * 150_000))) == "Read."


@pytest.mark.parametrize(
    "url", ["data:," + "%41" * 5_000_000, "data:;base64," + "ab " * 10_000_000], ids=["%", "64"]
)
def test_a_file_in_millions_of_pieces_is_decoded_in_little_memory(server, url):
    body = {"user_input": "Read it.", "attachment_urls": [url]}
    body["model_name"] = "groq:default"

    assert refusal(server.http.post("/v3/agent/stream", json=body))[1] == "unsupported_attachment"


def test_a_message_too_long_for_the_model_does_not_end_the_conversation(server, thread):
    body = {"messages": [{"role": "user", "content": "ab " * 2_000_000}]}
    response = server.http.post("/v1/chat/completions", json=body, headers={"X-Thread-Id": thread})

    assert refusal(response)[:2] == (400, "context_overflow")
    assert text_of(server.ask(asking("Next."), thread)) == "Next."


MANY = {str(number): number for number in range(1001)}
USER = {"role": "user", "content": "Hi"}
TOOLS = [{"name": f"tool_{number}"} for number in range(129)]
MESSAGES = {"messages": ["Hi"] * 101}


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("/threads", {"metadata": MANY}, 413, "1,000 entries"),
        ("/threads/search", {"metadata": {"a": [*MANY]}}, 413, "1,000 entries"),
        ("/runs/wait", RUN | {"metadata": {"a": "x" * 65_536}}, 413, "65,536 bytes"),
        ("/runs/wait", RUN | {"config": {"configurable": MANY}}, 422, "at most 1000"),
        ("/runs/wait", RUN | {"interrupt_before": [*MANY]}, 422, "at most 1000"),
        ("/v3/agent/stream", {"user_input": "Hi", "custom_tags": MANY}, 413, "1,000 entries"),
        ("/agent/invoke", {"input": HI, "config": {"metadata": MANY}}, 413, "1,000 entries"),
        ("/agent/invoke", {"input": HI, "config": {"tags": [*MANY]}}, 422, "at most 100"),
        ("/agent/stream_log", {"input": HI, "include_tags": [*MANY]}, 422, "at most 1000"),
        ("/ag-ui", {"threadId": "t", "messages": [USER], "tools": TOOLS}, 400, "at most 128"),
        ("/agent/batch", {"inputs": [HI] * 101}, 422, "at most 100"),
        ("/agent/batch", {"inputs": [MESSAGES] * 100}, 413, "10,000 messages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_past_its_limit_is_refused(server, path, body, status, said):
    found = refusal(server.http.post(path, json=body))

    assert (found[0], said in found[2]) == (status, True), found


def test_a_threads_metadata_cannot_grow_past_the_limit(server, thread):
    server.http.post("/threads", json={"thread_id": thread, "metadata": {"a": "x" * 40_000}})
    response = server.http.patch(f"/threads/{thread}", json={"metadata": {"b": "x" * 40_000}})

    assert response.status_code == 413
    assert [*server.http.get(f"/threads/{thread}").json()["metadata"]] == ["a"]


def test_the_files_of_all_a_requests_messages_are_counted(server):
    message = {"role": "user", "content": [{"type": "image_url", "image_url": PIXEL}] * 20}
    body = RUN | {"input": {"messages": [message] * 6}}

    status, _, text = refusal(server.http.post("/runs/wait", json=body))

    assert (status, "100 files" in text) == (413, True)


def test_a_refused_run_leaves_no_file(small, thread):
    def ask(text):
        body = {"user_input": "Hi", "conversation_id": thread, "attachment_urls": [f"data:,{text}"]}
        return small.http.post("/v3/agent/stream", json=body, headers={"Idempotency-Key": thread})

    assert (ask("KEPT-FILE").status_code, ask("REFUSED-FILE").status_code) == (200, 409)
    assert small.files_containing("KEPT-FILE")
    assert small.files_containing("REFUSED-FILE") == []


def test_a_full_queue_and_a_full_server_say_when_to_come_back(small, sim, thread):
    def start(thread, message):
        body = RUN | {"input": {"messages": [message]}, "if_not_exists": "create"}
        return small.http.post(f"/threads/{thread}/runs", json=body).json()["run_id"]

    def refusals(thread):
        responses = [wire.turn(thread, new_id()).send(small) for wire in WIRES]
        assert all(int(response.headers["Retry-After"]) > 0 for response in responses)
        return {refusal(response)[:2] for response in responses}

    started = [start(thread, asking(pausing(thread))), start(thread, "Queued")]
    assert refusals(thread) == {(429, "rate_limited")}
    started.append(start(new_id(), asking(pausing(thread))))
    assert refusals(new_id()) == {(503, "unavailable")}
    sim.release(thread)
    assert {small.ended(run_id)["status"] for run_id in started} == {"completed"}


def test_a_flood_of_large_bodies_is_shed_and_small_requests_go_on(small):
    head = (
        "POST /threads/count HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Authorization: {small.http.headers['Authorization']}\r\n"
        f"Content-Length: {SMALL_BODY}\r\n\r\n"
    )

    def large():
        return small.http.post("/threads/count", content=b"{}".ljust(SMALL_BODY), headers=JSON)

    def one_more_is_shed():
        upload = uploads.enter_context(socket.create_connection(("127.0.0.1", small.port)))
        upload.sendall(head.encode() + b" " * (SMALL_BODY - 1))
        return (response := large()).status_code == 503 and response

    with ExitStack() as uploads:
        shed = wait_until(one_more_is_shed)
        assert shed.headers["Retry-After"] == "2"
        assert frames_of(WIRES[0].turn(new_id(), "Hi").send(small))
    wait_until(lambda: large().status_code == 200)


async def test_a_large_body_that_stalls_is_given_up():
    chunks = asyncio.Queue()
    chunks.put_nowait({"body": b" " * SMALL_BODY, "more_body": True})
    body = LimitedBody(chunks.get, Budget(Settings(), stall_seconds=0.01), is_json=True)

    await body.receive()
    with pytest.raises(InvalidRequest, match="stopped coming"):
        await body.receive()
