"""A reply that is under way ends when its token does."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.tokens import bearer, issue
from tests.support.wires import WIRES, frames_in


@pytest.fixture(scope="module")
def server(serve_for_module, new_database):
    env = {"TAILRACE_DATABASE_URL": new_database(), "TAILRACE_HEARTBEAT_SECONDS": 600}
    return serve_for_module(env=env)


def held(gate):
    return script(Reply("one two three", pause_at=1, gate=gate), text=gate)


def test_revoking_ends_the_tokens_streams_and_no_others(server, sim):
    token, gate = issue(server, "owner"), new_id()
    with ExitStack() as stack:
        other = stack.enter_context(server.asking(held(gate), headers=bearer(issue(server))))
        turns = (wire.turn(new_id(), held(gate)) for wire in WIRES)
        streams = [stack.enter_context(turn.open(server, bearer(token))) for turn in turns]
        server.command("token", "revoke", token).check_returncode()

        for wire, stream in zip(WIRES, streams, strict=True):
            frames = list(frames_in(stream.iter_lines()))
            assert not wire.succeeded(frames), wire.name
            assert "The token is revoked" in str(frames), wire.name
        sim.release(gate)
        assert text_of(events_of(other)) == "one two three"


def test_revoking_ends_a_wait_for_a_whole_reply(server, sim, thread):
    token, gate = issue(server, "owner", owner="default"), new_id()
    messages = [{"role": "user", "content": held(gate)}]
    input = {"input": {"messages": messages}}
    bodies = {
        "/agent/invoke": input,
        "/runs/wait": input | {"assistant_id": "agent"},
        "/v1/chat/completions": {"model": "agent", "messages": messages},
    }
    with ThreadPoolExecutor() as pool, server.asking(held(gate), thread) as running:
        join = f"/threads/{thread}/runs/{running.headers['X-Run-Id']}/join"
        replies = [pool.submit(server.http.get, join, headers=bearer(token))]
        for path, body in bodies.items():
            replies.append(pool.submit(server.http.post, path, json=body, headers=bearer(token)))
        wait_until(lambda: len(sim.seen(gate)) == len(bodies) + 1)
        server.command("token", "revoke", token).check_returncode()

        assert ["token_revoked" in reply.result().text for reply in replies] == [True] * 4
    sim.release(gate)


def test_a_stream_ends_when_its_token_expires_and_a_new_token_rejoins(server, sim, thread):
    message, later = held(thread), bearer(issue(server, "shared"))
    with server.asking(message, thread, later) as started:
        path = f"/api/runs/{started.headers['X-Run-Id']}/stream"
        brief = bearer(issue(server, "shared", expires_at=time.time() + 3))

        ended = server.http.get(path, headers=brief).raise_for_status()  # so it was let in
        assert "The token is expired" in ended.text
        sim.release(thread)
        assert text_of(events_of(server.http.get(path, headers=later))) == "one two three"
