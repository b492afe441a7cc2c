"""What a run promises, whichever protocol it is asked for in."""

from contextlib import ExitStack, contextmanager
from itertools import islice

import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.frontends import (
    CONFIG,
    GRAPH,
    asking,
    pausing,
    prompts,
    refunding,
    searching,
    shop,  # noqa: F401
    shown_to_model,
)
from tests.support.server import new_id, wait_until
from tests.support.tokens import bearer, issue
from tests.support.wires import WIRES, frames_in, frames_of

WHOLE = "one two three four"
AWKWARD = 'nul\x00 lines\u2028\u2029\x85\r\r\n\n\ndata: x\x0b\x0c\x1c 🌊 "q" \\n %s %b {0} é'
TOKEN = {"TAILRACE_TOKEN": "an-admin-token-for-tests"}


@pytest.fixture(scope="module")
def server(serve_for_module, shop):  # noqa: F811
    files = {"tailrace.toml": CONFIG, "notes.py": GRAPH}
    return serve_for_module(files=files, env=TOKEN | {"SHOP": shop.url})


@pytest.fixture(params=WIRES, ids=lambda wire: wire.name)
def wire(request):
    return request.param


@pytest.fixture
def ask(server, wire, thread):
    """The text of a turn that succeeds."""

    def ask(message, headers=None):
        frames = frames_of(wire.turn(thread, message).send(server, headers))
        assert wire.succeeded(frames), frames
        return wire.answer(frames)

    return ask


@pytest.fixture
def paused(server, sim, wire, thread):
    """Opens a turn, and gives its response when the model has paused after two words."""

    @contextmanager
    def paused(gate, headers=None, server=server):
        with wire.turn(thread, message := asking(pausing(gate))).open(server, headers) as response:
            assert response.status_code == 200, response.read()
            wait_until(lambda: [seen for seen in prompts(sim, message) if seen.sent_tokens == 2])
            yield response

    return paused


def run_id(response):
    return response.headers["X-Run-Id"]


def rejoin(server, response, after=0, **options):
    path = f"/api/runs/{run_id(response)}/stream"
    return server.http.get(path, params={"after": after}, **options)


def rest_of(response):
    response.read()
    return frames_of(response)


def questions(server, thread):
    return [text for role, text in server.history(thread) if role == "user"]


def test_the_whole_answer_arrives_and_is_stored_before_the_stream_ends(server, wire, thread):
    message = asking(reply := Reply(tokens=600))

    response = wire.turn(thread, message).send(server)

    assert wire.succeeded(frames := frames_of(response))
    assert wire.answer(frames) == reply.answer
    run = server.run(run_id(response))
    assert (run["status"], run["thread_id"]) == ("completed", thread)
    assert server.history(thread) == [("user", message), ("assistant", reply.answer)]


def test_tools_and_reasoning_are_not_part_of_the_answer(ask):
    assert "".join(ask(searching()).split()) == "Looking.TheMoon."


def test_rejoining_after_any_number_of_events_gives_exactly_the_rest(server, wire, thread):
    response = wire.turn(thread, searching()).send(server)
    frames = frames_of(response)

    for after in range(len(frames) + 2):
        assert frames_of(rejoin(server, response, after)) == frames[after:]


def test_a_live_run_is_rejoined_without_a_gap(server, sim, wire, paused):
    with paused(gate := new_id(), {"X-On-Disconnect": "continue"}) as response:
        first = list(islice(frames_in(response.iter_lines()), 1))
    with server.http.stream("GET", f"/api/runs/{run_id(response)}/stream?after=1") as rejoined:
        sim.release(gate)
        frames = first + rest_of(rejoined)

    assert (wire.answer(frames), wire.succeeded(frames)) == (WHOLE, True)
    assert frames == frames_of(rejoin(server, response))


def test_a_stop_never_looks_like_success(server, sim, wire, paused, ask):
    with paused(new_id()) as response:
        stopped = server.http.post(f"/api/runs/{run_id(response)}/cancel").json()
        assert not wire.succeeded(rest_of(response))

    assert stopped["status"] == "stopped"
    assert ask(message := asking("Next.")) == "Next."
    assert shown_to_model(sim, message)[-1] == message


def test_a_wait_never_looks_like_success_and_a_new_message_denies(server, shop, wire, thread, ask):  # noqa: F811
    response = wire.turn(thread, refunding(order := new_id())).send(server)

    assert not wire.succeeded(frames_of(response))
    assert server.run(run_id(response))["status"] == "waiting"
    assert ask(asking("Next.")) == "Next."
    assert shop.seen(order) == []


