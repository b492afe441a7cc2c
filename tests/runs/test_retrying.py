from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.testing import Fault, Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, cancel, pausing, prompt_of_next_turn, search, take


def test_the_same_request_after_a_dropped_connection_reads_the_same_run(server, sim, thread):
    with server.asking(pausing(thread), thread) as first:
        take(events_of(first), 10)
    with server.asking(pausing(thread), thread) as second:
        sim.release(thread)
        assert text_of(events_of(second)) == HUNDRED

    assert first.headers["x-run-id"] == second.headers["x-run-id"]
    assert len(sim.seen(thread)) == 1
    assert server.history(thread) == [("user", pausing(thread)), ("assistant", HUNDRED)]


def test_an_answer_that_nobody_saw_end_is_replayed_once(server, sim, thread):
    with server.asking(pausing(thread), thread) as response:
        take(events_of(response), 20)
    server.runs(limit=1)  # by its reply, the server has seen the connection close
    sim.release(thread)
    server.ended(response.headers["x-run-id"])

    assert text_of(server.ask(pausing(thread), thread)) == HUNDRED
    assert len(sim.seen(thread)) == 1
    assert text_of(server.ask(pausing(thread), thread)) == HUNDRED
    assert len(server.history(thread)) == 4


def test_saying_yes_twice_is_two_turns(server, thread):
    for _ in range(2):
        server.ask("yes", thread)

    assert [role for role, _ in server.history(thread)] == ["user", "assistant"] * 2


def test_an_idempotency_key_replays_its_run(server, sim, thread):
    key = {"Idempotency-Key": new_id()}
    with ThreadPoolExecutor(5) as pool:
        replies = list(pool.map(lambda _: server.post(thread, thread, key), range(5)))
    server.ask("Something else", thread)
    replies.append(server.post(thread, thread, key))

    assert len({(reply.headers["x-run-id"], reply.text) for reply in replies}) == 1
    assert len(server.history(thread)) == 4
    assert server.post("Not the same", thread, key).status_code == 409


@pytest.mark.parametrize("provider", ["claude", "openai"])
@pytest.mark.parametrize("how", ["failed", "stopped"])
def test_a_retry_goes_on_from_the_last_good_step(server, sim, thread, how, provider):
    fault = Fault(kind="cut" if how == "failed" else "silence", after=20, times=1)
    first = Reply("Looking.", reasoning="Hm.", calls=[search(thread)])
    message = script(first, Reply(tokens=100, pace=0.001, fault=fault), text=thread)
    server.ask(earlier := script(Reply("Earlier.")), thread)
    with server.asking(message, thread, llm_provider=provider) as response:
        take(events := events_of(response), 13)
        if how == "stopped":
            cancel(server, response.headers["x-run-id"])
        assert list(events)[-1]["type"] == "error"

    again = server.post(message, thread, llm_provider=provider)

    events = list(events_of(again))
    assert [event["type"] for event in events[:3]] == ["chatbot", "tool_start", "tool_end"]
    assert text_of(events) == f"Looking.\n\n{HUNDRED}"
    assert len(sim.seen(thread, service="tavily")) == 1
    assert server.run(again.headers["x-run-id"])["resumed_from"] == response.headers["x-run-id"]
    assert [text for _, text in server.history(thread)] == [
        earlier,
        "Earlier.",
        message,
        text_of(events),
    ]
    prompt = prompt_of_next_turn(server, sim, thread)
    assert [turn.text for turn in prompt if turn.role == "assistant"] == [
        "Earlier.",
        "Looking.",
        HUNDRED,
    ]


def test_a_retry_runs_only_the_tools_that_had_not_finished(server, sim, thread):
    calls = [search(f"gate:{thread}"), search(f"quick {thread}")]
    message = script(Reply(calls=calls), Reply("Done."), text=thread)
    with server.asking(message, thread, {"X-On-Disconnect": "cancel"}) as response:
        take(events_of(response), 3)
    server.ended(response.headers["x-run-id"])
    sim.release(thread)

    events = server.ask(message, thread)

    assert sorted(event["type"] for event in events) == [
        "chatbot",
        *["tool_end"] * 2,
        *["tool_start"] * 2,
    ]
    assert len(sim.seen(f"quick {thread}", service="tavily")) == 1
    assert all(
        "Result 1" in t.text for t in prompt_of_next_turn(server, sim, thread) if t.role == "tool"
    )


def test_a_request_that_failed_on_its_key_can_be_sent_again(server, thread):
    for _ in range(2):
        assert server.post("Hi", thread, {"X-Claude-Key": "bad"}).status_code == 500

    server.ask("Hi", thread)

    assert [role for role, _ in server.history(thread)] == ["user", "assistant"]


def test_the_queue_of_a_thread_is_bounded(serve, sim, thread):
    server = serve(env={"TAILRACE_MAX_QUEUED_RUNS": 2, "TAILRACE_MAX_LIVE_RUNS": 4})
    with server.asking(pausing(thread), thread), ThreadPoolExecutor() as pool:
        waiting = [pool.submit(server.ask, f"Message {number}", thread) for number in range(2)]
        wait_until(lambda: len(server.runs(status="queued")) == 2)
        too_many = server.post("One more", thread)
        with server.asking(pausing(thread)):
            overloaded = server.post("Elsewhere")
        sim.release(thread)

    assert (too_many.status_code, overloaded.status_code) == (429, 503)
    assert all(int(reply.headers["retry-after"]) > 0 for reply in (too_many, overloaded))
    assert all(text_of(each.result()) for each in waiting)


def test_the_thread_id_of_a_stateless_run_can_start_a_conversation(server):
    asked = {"model": "agent", "messages": [{"role": "user", "content": "Hi"}]}
    response = server.http.post("/v1/chat/completions", json=asked).raise_for_status()
    thread = server.run(response.headers["x-run-id"])["thread_id"]

    assert text_of(server.ask(script(Reply("Hello.")), thread)) == "Hello."
