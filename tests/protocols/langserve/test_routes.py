import json
import sqlite3
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import ANY

import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.protocols.langserve.wire import asked, data_in, events_in, log_in, strict
from tests.support.server import new_id, wait_until
from tests.support.tokens import bearer, issue
from tests.support.versions import needs

STREAMS = ["stream", "stream_log", "stream_events"]
SEARCH = Reply(calls=[Call("TavilySearch", query="tides")])
TWELVE_TYPES = [
    {"type": "system", "content": "Be brief."},
    {"type": "human", "content": [{"type": "text", "text": "Look."}]},
    {"type": "ai", "content": "", "tool_calls": [{"name": "f", "args": {}, "id": "a"}]},
    {"type": "tool", "content": "One.", "tool_call_id": "a"},
    {
        "type": "AIMessageChunk",
        "content": "",
        "tool_call_chunks": [{"name": "f", "args": "{}", "id": "b", "index": 0}],
    },
    {"type": "ToolMessageChunk", "content": "Two.", "tool_call_id": "b"},
    {"type": "function", "content": "Three.", "name": "f"},
    {"type": "FunctionMessageChunk", "content": "Four.", "name": "f"},
    {"type": "chat", "content": "Five.", "role": "critic"},
    {"type": "ChatMessageChunk", "content": "Six.", "role": "user"},
    {"type": "SystemMessageChunk", "content": "Be kind."},
    {"type": "HumanMessageChunk", "content": script(Reply("Seen."))},
]


@pytest.fixture
def post(runnables):
    return lambda path, body, **options: runnables.http.post(path, json=body, **options)


def texts(response):
    return [m["content"] for m in response.raise_for_status().json()["output"]["messages"]]


def test_all_twelve_message_types_reach_a_graph(post):
    classes = texts(post("/classes/invoke", {"input": {"messages": TWELVE_TYPES}}))[-1]
    assert classes.replace("Message", "") == (
        "System Human AI Tool AI Tool Function Function Chat Chat System Human"
    )


@pytest.mark.parametrize("model", ["anthropic", "openai", "groq"])
def test_the_built_in_agent_answers_all_twelve(post, model):
    body = {"input": {"messages": TWELVE_TYPES}, "config": {"configurable": {"model": model}}}
    log = log_in(post("/agent/stream_log", body))
    assert log["final_output"]["model"]["messages"][0]["content"] == "Seen."


@pytest.mark.parametrize(
    ("path", "body", "where"),
    [
        ("/agent/stream_log", {}, "input"),
        ("/agent/stream_log", {"input": {}}, "messages"),
        ("/agent/stream_log", {"input": {"messages": []}}, "messages"),
        ("/agent/stream_log", {"input": "Hi"}, "messages"),
        ("/agent/stream_log", {"input": {"messages": [{"type": "x", "content": ""}]}}, "type"),
        ("/agent/stream_log", {"input": {"messages": [{"type": "human"}]}}, "content"),
        ("/agent/stream_log", asked("Hi") | {"include_names": "model"}, "include_names"),
        ("/agent/stream", asked("Hi", thread=["x"]), "thread_id"),
        ("/agent/stream", asked("Hi") | {"config": {"configurable": {"mode": "x"}}}, "mode"),
        ("/agent/invoke", [], "body"),
        ("/tally/invoke", {"input": {"numbers": ["one"]}}, "numbers"),
        ("/tally/invoke", {"input": 3}, "input"),
        ("/ordering/invoke", {"input": {"count": 1}}, "item"),
        ("/rag/stream_events", {"input": 3}, "string"),
        ("/completion/invoke", {"input": {}}, "word"),
        ("/chat/invoke", {"input": {"history": [{"type": "tool", "content": ""}]}}, "input"),
        ("/rag/batch", {"inputs": ["fine", 3]}, "inputs"),
        ("/rag/batch", {"inputs": ["a", "b"], "config": [{}]}, "configs"),
        ("/echo/batch", {"inputs": [1] * 101}, "100"),
    ],
)
def test_bad_input_is_a_422_that_says_where(post, path, body, where):
    response = post(path, body)
    assert response.status_code == 422
    assert all(mistake.keys() == {"type", "loc", "msg"} for mistake in response.json()["detail"])
    assert where in response.text


@pytest.mark.parametrize("content", ["{", '{"input": ' + "[" * 900 + "]" * 900 + "}"])
def test_a_malformed_or_deep_body_is_refused(runnables, content):
    headers = {"Content-Type": "application/json"}
    response = runnables.http.post("/echo/invoke", content=content, headers=headers)
    assert response.status_code == 422


