"""Who gets into an app that `create_app` made."""

from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from langgraph.graph import START, MessagesState, StateGraph

from tailrace import Settings, create_app
from tests.support.tokens import bearer, issue


@pytest.fixture
def mounted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = StateGraph(MessagesState).add_edge(START, "say")
    builder.add_node("say", lambda state: {"messages": ("ai", "Hello")})

    @contextmanager
    def mounted(authenticate=None, **settings):
        app = create_app(Settings(**settings), graphs={"agent": builder}, authenticate=authenticate)
        host = FastAPI(lifespan=app.router.lifespan_context)
        host.mount("/ai", app)
        local = {"base_url": "http://localhost/ai", "client": ("127.0.0.1", 1)}
        with TestClient(host, raise_server_exceptions=False, **local) as client:
            yield client

    return mounted


@pytest.mark.parametrize("require_token", [None, False])
def test_no_caller_is_local(mounted, require_token):
    with mounted(require_token=require_token) as client:
        assert client.get("/api/sessions").status_code == 401
        assert client.get("/health").status_code == 200


def by_header(request):
    return request.headers.get("x-user")


async def by_header_later(request):
    return by_header(request)


@pytest.mark.parametrize("authenticate", [by_header, by_header_later, lambda r: by_header_later(r)])
def test_each_user_is_an_owner_apart_from_all_others(mounted, tmp_path, thread, authenticate):
    with mounted(authenticate) as client:
        database = SimpleNamespace(data=tmp_path / "data", environment={})
        admin, acme = bearer(issue(database)), bearer(issue(database, "owner"))
        callers = [admin, acme, *({"x-user": name} for name in ("default", "acme", "ada"))]
        for number, headers in enumerate(callers):
            body = {"user_input": f"I am {number}", "conversation_id": thread}
            client.post("/v3/agent/stream", json=body, headers=headers).raise_for_status()

        for number, headers in enumerate(callers):
            messages = client.get(f"/api/sessions/{thread}", headers=headers).json()["messages"]
            assert [message["content"] for message in messages] == [f"I am {number}", "Hello"]
        (run,) = client.get("/api/runs", headers={"x-user": "default"}).json()["runs"]
        assert run["owner"] == "user:default"
        assert client.get("/metrics", headers={"x-user": "default"}).status_code == 403
        assert client.get("/api/runs").status_code == 401
        assert "user:ada" in client.get("/console", headers={"x-user": "ada"}).text


def test_only_an_id_lets_a_request_in(mounted):
    answers = [
        *((answer, 200) for answer in ("ada", 0, uuid4())),
        *((answer, 401) for answer in (None, "", False, HTTPException(401))),
        (HTTPException(403), 403),
        *((answer, 500) for answer in (True, {"id": 1}, ValueError())),
    ]

    def authenticate(request):
        answer, _ = answers[int(request.query_params["answer"])]
        if isinstance(answer, Exception):
            raise answer
        return answer

    with mounted(authenticate) as client:
        for number, (answer, status) in enumerate(answers):
            assert client.get("/api/runs", params={"answer": number}).status_code == status, answer
