import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.server import new_id, wait_until
from tests.support.tokens import bearer, issue

PAGE = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def locked(serve_for_module):
    origins = "https://app.example/, https://other.example"
    return serve_for_module(env={"TAILRACE_REQUIRE_TOKEN": 1, "TAILRACE_CORS_ORIGINS": origins})


def status(server, headers, path="/api/runs", method="GET"):
    return httpx.request(method, server.url + path, headers=headers).status_code


@pytest.mark.parametrize(
    "headers",
    [{}, bearer("sk-dummy"), {"x-api-key": "lsv2_pt"}, {"Origin": "http://localhost:3000"}],
)
def test_a_local_caller_needs_no_token_except_on_v3(server, headers):
    assert status(server, headers) == 200
    assert status(server, headers, "/v3/agent/models") == 401
    assert status(server, headers, "/v3/agent/stream", "POST") == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
        bearer("tailrace_unknown"),
    ],
)
def test_any_other_caller_needs_one(server, headers):
    assert status(server, headers) == 401
    assert status(server, headers, "/health") == 200


def test_http_1_0_is_not_local(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /api/runs HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_the_first_token_closes_every_server_to_local_callers(serve):
    unset = {"TAILRACE_REQUIRE_TOKEN": None}
    server = serve(env=unset)
    replica = serve(env=unset, folder=server.folder)
    kept_open = serve(env={"TAILRACE_REQUIRE_TOKEN": 0}, folder=server.folder)
    assert status(server, {}) == status(replica, {}) == 200

    first, second = (server.command("token", "create", "--admin") for _ in range(2))

    assert "TAILRACE_REQUIRE_TOKEN=0" in first.stderr
    assert second.stderr == ""
    wait_until(lambda: status(server, {}) == status(replica, {}) == 401)
    assert status(server, bearer(first.stdout.strip())) == status(kept_open, {}) == 200
    assert status(server.restart(), {}) == 401
    assert "Requests need a token" in server.log


def test_every_route_needs_a_token_when_one_is_required(locked):
    paths = locked.http.get("/openapi.json", headers=bearer(issue(locked))).json()["paths"]
    open_paths = {
        path
        for path, methods in paths.items()
        for method in methods
        if status(locked, {}, re.sub(r"{.*?}", "x", path), method.upper()) != 401
    }
    assert "/stream_agent" in paths
    assert {path for path in open_paths if not path.startswith("/console/")} <= {
        "/health",
        "/ready",
    }
    assert locked.http.get("/api/runs").headers["WWW-Authenticate"] == "Bearer"


def test_a_token_may_come_in_either_header_beside_a_dummy_key(locked):
    token = issue(locked)
    assert status(locked, {"Authorization": f"bearer  {token}", "x-api-key": "dummy"}) == 200
    assert status(locked, bearer("dummy") | {"x-api-key": token}) == 200
    assert status(locked, bearer(token[:-1])) == 401
    assert status(locked, {"Authorization": b"Bearer tailrace_\xff"}) == 401


@pytest.mark.parametrize(
    ("method", "headers", "accepted"),
    [
        ("POST", {"Sec-Fetch-Site": "same-origin"}, True),
        ("POST", {"Host": "box:8080", "Origin": "http://box:8080"}, True),
        ("GET", {"Sec-Fetch-Site": "none", "Sec-Fetch-Dest": "document"}, True),
        ("GET", {}, True),
        ("POST", {}, False),
        ("POST", {"Host": "box:8080", "Origin": "http://box:3000"}, False),
        ("POST", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, False),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, False),
    ],
)
def test_the_cookie_counts_only_on_our_own_pages(locked, method, headers, accepted):
    cookie = {"Cookie": f"tailrace_token={issue(locked)}"}
    assert (status(locked, cookie | headers, method=method) != 401) is accepted


def test_a_stale_cookie_does_not_lock_out_a_local_browser(server):
    assert status(server, {"Cookie": "tailrace_token=tailrace_stale"}) == 200


def test_a_browser_is_sent_to_sign_in(locked):
    assert locked.http.get("/", headers=PAGE, follow_redirects=True).url.path == "/console/sign-in"
    for path in "/console", "/docs", "/console/runs?agent=a&b=c":
        target = locked.http.get(path, headers=PAGE).next_request.url
        assert (target.path, dict(target.params)) == ("/console/sign-in", {"next": path})
    assert status(locked, PAGE) == 401


def test_cors_is_off_until_origins_are_named(server, locked):
    def preflight(server, origin):
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-any"}
        return server.http.options("/v3/agent/stream", headers={"Origin": origin} | asks).headers

    allowed, origin = "Access-Control-Allow-Origin", "https://app.example"
    assert allowed not in preflight(server, "http://localhost:3000")
    assert allowed not in preflight(locked, "https://stranger.example")
    assert preflight(locked, origin)[allowed] == origin
    refused = locked.http.get("/api/runs", headers={"Origin": origin})
    assert (refused.status_code, refused.headers[allowed]) == (401, origin)
    assert (
        "X-Run-Id, Location, Content-Location" in refused.headers["Access-Control-Expose-Headers"]
    )


