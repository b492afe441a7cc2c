"""Walks every route with a token whose role has no grants, so that none can skip `authorize`."""

import re

import pytest

from tailrace import Settings, create_app
from tailrace.web.protocols import PUBLIC_PATHS
from tests.support.tokens import bearer, issue

# A body is validated first, so these are the fields that any route requires. Add yours.
BODY = {
    "input": "Hi",
    "inputs": [],
    "user_input": "Hi",
    "content": "Hi",
    "messages": [],
    "assistant_id": "agent",
    "id": "x",
    "thread_id": "x",
    "threadId": "x",
    "session_id": "x",
    "title": "x",
    "run_ids": ["x"],
}
SAME_FOR_ALL = {"/openapi.json"}


def routes_of(router):
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_of(inner)
        else:
            yield from ((method, route.path) for method in route.methods - {"HEAD"})


def is_public(path):
    return path in PUBLIC_PATHS or f"{path.rpartition('/')[0]}/*" in PUBLIC_PATHS


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    app = create_app(Settings(data=tmp_path_factory.mktemp("data"), _env_file=None))
    return sorted(set(routes_of(app)))


def test_only_these_paths_need_no_caller():
    pages = {"/", "/console/sign-in", "/console/sign-out", "/console/static/*"}
    assert {"/health", *pages} == PUBLIC_PATHS


def test_every_other_route_refuses_a_role_without_grants(server, routes):
    headers = bearer(issue(server, "nobody"))
    unguarded = {}
    for method, path in routes:
        if is_public(path) or path in SAME_FOR_ALL:
            continue
        sent = {"files": {"file": b"x"}} if path.endswith("/files") else {"json": BODY}
        url = re.sub(r"{.*?}", "agent", path)
        reply = server.http.request(method, url, params={"thread": "x"}, headers=headers, **sent)
        if reply.status_code != 403 and '"not_supported"' not in reply.text:
            unguarded[method, path] = reply.status_code, reply.text[:200]

    assert len(routes) > 100
    assert unguarded == {}