def test_an_approval_goes_on_in_the_same_protocol(server, shop, wire, thread):  # noqa: F811
    response = wire.turn(thread, refunding(order := new_id())).send(server)

    approved = server.http.post(f"/api/runs/{run_id(response)}/approve", json={"approve": True})
    frames = frames_of(server.http.get(f"/api/runs/{approved.json()['id']}/stream"))

    assert (wire.answer(frames), wire.succeeded(frames)) == ("Refunded.", True)
    assert len(shop.seen(order)) == 1


def test_a_provider_error_is_told_and_the_next_turn_works(server, wire, thread, ask):
    message = asking(Reply(WHOLE, fault=Fault(kind="error", after=2)))

    response = wire.turn(thread, message).send(server)

    assert not wire.succeeded(frames_of(response))
    assert server.run(run_id(response))["status"] == "failed"
    assert ask(asking("Next.")) == "Next."


def test_a_failed_request_sent_again_is_the_same_turn(server, sim, wire, thread):
    search = Reply(calls=[Call("TavilySearch", query=(query := new_id()))])
    message = asking(search, Reply(WHOLE, fault=Fault(kind="cut", after=2, times=1)))
    turn = wire.turn(thread, message)

    failed, retried = (frames_of(turn.send(server)) for _ in range(2))

    assert (wire.succeeded(failed), wire.succeeded(retried)) == (False, True)
    assert wire.answer(retried) == WHOLE
    assert server.history(thread) == [("user", message), ("assistant", WHOLE)]
    assert len(sim.seen(query, service="tavily")) == 1


def test_a_live_request_sent_again_reads_the_same_run(server, sim, wire, thread):
    turn = wire.turn(thread, message := asking(pausing(gate := new_id())))

    with turn.open(server) as first, turn.open(server) as second:
        sim.release(gate)
        assert wire.answer(rest_of(first)) == wire.answer(rest_of(second)) == WHOLE

    assert run_id(first) == run_id(second)
    assert len(prompts(sim, message)) == 1


def test_saying_the_same_thing_twice_is_two_turns(server, thread, ask):
    opening, yes = asking("Sure?"), asking("Good.")

    assert [ask(opening), ask(yes), ask(yes)] == ["Sure?", "Good.", "Good."]
    assert questions(server, thread) == [opening, yes, yes]


def test_an_idempotency_key_replays_its_run_even_after_later_turns(server, sim, wire, thread, ask):
    key, turn = {"Idempotency-Key": new_id()}, wire.turn(thread, message := asking("Once."))

    first = turn.send(server, key)
    ask(later := asking("Later."))
    again = turn.send(server, key)

    assert (run_id(again), frames_of(again)) == (run_id(first), frames_of(first))
    assert len(prompts(sim, message)) == 1
    assert wire.turn(thread, "Something else").send(server, key).status_code == 409
    assert questions(server, thread) == [message, later]


@pytest.mark.parametrize("wish", [None, "cancel", "continue"])
def test_what_a_run_does_when_its_reader_leaves(server, sim, wire, paused, wish):
    stops = wire.stops_at_once if wish is None else wish == "cancel"

    with paused(gate := new_id(), {"X-On-Disconnect": wish} if wish else {}) as response:
        pass
    if not stops:
        # The server has seen the disconnect by the time that it answers a later request.
        assert server.run(run_id(response))["status"] == "running"
        sim.release(gate)

    assert server.ended(run_id(response))["status"] == ("stopped" if stops else "completed")


def test_owners_share_neither_threads_nor_runs(server, sim, wire, thread, ask):
    ada, bob = (bearer(issue(server, "owner", owner=name)) for name in ("ada", "bob"))

    response = wire.turn(thread, asking("For Ada.")).send(server, ada)
    ask(message := asking("For Bob."), bob)

    assert shown_to_model(sim, message) == [message]
    assert rejoin(server, response, headers=ada).status_code == 200
    assert rejoin(server, response, headers=bob).status_code == 404
    assert server.http.post(f"/api/runs/{run_id(response)}/cancel", headers=bob).status_code == 404


