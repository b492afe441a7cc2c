"""Awkward characters wherever a client can put them, and requests as people type them."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

import httpx
import pytest

from tailrace.testing import Call, Reply, script
from tests.support.frontends import asking, shown_to_model
from tests.support.server import new_id, text_of
from tests.support.wires import WIRES, Turn, frames_of

TOKEN = "an-admin-token-for-tests"
AWKWARD = "\0\x01\u2028\x85\r🌊%_'"
IN_A_URL = [quote(AWKWARD), "%ED%A0%BC", "a%0Ab"]  # the second is a lone surrogate
IN_A_HEADER = "\u2028\x85🌊".encode() + b"\xed\xa0\xbc\xff"
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)


class Careless(BaseHTTPRequestHandler):
    """Tavily, and a model server that cuts a character in two. The simulator sends neither."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        if self.path == "/search":
            result = {"title": f"{AWKWARD}\ud83c", "url": "u", "content": json.dumps(asked)}
            self.wfile.write(json.dumps({"results": [result]}).encode())
            return
        deltas = [{"role": "assistant", "content": text} for text in ("a\ud83c", "b", "\udf0ac")]
        for choice in [*({"delta": d} for d in deltas), {"delta": {}, "finish_reason": "stop"}]:
            chunk = {"id": "c", "model": "m", "choices": [{"index": 0} | choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


@pytest.fixture(scope="module")
def server(serve_for_module, new_database):
    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as careless:
        Thread(target=careless.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{careless.server_port}"
        env = {"TAILRACE_TOKEN": TOKEN, "TAILRACE_DATABASE_URL": new_database()}
        yield serve_for_module(env=env | {"TAVILY_BASE_URL": url, "COMPATIBLE_BASE_URL": url})
        careless.shutdown()


def answer(server, wire, turn, headers=None):
    frames = frames_of(turn.send(server, headers))
    assert wire.succeeded(frames), frames
    return wire.answer(frames)


@each_wire
def test_in_an_id_and_a_search_result(server, sim, wire):
    thread = new_id() + ("\u2028\x85🌊" if wire.name == "openai" else AWKWARD)

    def turn(message):
        made = wire.turn(quote(thread) if wire.name == "langgraph" else thread, message)
        made.headers = {name: value.encode() for name, value in made.headers.items()}
        return made

    search = Reply(calls=[Call("TavilySearch", query=AWKWARD)])
    first, later = asking(search, AWKWARD), asking("Next.")
    assert answer(server, wire, turn(first)) == AWKWARD
    assert answer(server, wire, turn(later)) == "Next."
    result = json.loads(shown_to_model(sim, later)[2])["results"][0]
    assert result["title"] == f"{AWKWARD}\ufffd"
    assert server.history(quote(thread))[:2] == [("user", first), ("assistant", AWKWARD)]
    assert len(server.runs(thread_id=thread)) == 2


def test_in_a_models_tokens(server, thread):
    events = server.ask("Hi", thread, llm_provider="compatible", llm_model="m")

    assert text_of(events) == "a\ufffdb\ufffdc", events
    assert server.history(thread)[1] == ("assistant", text_of(events))
    assert text_of(server.ask(asking("Next."), thread)) == "Next."


def test_in_metadata_and_what_searches_it(server):
    metadata = {AWKWARD: AWKWARD, "mark": (mark := new_id())}
    thread = server.http.post("/threads", json={"metadata": metadata}).json()["thread_id"]
    body = {"assistant_id": "agent", "input": {"messages": "Hi"}, "metadata": metadata}
    server.http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()

    (found,) = server.http.post("/threads/search", json={"metadata": metadata}).json()
    (run,) = server.runs(**{f"metadata.{AWKWARD}": AWKWARD, "metadata.mark": mark})
    assert (found["thread_id"], run["metadata"]) == (thread, metadata)
    history = server.http.post(f"/threads/{thread}/history", json={"metadata": {AWKWARD: 1}})
    assert history.json() == []


def test_in_every_path_and_query(server, thread):
    run_id = server.post("Hi", thread).headers["X-Run-Id"]
    real = {"thread_id": thread, "run_id": run_id, "agent": "agent", "assistant_id": "agent"}
    paths = server.http.get("/openapi.json").json()["paths"]
    urls = [
        *(f"/console?{name}={{0}}" for name in ("thread", "agent")),
        *(f"/console/runs?{name}={{0}}" for name in ("agent", "model", "owner", "thread_id")),
        *(f"/console/usage?{name}={{0}}" for name in ("agent", "owner")),
        *(f"/console/{page}/{{0}}" for page in ("runs", "files", "static")),
        "/console/conversations?search={0}",
    ]
    for path, operation in ((p, each["get"]) for p, each in paths.items() if "get" in each):
        parameters = operation.get("parameters", ())
        usual = {p["name"]: real.get(p["name"], "x") for p in parameters if p["in"] == "path"}
        urls += [path.format_map(usual | {name: "{0}"}) for name in usual]
        queries = (p["name"] for p in parameters if p["in"] == "query")
        urls += [f"{path.format_map(usual)}?{name}={{0}}" for name in queries]

    with httpx.Client(base_url=server.url, headers=server.http.headers, timeout=60) as http:
        http.headers["Connection"] = "close"  # as uvicorn does after a 500, which would hide others
        tried = (url.format(text) for url in urls for text in IN_A_URL)
        assert [url for url in tried if http.get(url).status_code >= 500] == []


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Authorization", 401),
        ("X-Claude-Key", 400),
        ("X-On-Disconnect", 400),
        ("Idempotency-Key", 200),
    ],
)
def test_in_a_header(server, header, status):
    value = b"Bearer %s%s" % (new_id().encode(), IN_A_HEADER)

    assert server.post("Hi", headers={header: value}).status_code == status


def test_in_a_token_at_the_sign_in_page(server):
    for text in IN_A_URL:
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Origin": server.url}
        response = server.http.post("/console/sign-in", content=f"token={text}", headers=headers)
        assert response.status_code == 401


@each_wire
def test_an_empty_message_is_called_empty(server, wire, thread):
    for text in "", " \n":
        response = wire.turn(thread, text).send(server)
        assert (response.status_code, "empty" in response.text) == (400, True), response.text


@each_wire
def test_a_request_as_a_person_types_it(server, sim, wire):
    turn = wire.turn(number := int(new_id()[:8], 16), message := asking("Fine."))
    optional = ["model_name", "debug", "config", "kwargs", "metadata", "tools", "llm_model"]
    turn.body = dict.fromkeys(optional) | turn.body | {"user_id": 42}
    turn.headers = {name: str(value) for name, value in turn.headers.items()}
    headers = {
        "Authorization": f"bearer   {TOKEN}",
        "Content-Type": "Application/JSON; charset=UTF-8",
        "X-Claude-Key": "sk-ant-pasted\u00a0".encode(),
        "X-Tavily-Key": "",
        "X-On-Disconnect": "Continue",
    }

    assert answer(server, wire, turn, headers) == "Fine."
    assert sim.seen(message[:36])[0].key == "sk-ant-pasted"
    assert len(server.history(number)) == 2


def test_a_mode_in_any_case_and_a_body_saved_with_a_mark(server):
    search = script(Reply(calls=[Call("TavilySearch", query="tides")]), Reply("Done."))
    body = {"input": {"messages": [search]}, "config": {"configurable": {"mode": "Deep "}}}
    content, headers = json.dumps(body).encode("utf-8-sig"), {"Content-Type": "application/json"}

    response = server.http.post("/agent/invoke", content=content, headers=headers)

    assert "advanced" in response.json()["output"]["messages"][2]["content"]


@each_wire
def test_a_body_sent_as_a_form_is_told_the_header(server, wire, thread):
    """As by `curl -d` alone."""
    turn = wire.turn(thread, "Hi")
    form = Turn(turn.path, turn.body, {"Content-Type": "application/x-www-form-urlencoded"})

    response = form.send(server)

    assert (response.status_code, "application/json" in response.text) == (422, True)
