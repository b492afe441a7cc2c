"""Asks every route there is for one conversation, so that a new route cannot forget its owner."""

import re

import pytest

from tailrace.testing import Reply, script
from tests.support.server import new_id
from tests.support.v3 import V3


def routes_of(router):
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_of(inner)
        else:
            yield from ((method, route.path) for method in getattr(route, "methods", None) or ())


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """With those that OpenAPI leaves out."""
    from tailrace import Settings, create_app

    return sorted(set(routes_of(create_app(Settings(data=tmp_path_factory.mktemp("data"))))))


def leaks(client, routes, ids, secret):
    def filled(path):
        return re.sub(r"{(.*?)}", lambda name: ids.get(name[1].partition(":")[0], "agent"), path)

    replies = {(m, p): client.http.request(m, filled(p), json={}) for m, p in routes}
    assert [route for route, reply in replies.items() if reply.status_code >= 500] == []
    return {path for (_, path), reply in replies.items() if secret in reply.text}


@pytest.mark.parametrize("kind", ["owner", "shared"])
def test_no_route_gives_away_or_deletes_a_conversation(server, routes, thread, kind):
    fields = {"owner": new_id()} if kind == "owner" else {"requests_per_minute": 9999}
    owner, secret = V3(server, kind, **fields), new_id()[:8]
    file_id = owner.upload(secret, secret.encode())["file_id"]
    message = script(Reply(secret), text=secret)
    asked = owner.post(message, thread, attachment_file_ids=[file_id], user_id=secret)
    ids = {"thread_id": thread, "session_id": thread, "file_id": file_id}
    ids["run_id"] = asked.headers["X-Run-Id"]
    if kind == "owner":
        reads = [route for route in routes if route[0] == "GET"]
        assert len(leaks(owner, reads, ids, secret)) > 10
        assert leaks(V3(server, owner=new_id()), routes, ids, secret) == set()
    else:
        assert {
            path for path in leaks(owner, routes, ids, secret) if "{run_id}" not in path
        } == set()
    assert secret in owner.http.get(f"/api/runs/{ids['run_id']}/stream").text
    assert owner.ask("Again", thread, attachment_file_ids=[file_id])