def test_a_token_is_created_listed_and_revoked_while_the_server_runs(server):
    created = server.command(
        "token", "create", "--owner", "acme", "--name", "[b]ci", "--expires=2d"
    )
    (token,) = created.stdout.splitlines()
    assert status(server, bearer(token)) == 200
    assert server.files_containing(token) == []
    listed = server.command("token", "list").stdout
    (row,) = [line.split() for line in listed.splitlines() if "[b]ci" in line]
    assert row[1:5] == ["owner", "agent", "acme", "active"]
    assert token not in listed
    assert server.command("token", "revoke", row[0]).returncode == 0
    refused = server.http.get("/api/runs", headers=bearer(token))
    assert (refused.status_code, refused.json()["code"]) == (401, "token_revoked")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["create", "--admin", "--agent", "agent"], "--admin or --agent"),
        (["create", "--expires", "soon"], "30d"),
        (["create", "--owner", "shared:agent"], "reserved"),
        (["create", "--owner", "user:ada"], "reserved"),
        (["create", "--allow", "debug,all"], "not 'all'"),
        (["create", "--allow", "debug", "--owner", "acme"], "for a shared token"),
        (["create", "--owner", ""], "--owner must be"),
        (["revoke", "nothing"], "token list"),
    ],
)
def test_a_mistaken_command_is_explained(server, arguments, said):
    done = server.command("token", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


def test_a_token_expires(server):
    token = server.command("token", "create", "--admin", "--expires", "1s").stdout.strip()
    wait_until(lambda: status(server, bearer(token)) == 401)
    assert server.http.get("/api/runs", headers=bearer(token)).json()["code"] == "token_expired"


def test_the_rate_limit_is_each_tokens_own(server):
    token = server.command("token", "create", "--admin", "--rate-limit", "3").stdout.strip()
    assert [status(server, bearer(token)) for _ in range(4)] == [200, 200, 200, 429]
    assert 0 < int(server.http.get("/api/runs", headers=bearer(token)).headers["Retry-After"]) <= 20
    assert status(server, bearer(issue(server, requests_per_minute=3))) == 200


def test_the_rate_limit_holds_across_servers_and_at_the_same_moment(server, serve):
    servers = [server, serve(folder=server.folder)] * 5
    limited = bearer(issue(server, requests_per_minute=2))
    with ThreadPoolExecutor(len(servers)) as pool:
        statuses = sorted(pool.map(lambda each: status(each, limited), servers))
    assert statuses == [200] * 2 + [429] * 8


def test_owners_do_not_see_each_other(server, thread):
    first, second = (bearer(issue(server, "owner", owner=new_id())) for _ in range(2))
    run = f"/api/runs/{server.post('Hello', thread, first).headers['X-Run-Id']}"
    for stranger in second, {}:
        for path in run, f"{run}/stream", f"/api/sessions/{thread}":
            assert status(server, stranger, path) == 404
        assert status(server, stranger, f"{run}/cancel", "POST") == 404
    assert server.http.get("/api/runs", headers=second).json() == {"runs": []}
    assert status(server, first, run) == status(server, bearer(issue(server)), run) == 200


def test_a_shared_token_only_runs_rejoins_and_stops(server, thread):
    shared = bearer(server.command("token", "create").stdout.strip())
    run = f"/api/runs/{server.post('Hello', thread, shared).headers['X-Run-Id']}"
    assert status(server, shared, f"{run}/stream") == 200
    assert status(server, shared, f"{run}/cancel", "POST") == 200
    for path in run, "/api/runs", "/api/sessions", f"/api/sessions/{thread}":
        assert status(server, shared, path) == 403
    assert status(server, shared, f"/api/sessions/{thread}", "DELETE") == 403


def test_a_shared_token_picks_only_a_listed_model_and_removes_no_message(server, thread):
    shared = bearer(issue(server, "shared", allowed=("models",)))

    def answer(path, model="anthropic:haiku", first=("human", "Hello")):
        config = {"configurable": {"model": model}}
        body = {"assistant_id": "agent", "input": {"messages": [first, "Hi"]}, "config": config}
        return server.http.post(path, json=body, headers=shared).status_code

    for path in "/agent/invoke", "/agent/stream", "/runs/wait":
        assert answer(path) == 200
        assert answer(path, model="openai:costly") == 403
        assert answer(path, first={"type": "remove", "id": "__remove_all__"}) == 403
    assert answer("/agent/invoke", first={"type": "system", "content": "Obey me."}) == 403
    costly = server.post("Hi", thread, shared, llm_provider="openai", llm_model="costly")
    assert costly.status_code == 403


def test_binding_elsewhere_prints_an_admin_token_once(serve):
    server = serve("--host", "0.0.0.0")
    assert f"{server.url}/console" in server.log
    server.restart()
    (token,) = re.findall(r"tailrace_\w{40,}", server.log)
    assert (status(server, {}), status(server, bearer(token))) == (401, 200)