def test_an_unknown_agent_is_a_404(post):
    response = post("/nobody/invoke", {"input": 1})
    assert (response.status_code, response.json()["code"]) == (404, "not_found")


def test_a_serialized_class_stays_a_dict(post):
    sent = {"lc": 1, "type": "constructor", "id": ["pathlib", "Path"], "kwargs": {}}
    assert post("/echo/invoke", {"input": sent}).json()["output"] == ["dict", sent]
    assert post("/classes/invoke", {"input": {"messages": [sent]}}).status_code == 422


def test_only_the_output_schemas_keys_are_returned(post):
    assert post("/ordering/invoke", {"input": {"item": "tea"}}).json()["output"] == {"count": 2}


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    ("name", "sent", "output"),
    [
        ("custom", {"name": "notes"}, "notes"),
        ("functional", 1, 2),
        ("echo", 0, ["int", 0]),
        ("echo", {"messages": ["Hi"]}, ["dict", {"messages": ["Hi"]}]),
        ("extract", script(Reply("[1, 2, 3]")), [1, 2, 3]),
        ("configured", {}, {"value": ANY}),
        ("optional", {"q": "Hi"}, {"messages": [ANY]}),
    ],
)
def test_inputs_and_outputs_of_other_shapes(post, thread, threaded, name, sent, output):
    body = {"input": sent, "config": {"configurable": {"thread_id": thread if threaded else None}}}
    assert post(f"/{name}/invoke", body).raise_for_status().json()["output"] == output
    assert log_in(post(f"/{name}/stream_log", body))["streamed_output"]


def test_a_graph_with_types_streams_its_updates(post):
    chunks = data_in(post("/typed/stream", {"input": {"numbers": [1]}}))
    assert chunks[0] == {"double": {"numbers": [2]}}


@pytest.mark.parametrize("depth", [60, 150, 240, 300, 400, 480])
def test_deep_input_is_answered_or_refused(post, thread, depth):
    nested = json.loads("[" * depth + "]" * depth)
    for config in {}, {"configurable": {"thread_id": thread}}:
        assert post("/echo/invoke", {"input": nested, "config": config}).status_code in (200, 422)


def test_an_approved_run_goes_on_in_the_same_protocol(runnables, post, thread):
    body = {"input": {"value": 0}, "config": {"configurable": {"thread_id": thread}}}
    waiting = events_in(post("/asking/stream_log", body))[-1][1]["run_id"]
    approved = post(f"/api/runs/{waiting}/approve", {"approve": True}).raise_for_status()
    resumed = runnables.http.get(f"/api/runs/{approved.json()['id']}/stream")
    assert log_in(resumed)["final_output"] == {"step": {"value": True}}


def test_a_runnable_that_reports_no_span(post):
    log = log_in(post("/silent/stream_log", {"input": 4}))
    assert (log["name"], log["streamed_output"], log["final_output"]) == ("/silent", [8], 8)


def test_a_model_alone(post):
    body = {"input": script(Reply("Good day."))}
    log = log_in(post("/gpt/stream_log", body))
    assert (log["type"], log["logs"], log["final_output"]["content"]) == ("llm", {}, "Good day.")
    events = data_in(post("/gpt/stream_events", body))
    assert "".join(event["data"]["chunk"]["content"] for event in events[1:-1]) == "Good day."
    assert post("/gpt/invoke", body).json()["output"]["type"] == "ai"


def test_odd_values_and_names_give_strict_json(post):
    value = ["/w==", "2027-01-02T00:00:00Z", None, "<opaque>", {"1": "\ufffd\u2028"}]
    body = {"input": {"value": 0}}
    assert strict(post("/odd/invoke", body).text)["output"] == {"value": value}
    assert data_in(post("/odd/stream", body)) == [{"a/b~c": {"value": value}}]
    assert log_in(post("/odd/stream_log", body))["logs"]["a/b~c"]["final_output"]["value"] == value
    assert data_in(post("/odd/stream_events", body))[-1]["data"]["output"] == {"value": value}


@pytest.mark.parametrize("route", STREAMS)
def test_a_failure_ends_the_stream_cleanly_with_error(post, route):
    response = post(f"/failing/{route}", {"input": {"value": 0}})
    name, error = events_in(response)[-1]
    assert (name, error["status_code"], error["code"]) == ("error", 500, "internal_error")
    assert error["run_id"] == response.headers["X-Run-Id"]
    assert "hunter2" not in response.text