def test_a_request_needs_a_token_for_its_agent(server, wire, thread):
    turn = wire.turn(thread, "Hello")

    assert turn.send(server, bearer("wrong")).status_code == 401
    assert turn.send(server, {"Authorization": ""}).status_code == 401
    response = turn.send(server, bearer(issue(server, "owner", agent="clerk")))
    # A request that names no agent is served by the token's own.
    names_none = wire.name in ("stream_agent", "v3", "ag_ui", "ai_sdk")
    agents = [run["agent"] for run in server.runs(thread_id=thread)]
    assert (response.status_code, agents) == ((200, ["clerk"]) if names_none else (403, []))


def test_a_tokens_rate_limit_holds(server, wire, thread, ask):
    token = bearer(issue(server, "owner", requests_per_minute=1))

    assert ask(asking("Once."), token) == "Once."
    refused = wire.turn(thread, "Again").send(server, token)

    assert refused.status_code == 429
    assert int(refused.headers["Retry-After"]) > 0


def test_awkward_text_passes_both_ways(server, sim, thread, ask):
    message = script(Reply(AWKWARD), text=f"{new_id()} {AWKWARD} \ud83c")
    stored = message.replace("\ud83c", "\ufffd")

    assert ask(message) == AWKWARD
    assert ask(later := asking("Next.")) == "Next."
    assert shown_to_model(sim, later) == [stored, AWKWARD, later]
    assert server.history(thread)[:2] == [("user", stored), ("assistant", AWKWARD)]


@pytest.mark.parametrize("body", [b"{", b"[]", b"{}", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_malformed_body_is_refused_in_json(server, wire, thread, body):
    path = wire.turn(thread, "").path

    response = server.http.post(path, content=body, headers={"Content-Type": "application/json"})

    assert response.status_code in (400, 422)
    assert response.json()


def test_a_thread_goes_on_in_every_other_protocol(server, sim, wire, thread):
    start, expected = WIRES.index(wire), []

    for each in [*WIRES[start:], *WIRES[: start + 1]]:
        message = asking(answer := f"By {each.name}.")
        assert each.answer(frames_of(each.turn(thread, message).send(server))) == answer
        assert shown_to_model(sim, message) == [*expected, message]
        expected += [message, answer]

    assert [text for _, text in server.history(thread)] == expected


class TestLimits:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, serve_for_module):
        limits = {"TAILRACE_MAX_LIVE_RUNS": 1, "TAILRACE_MAX_BODY_BYTES": 10_000}
        return serve_for_module(env=TOKEN | limits)

    def test_a_body_that_is_too_large(self, server, wire, thread):
        response = wire.turn(thread, "x" * 10_000).send(server)

        assert response.status_code == 413
        assert "TAILRACE_MAX_BODY_BYTES" in response.text

    def test_too_many_live_runs(self, server, sim, wire, paused):
        with paused(gate := new_id()) as response:
            refused = wire.turn(new_id(), "Hello").send(server)
            sim.release(gate)
            assert wire.answer(rest_of(response)) == WHOLE

        assert refused.status_code == 503
        assert int(refused.headers["Retry-After"]) > 0

    def test_a_thread_id_that_is_too_long(self, server, wire):
        assert wire.turn("x" * 257, "Hello").send(server).status_code in (400, 422)


class TestCrash:
    @pytest.fixture(scope="class")
    @classmethod
    def crashed(cls, serve_for_module, sim):
        """A server that was killed after one turn, and during another, on every protocol."""
        server, gate, before = serve_for_module(env=TOKEN), new_id(), {}
        with ExitStack() as stack:
            for wire in WIRES:
                whole = wire.turn(new_id(), searching()).send(server)
                turn = wire.turn(wire.name, message := asking(pausing(gate)))
                before[wire.name] = whole, turn, message, stack.enter_context(turn.open(server))
            server.kill()
        sim.release(gate)
        return server.start(), before

    def test_a_finished_run_is_replayed(self, crashed, wire):
        server, before = crashed
        whole, *_ = before[wire.name]

        assert frames_of(rejoin(server, whole)) == frames_of(whole)

    def test_a_live_run_ends_in_an_error_and_its_request_gets_the_answer(self, crashed, wire):
        server, before = crashed
        _, turn, message, cut = before[wire.name]

        for after in 0, 1000:
            assert not wire.succeeded(frames_of(rejoin(server, cut, after)))
        frames = frames_of(turn.send(server))

        assert (wire.answer(frames), wire.succeeded(frames)) == (WHOLE, True)
        assert server.history(wire.name) == [("user", message), ("assistant", WHOLE)]
