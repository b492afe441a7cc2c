import pytest

from tailrace.testing import Fault, Reply, script
from tests.support.server import events_of, text_of
from tests.support.turns import prompt_of_next_turn, search

MODELS = {"claude": None, "openai": None, "groq": None, "compatible": "local"}
ANSWER = Reply(tokens=30).answer


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(env={"TAILRACE_PROVIDER_SILENCE_SECONDS": 3})


@pytest.fixture(params=MODELS)
def model(request):
    return {"llm_provider": request.param, "llm_model": MODELS[request.param]}


def ask(server, thread, model, fault):
    response = server.post(script(Reply(tokens=30, fault=fault), text=thread), thread, **model)
    return response, server.run(response.headers["x-run-id"])


@pytest.mark.parametrize(
    "fault",
    [
        Fault(status=429, retry_after=0, times=2),
        Fault(status=529, retry_after=0, times=2),
        Fault(kind="error", after=0, times=1),
        Fault(kind="cut", after=0, times=1),
    ],
    ids=["429", "529", "error", "cut"],
)
def test_a_failure_before_the_first_token_is_retried(server, sim, thread, model, fault):
    response, run = ask(server, thread, model, fault)

    assert text_of(events_of(response)) == ANSWER
    assert run["status"] == "completed"
    assert len(sim.seen(thread)) == fault.times + 1


@pytest.mark.parametrize(
    ("fault", "requests", "code"),
    [
        (Fault(status=429, retry_after=0), 3, "provider_rate_limited"),
        (Fault(status=529, retry_after=0), 3, "provider_unavailable"),
        (Fault(status=429, retry_after=3600), 1, "provider_rate_limited"),
        (Fault(status=400), 1, "provider_rejected_request"),
    ],
    ids=["429", "529", "an hour", "400"],
)
def test_retries_are_bounded(server, sim, thread, model, fault, requests, code):
    response, run = ask(server, thread, model, fault)

    assert (response.status_code, response.json()["code"]) == (500, code)
    assert run["error"]["code"] == code
    assert len(sim.seen(thread)) == requests
    prompt_of_next_turn(server, sim, thread, **model)


@pytest.mark.parametrize("kind", ["status", "error"])
def test_an_exhausted_quota_is_not_retried(server, sim, thread, kind):
    how = {"status": 429} if kind == "status" else {"kind": "error", "after": 0}
    _, run = ask(
        server, thread, {"llm_provider": "openai"}, Fault(**how, code="insufficient_quota")
    )

    assert run["error"]["code"] == "provider_quota_exhausted"
    assert len(sim.seen(thread)) == 1


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("error", "provider_unavailable"),
        ("cut", "provider_cut_off"),
        ("end", "provider_cut_off"),
    ],
)
def test_a_failure_mid_answer_never_repeats_text(server, sim, thread, model, kind, code):
    response, run = ask(server, thread, model, Fault(kind=kind, after=10))

    *said, last = events_of(response)
    assert ANSWER.startswith(text_of(said))
    assert last == {"type": "error", "content": run["error"]["message"]}
    assert run["error"]["code"] == code
    assert len(said) == 10
    assert len(sim.seen(thread)) == 1
    assert prompt_of_next_turn(server, sim, thread, **model)[1].text.startswith(text_of(said))


def test_silence_ends_the_run_but_time_in_a_tool_does_not(server, sim, thread):
    replies = Reply(calls=[search("sleep:3.6")]), Reply("Done.")
    with server.asking(script(*replies)) as slow_tool:
        response, run = ask(server, thread, {}, Fault(kind="silence", after=10))
        assert text_of(events_of(slow_tool)) == "Done."

    assert list(events_of(response))[-1]["type"] == "error"
    assert run["error"]["code"] == "provider_silent"
    sim.wait_for(lambda: sim.seen(thread)[0].disconnected)
    prompt_of_next_turn(server, sim, thread)


def test_no_answer_is_not_a_success(server, thread, model):
    response = server.post(script(Reply("", stop="refusal")), thread, **model)

    assert (response.status_code, response.json()["code"]) == (500, "empty_answer")


def test_an_answer_that_ran_out_of_tokens_is_marked(server, thread, model):
    server.ask(script(Reply("So far", stop="max_tokens")), thread, **model)

    assert server.http.get(f"/api/sessions/{thread}").json()["messages"][-1]["cut_short"]


@pytest.mark.parametrize("stop", ["max_tokens", "refusal"])
def test_a_call_that_was_broken_off_is_not_run(server, sim, thread, model, stop):
    message = script(Reply(calls=[search(thread)], stop=stop), Reply("Done."))
    response = server.post(message, thread, **model)

    assert server.run(response.headers["x-run-id"])["status"] == "failed"
    assert sim.seen(thread, service="tavily") == []


@pytest.mark.parametrize("stop", ["refusal", "model_context_window_exceeded"])
def test_an_answer_that_the_provider_broke_off_is_marked(server, thread, stop):
    server.ask(script(Reply("So far", stop=stop)), thread)

    assert server.http.get(f"/api/sessions/{thread}").json()["messages"][-1]["cut_short"]
