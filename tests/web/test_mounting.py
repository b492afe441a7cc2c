"""`create_app` inside someone else's FastAPI app."""

import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from fastapi.testclient import TestClient
from langgraph.graph import START, MessagesState, StateGraph

from tailrace import create_app
from tailrace.web.protocols import PROTOCOLS
from tests.support.server import clean_environment, events_of, new_id, text_of

HOST = """
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from langchain.agents import create_agent

from tailrace import chat_model, create_app


@asynccontextmanager
async def graph():
    with Path("events").open("a", buffering=1) as events:
        print("opened", file=events)
        try:
            yield create_agent(chat_model())
        finally:
            print("closed", file=events)


@asynccontextmanager
async def own_lifespan(app):
    yield


tailrace = create_app(graphs={"agent": graph}, authenticate=lambda request: "ada")
plain = FastAPI()
with_own_lifespan = FastAPI(lifespan=own_lifespan)
with_our_lifespan = FastAPI(lifespan=tailrace.router.lifespan_context)
for app in plain, with_own_lifespan, with_our_lifespan:
    app.mount("/ai", tailrace)
"""


def ask(client, thread=None, **options):
    body = {"input": new_id(), "thread_id": thread or new_id(), "agent_type": "fast"}
    return client.post("/ai/stream_agent", json=body, **options)


@contextmanager
def hosted(app, folder, sim):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        start = f"uvicorn.Server(uvicorn.Config('{app}')).run([socket.socket(fileno={fd})])"
        process = subprocess.Popen(
            [sys.executable, "-c", f"import socket, uvicorn; {start}"],
            cwd=folder,
            env=clean_environment() | sim.environment(),
            pass_fds=[fd],
            stderr=subprocess.PIPE,
            text=True,
        )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90) as client:
            yield process, client
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("app", "how"),
    [
        ("plain", signal.SIGTERM),
        ("with_own_lifespan", signal.SIGINT),
        ("with_our_lifespan", signal.SIGTERM),
    ],
)
def test_it_starts_once_and_stops_with_its_host(tmp_path, sim, app, how):
    (tmp_path / "host.py").write_text(HOST)
    with hosted(f"host:{app}", tmp_path, sim) as (process, client), ThreadPoolExecutor() as pool:
        for response in pool.map(lambda _: ask(client), range(4)):
            assert "scripted" in text_of(events_of(response))
        process.send_signal(how)
        log = process.communicate(timeout=60)[1]
    assert (tmp_path / "events").read_text().split() == ["opened", "closed"]
    assert not [*(tmp_path / "data" / "tailrace.workers").iterdir()]
    assert not [word for word in ("Unclosed", "ERROR", "never retrieved") if word in log], log


def test_the_examples_in_the_docs(tmp_path, sim):
    page = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    with hosted("main:app", tmp_path, sim) as (_, client):
        assert ask(client).status_code == 401
        client.headers["x-api-key"] = "a-long-random-key"
        assert "scripted" in text_of(events_of(ask(client)))
        assert sim.seen("Be brief.")
        assert client.get("/ai/openapi.json").json()["servers"] == [{"url": "/ai"}]
        console = client.get("/ai/", headers={"Accept": "text/html"}, follow_redirects=True)
        assert (console.status_code, console.url.path[:11]) == (200, "/ai/console")


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = StateGraph(MessagesState).add_edge(START, "count")
    builder.add_node("count", lambda state: {"messages": ("ai", str(len(state["messages"])))})
    app = FastAPI()
    app.mount("/ai", create_app(graphs={"agent": builder}, authenticate=lambda request: "ada"))
    return app


def test_it_starts_again_for_each_test_client(host, thread):
    answers = [ask(TestClient(host), thread) for _ in range(2)]
    for _ in range(2):
        with TestClient(host) as client:
            answers.append(ask(client, thread))
    assert [text_of(events_of(answer)) for answer in answers] == ["1", "3", "5", "7"]


def test_an_added_route_survives_a_second_start(host):
    tailrace = host.routes[-1].app
    tailrace.get("/mine")(lambda: "mine")
    for _ in range(2):
        with TestClient(tailrace) as client:
            assert client.get("/mine").json() == "mine"
            assert client.get("/agent/input_schema").status_code == 200


def test_building_routes_touches_no_service():
    assert all(protocol.routes(object()).routes for protocol in PROTOCOLS)


def test_a_websocket_is_refused_at_the_gate(host):
    @host.routes[-1].app.websocket("/socket")
    async def accept(socket: WebSocket):
        await socket.accept()

    with (
        TestClient(host) as client,
        pytest.raises(WebSocketDisconnect) as refusal,
        client.websocket_connect("/ai/socket"),
    ):
        pass
    assert refusal.value.code == 1008


def test_the_protocol_in_the_docs(host):
    page = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text()
    module = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], module)
    tailrace = host.routes[-1].app
    tailrace.include_router(module["PROTOCOL"].routes(tailrace.state.server.services))
    with TestClient(host) as client:
        reply = client.post("/ai/plain?text=Hi")
    assert reply.text == 'data: "1"\n\nevent: end\ndata: "completed"\n\n'
