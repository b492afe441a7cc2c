import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until
from tests.support.turns import HUNDRED, cancel, pausing, prompt_of_next_turn, rejoin, search, take

CANCEL = {"X-On-Disconnect": "cancel"}
PROVIDERS = ["claude", "openai", "groq"]


@pytest.mark.parametrize("how", ["cancel", "drop", "drop with cancel"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stop_during_a_slow_tool_leaves_each_call_one_result(server, sim, thread, how, provider):
    message = script(Reply(reasoning="Hm.", calls=[search(f"gate:{thread}")]), Reply("Never."))
    headers = CANCEL if how == "drop with cancel" else {}
    with server.asking(message, thread, headers, llm_provider=provider) as response:
        events, run_id = events_of(response), response.headers["x-run-id"]
        assert next(events)["type"] == "tool_start"
        if how == "cancel":
            assert cancel(server, run_id)["status"] == "stopped"
            assert [event["type"] for event in events] == ["tool_end", "error"]

    prompt = prompt_of_next_turn(server, sim, thread, llm_provider=provider)

    (call,) = (call for turn in prompt for call in turn.calls)
    (result,) = (turn for turn in prompt if turn.role == "tool")
    assert result.call_id == call.id
    assert "ended before this call did" in result.text
    assert server.run(run_id)["status"] == "stopped"


def test_a_stop_keeps_the_result_of_a_parallel_tool_that_had_finished(server, sim, thread):
    calls = [search(f"gate:{thread}"), search("quick-one")]
    with server.asking(script(Reply(calls=calls), Reply("Never.")), thread) as response:
        assert take(events := events_of(response), 3)[2]["operation_index"] == 1
        cancel(server, response.headers["x-run-id"])
        assert [event["type"] for event in events] == ["tool_end", "error"]

    slow, quick = (t.text for t in prompt_of_next_turn(server, sim, thread) if t.role == "tool")

    assert "ended before this call did" in slow
    assert "Result 1 for quick-one" in quick


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stop_mid_answer_keeps_the_text_and_hangs_up(server, sim, thread, provider):
    with server.asking(pausing(thread), thread, llm_provider=provider) as response:
        said = text_of(take(events := events_of(response), 20))
        cancel(server, response.headers["x-run-id"])
        assert list(events) == [{"type": "error", "content": "The run was stopped."}]

    sim.wait_for(lambda: sim.seen(thread)[0].disconnected, timeout=1)
    stored = server.http.get(f"/api/sessions/{thread}").json()["messages"][-1]
    assert (stored["content"], stored["cut_short"]) == (said, True)
    answer = prompt_of_next_turn(server, sim, thread, llm_provider=provider)[1]
    assert answer.text == f"{said}\n\n[This answer was cut short.]"


@pytest.mark.parametrize("pause_at", [0, 1, 4], ids=["silent", "thinking", "in a call"])
def test_a_stop_before_any_text_keeps_only_the_question(server, sim, thread, pause_at):
    reply = Reply(reasoning="Let me see.", calls=[search("x" * 80)], pause_at=pause_at, gate=thread)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(server.ask, script(reply, text=thread), thread)
        sim.wait_for(lambda: any(s.status and s.sent_tokens == pause_at for s in sim.seen(thread)))
        cancel(server, server.runs(thread_id=thread)[0]["id"])
        assert [event["type"] for event in asked.result()] == ["error"]

    prompt = prompt_of_next_turn(server, sim, thread)

    assert {turn.role for turn in prompt} == {"user"}
    assert prompt[0].text.startswith(thread)


def test_ten_messages_at_once_are_ten_whole_turns(server, sim, thread):
    def ask(number):
        replies = Reply(calls=[search("x")]), Reply(f"Answer {number} in full.", pace=0.002)
        return text_of(server.ask(script(*replies, text=f"Question {number} "), thread))

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(ask, range(10))) == [f"Answer {n} in full." for n in range(10)]

    history = [text.split()[:2] for _, text in server.history(thread)]
    assert sorted(number for _, number in history[::2]) == [*"0123456789"]
    assert history[1::2] == [["Answer", number] for _, number in history[::2]]
    roles = [turn.role for turn in prompt_of_next_turn(server, sim, thread)]
    assert roles == ["user", "assistant", "tool", "assistant"] * 10 + ["user"]


def test_a_new_message_waits_behind_a_background_run(server, sim, thread):
    with server.asking(pausing(thread), thread, {"X-On-Disconnect": "continue"}) as response:
        take(events_of(response), 20)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(server.ask, script(Reply("Second.")), thread)
        wait_until(lambda: server.runs(thread_id=thread, status="queued"))
        sim.release(thread)
        assert text_of(second.result()) == "Second."

    assert server.history(thread)[1] == ("assistant", HUNDRED)


def test_a_queued_message_can_be_withdrawn(server, sim, thread):
    with server.asking(pausing(thread), thread) as response, ThreadPoolExecutor() as pool:
        take(events := events_of(response), 20)
        second = pool.submit(server.ask, "Never mind.", thread)
        (queued,) = wait_until(lambda: server.runs(thread_id=thread, status="queued"))

        assert cancel(server, queued["id"])["status"] == "stopped"
        assert [event["type"] for event in second.result()] == ["error"]
        sim.release(thread)
        assert len(list(events)) == 80

    assert len(server.history(thread)) == 2
    assert len(prompt_of_next_turn(server, sim, thread)) == 3


def test_deleting_a_thread_ends_its_run(server, sim, thread):
    with server.asking(pausing(thread), thread) as response:
        take(events := events_of(response), 20)
        server.http.delete(f"/api/sessions/{thread}")
        assert [event["type"] for event in events] == ["error"]

    sim.wait_for(lambda: sim.seen(thread)[0].disconnected)
    assert len(prompt_of_next_turn(server, sim, thread)) == 1


def test_a_run_that_nobody_reads_stops_after_the_grace(serve, sim):
    server = serve(env={"TAILRACE_DISCONNECT_GRACE_SECONDS": 1})
    run_ids = {}
    for wish in "continue", "":
        with server.asking(pausing(gate := new_id()), None, {"X-On-Disconnect": wish}) as response:
            run_ids[wish] = response.headers["x-run-id"], gate
            left = time.monotonic()

    assert "nobody was reading" in server.ended(run_ids[""][0])["error"]["message"]
    assert time.monotonic() - left >= 1
    background, gate = run_ids["continue"]
    sim.release(gate)
    assert text_of(rejoin(server, background)) == HUNDRED


def withdraw(server, message, thread):
    with ThreadPoolExecutor() as pool:
        pool.submit(server.ask, message, thread)
        (queued,) = wait_until(lambda: server.runs(thread_id=thread, status="queued"))
        cancel(server, queued["id"])


def test_a_withdrawn_message_can_be_sent_again(server, sim, thread):
    with server.asking(pausing(thread), thread) as response:
        withdraw(server, message := script(Reply("Second.")), thread)
        sim.release(thread)
        response.read()

    server.ask(message, thread)

    assert server.history(thread)[2:] == [("user", message), ("assistant", "Second.")]


def test_a_withdrawn_message_does_not_hide_the_turn_before_it(server, sim, thread):
    with server.asking(pausing(thread), thread) as first:
        withdraw(server, "Never mind.", thread)
        with server.asking(pausing(thread), thread) as retry:
            sim.release(thread)
            assert retry.headers["x-run-id"] == first.headers["x-run-id"]
