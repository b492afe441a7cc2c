"""Details of the ChatAgents, v3 and LangServe APIs that their clients are written against."""

import json

import pytest

from tailrace import Settings
from tailrace.testing import Call, Fault, Reply, script
from tests.support.server import events_of
from tests.support.v3 import V3, events_in
from tests.support.wires import frames_of

USAGE = {
    "input_tokens": 350,
    "output_tokens": 240,
    "total_tokens": 590,
    "input_token_details": {"audio": 10, "cache_read": 100, "a_providers_own": 1},
    "output_token_details": {"reasoning": 200},
}
COMMON = {"additional_kwargs": {"a": 1}, "response_metadata": {"b": 2}, "name": None, "id": None}
BROKEN_CALL = dict.fromkeys(["id", "name", "args", "error"]) | {"type": "invalid_tool_call"}
FILTERS = [f"{how}clude_{what}" for how in ("in", "ex") for what in ("names", "types", "tags")]


@pytest.fixture(scope="module")
def v3(server):
    return V3(server, owner="default")


def test_operation_index_counts_the_calls_of_each_request_from_zero(server, thread):
    extract = Call("TavilyExtract", urls=["https://example.com/a"])
    replies = Reply(calls=[Call("TavilySearch", query="a")]), Reply(calls=[extract]), Reply("So.")

    for text in "First", "Second":
        events = server.ask(script(*replies, text=text), thread)[:4]
        assert [event["operation_index"] for event in events] == [0, 0, 1, 1]
        assert events[2]["content"] == {"urls": '["https://example.com/a"]'}


def test_nothing_follows_a_stream_agent_error(server):
    response = server.post(script(Reply(tokens=9, fault=Fault(kind="cut", after=3))))
    *answer, error = events_of(response)

    assert {event["type"] for event in answer} == {"chatbot"}
    assert (error["type"], [*error]) == ("error", ["type", "content"])
    assert error["content"].startswith(("Anthropic", "The "))


def test_stream_agent_needs_a_thread_id(server):
    response = server.post("Hi", thread_id=None)

    assert (response.status_code, "`thread_id`" in response.json()["detail"]) == (422, True)


def test_a_v3_event_is_one_data_line_and_never_names_the_conversation(v3, thread):
    response = v3.post(script(Reply("One\n\ntwo")), thread, debug=True)
    *frames, rest = response.text.split("\n\n")

    assert rest == ""
    assert all(frame.startswith(("data: ", ":")) and "\n" not in frame for frame in frames)
    assert thread not in response.text + str(response.headers)
    first, *_, last = events_in(frames)
    serialized = json.loads(first["data"])
    assert (serialized["lc"], serialized["type"]) == (1, "constructor")
    assert serialized["id"] == ["langchain", "schema", "messages", "AIMessageChunk"]
    assert first["metadata"]["debug"] is True
    assert type(last["metadata"]["duration_ms"]) is int
    assert last["metadata"]["usage"].keys() >= {"input_tokens", "output_tokens", "total_tokens"}


def test_a_v3_error_has_its_three_texts(v3):
    *_, error, _ = v3.ask(script(Reply(fault=Fault(status=400))))

    assert all(error["data"][key] for key in ("error", "error_code", "details"))


def test_a_model_may_be_silent_for_five_minutes():
    assert Settings.model_fields["provider_silence_seconds"].default == 5 * 60


def test_every_named_field_of_v3_metadata_is_logged(v3, server):
    names = "user_id user_email_address session_id device_id browser_language browser_timezone"
    sent = {name: name.upper() for name in [*names.split(), "page_url", "referer_url"]}

    assert server.run(v3.post("Hi", **sent).headers["X-Run-Id"])["metadata"] == sent


def test_stream_log_takes_every_optional_field_and_closes_with_end(server):
    call = {"name": "f", "args": {}, "id": "a", "type": "tool_call"}
    broken = BROKEN_CALL | {"index": 0, "extras": {}}
    messages = [
        {"type": "human", "content": ["Look", {"type": "text", "text": "here."}]},
        {"type": "ai", "content": "", "tool_calls": [call], "usage_metadata": USAGE},
        {"type": "tool", "content": "No.", "tool_call_id": "a", "artifact": [1], "status": "error"},
        {"type": "ai", "content": "Hm.", "invalid_tool_calls": [broken]},
        {"type": "AIMessageChunk", "content": "So.", "chunk_position": "last"},
        {"type": "human", "content": script(Reply("Seen."))},
    ]
    body = {"input": {"messages": [COMMON | each for each in messages]}, "config": {}, "kwargs": {}}

    response = server.http.post(
        "/agent/stream_log?config_hash=",
        json=body | dict.fromkeys(FILTERS),
        headers={"Accept": "text/event-stream"},
    )

    *data, end = frames_of(response)
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert ({frame.event for frame in data}, end) == ({"data"}, ("end", None))
    assert "Seen." in json.dumps(data[-1].data)