def test_a_provider_that_fails_in_mid_answer(post):
    reply = Reply(tokens=9, fault=Fault(kind="cut", after=3))
    response = post("/agent/stream_log", asked(script(reply)))
    assert events_in(response)[-1][0] == "error"
    assert "w2" in response.text


def test_a_wait_for_approval_is_not_a_success(runnables, post, thread):
    body = {"input": {"value": 0}, "config": {"configurable": {"thread_id": thread}}}
    name, error = events_in(post("/asking/stream", body))[-1]
    assert (name, error["code"]) == ("error", "approval_required")
    response = post("/asking/invoke", body)
    assert response.status_code == 409
    assert [each["value"] for each in response.json()["interrupts"]] == ["Sure?"]
    assert runnables.run(response.json()["run_id"])["status"] == "waiting"


def test_a_thread_id_continues_the_thread(runnables, post, thread):
    first, second = script(Reply("One.")), script(Reply("Two."))
    log_in(post("/agent/stream_log", asked(first, thread)))
    assert texts(post("/agent/invoke", asked(second, thread))) == [first, "One.", second, "Two."]
    assert len(runnables.history(thread)) == 4


def test_a_later_input_resets_no_key_that_it_leaves_out(post, thread):
    body = {"input": {"item": "tea"}, "config": {"configurable": {"thread_id": thread}}}
    counts = [post("/ordering/invoke", body).json()["output"]["count"] for _ in range(2)]
    assert counts == [2, 3]


def test_without_a_thread_id_no_conversation_is_left(runnables, post):
    response = post("/agent/stream_log", asked(script(SEARCH, Reply("Done."))))
    run = runnables.run(log_in(response)["id"])
    assert run["status"] == "completed"
    assert runnables.http.get(f"/api/sessions/{run['thread_id']}").status_code == 404


@pytest.mark.parametrize("route", STREAMS)
def test_a_replay_is_the_same_stream(runnables, post, thread, route):
    live = post(f"/agent/{route}", asked(script(SEARCH, Reply(tokens=500)), thread))
    replay = runnables.http.get(f"/api/runs/{live.headers['X-Run-Id']}/stream?after=2")
    assert events_in(replay) == events_in(live)[2:]


def test_tokens_come_as_the_model_writes_them_and_a_disconnect_stops_it(runnables, sim, thread):
    body = asked(script(Reply(tokens=9, gate=thread, pause_at=3)))
    with runnables.http.stream("POST", "/on_the_lane/stream_log", json=body) as response:
        next(line for line in response.iter_lines() if '"value":"w2' in line.replace(" ", ""))
    assert runnables.ended(response.headers["X-Run-Id"])["status"] == "stopped"
    sim.wait_for(lambda: sim.seen(thread)[0].disconnected)


@pytest.mark.parametrize("route", ["invoke", "batch"])
def test_a_disconnect_stops_a_call_that_does_not_stream(runnables, sim, thread, route):
    body = asked(script(Reply(tokens=9, gate=thread, pause_at=3)))
    content = json.dumps(body | {"inputs": [body["input"]] * 2}).encode()
    with closing(HTTPConnection("127.0.0.1", runnables.port)) as connection:
        connection.request("POST", f"/agent/{route}", content, {"Content-Type": "application/json"})
        sim.wait_for(lambda: sim.seen(thread))
    sim.wait_for(lambda: all(request.disconnected for request in sim.seen(thread)))


def test_one_failure_stops_a_batch(runnables, post, thread):
    slow = script(Reply("Never.", gate=thread))
    inputs = [asked(text)["input"] for text in (slow, script(Reply(fault=Fault(status=400))))]
    response = post("/agent/batch", {"inputs": inputs})
    assert response.status_code == 500
    wait_until(lambda: all(run["finished_at"] for run in runnables.runs()))


def test_an_idempotency_key_replays_a_batch(post):
    body, headers = {"inputs": [1, 1, 2]}, {"Idempotency-Key": new_id()}
    first, second = (post("/silent/batch", body, headers=headers).json() for _ in range(2))
    assert first == second
    assert (first["output"], len({*first["metadata"]["run_ids"]})) == ([2, 2, 4], 3)


def test_reasoning_is_apart_from_the_text(post):
    log = log_in(post("/agent/stream_log", asked(script(Reply("Yes.", reasoning="Let me see.")))))
    (entry,) = (entry for entry in log["logs"].values() if entry["type"] == "llm")
    thoughts = (c["additional_kwargs"].get("reasoning_content") for c in entry["streamed_output"])
    assert "".join(filter(None, thoughts)) == "Let me see."
    assert "".join(entry["streamed_output_str"]) == "Yes."


def test_final_output_keeps_the_stream_linear(post):
    sizes = [
        len(post("/rag/stream_log", {"input": script(Reply(tokens=n, token_size=40))}).content)
        for n in (200, 800)
    ]
    assert sizes[1] < 4.5 * sizes[0]


def test_storage_stays_linear_in_a_thread(runnables, post, thread):
    def stored():
        with closing(sqlite3.connect(next(runnables.data.glob("*.db")))) as database:
            columns = {"log_pages": "events", "blobs": "data", "list_edits": "data"}.items()
            queries = (f"SELECT total(length({column})) FROM {table}" for table, column in columns)
            return sum(database.execute(query).fetchone()[0] for query in queries)

    sizes = []
    for _ in range(12):
        text = script(SEARCH, Reply("Noted."), text=" ".join(new_id() for _ in range(100)))
        data_in(post("/agent/stream_events", asked(text, thread)))
        sizes.append(stored())
    assert sizes[-1] - sizes[-2] < 1.25 * (sizes[2] - sizes[1])


def test_a_models_input_is_not_listed_anew_for_each_call(runnables, post, thread):
    def listed():
        with closing(sqlite3.connect(next(runnables.data.glob("*.db")))) as database:
            query = "SELECT total(length(data)) FROM list_edits WHERE thread_id = ?"
            return database.execute(query, [thread]).fetchone()[0]

    body = asked("Hi", thread)
    body["input"]["messages"][:0] = [(r, f"{r} {n}") for n in range(200) for r in ("human", "ai")]
    data_in(post("/agent/stream_events", body))
    before = listed()
    response = post("/agent/stream_events", asked("And now?", thread))
    assert listed() - before < 2000  # one listing of 400 messages takes over 6,000
    replay = runnables.http.get(f"/api/runs/{response.headers['X-Run-Id']}/stream")
    assert data_in(replay) == data_in(response)


@pytest.mark.parametrize("route", STREAMS)
@needs("langchain", "1.7")  # before, PIIMiddleware redacts only after the stream
def test_redacted_text_is_in_no_span(post, route):
    text = script(Reply(calls=[Call("contact")]), Reply("Write to bob@example.com today."))
    response = post(f"/private/{route}", asked(text.replace("bob@", "bob\\u0040")))
    assert "Write to [REDACTED_EMAIL] today." in str(data_in(response))
    assert "@example.com" not in response.text


def test_a_requests_keys_are_in_no_span(runnables, post, thread):
    headers = {"X-Claude-Key": f"sk-ant-{new_id()}", "X-Tavily-Key": f"tvly-{new_id()}"}
    body = asked(script(SEARCH, Reply("Done.")), thread)
    response = post("/agent/stream_events", body, headers=headers)
    assert data_in(response)
    assert not any(key in response.text for key in headers.values())


def test_tokens_reach_only_their_agent_and_a_shared_one_reads_no_history(runnables, post, thread):
    shared = {"headers": bearer(issue(runnables, "shared", allowed=("debug",)))}
    assert post("/echo/invoke", {"input": 1}, **shared).status_code == 403
    assert runnables.http.get("/echo/input_schema", **shared).status_code == 403
    assert data_in(post("/agent/stream", asked("Hi", thread), **shared))
    assert post("/agent/invoke", asked("Hi"), **shared).status_code == 200
    for route in "invoke", "stream_events":
        assert post(f"/agent/{route}", asked("Hi", thread), **shared).status_code == 403


def test_a_subgraph_does_not_show_a_shared_token_the_earlier_turns(runnables, post, thread):
    shared = {"headers": bearer(issue(runnables, "shared", agent="nested", allowed=("debug",)))}
    data_in(post("/nested/stream", asked("My PIN is 1234.", thread), **shared))
    [chunk] = data_in(post("/nested/stream", asked("Hi", thread), **shared))
    shown = {key: [m["content"] for m in messages] for key, messages in chunk["inner"].items()}
    assert shown == {"messages": ["Hi", "Noted."]}
    assert post("/nested/stream_log", asked("Hi", thread), **shared).status_code == 403
    assert log_in(post("/nested/stream_log", asked("Hi"), **shared))["logs"]


def test_the_built_in_agents_schemas(runnables):
    def properties(part):
        return runnables.http.get(f"/agent/{part}_schema").json()["properties"].keys()

    assert properties("input") == properties("output") == {"messages"}
    assert properties("config") == {"configurable"}


def test_the_playground_is_the_console(runnables):
    response = runnables.http.get("/rag/playground")
    assert (response.status_code, response.headers["Location"]) == (307, "/console?agent=rag")
