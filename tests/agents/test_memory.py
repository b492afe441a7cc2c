import pytest

from tailrace.testing import Call, Reply, Simulator, script
from tests.protocols.langserve.wire import asked
from tests.support.server import text_of
from tests.support.tokens import bearer, issue

WINDOW = 6000


@pytest.fixture(scope="module")
def small():
    with Simulator(context_window=WINDOW) as simulator:
        yield simulator


@pytest.fixture(scope="module")
def cramped(serve_for_module, small):
    """It knows the window of `opus` only. With the others, the provider's refusal tells it."""
    toml = f'[models.context_windows]\n"anthropic:opus" = {WINDOW}\n'
    return serve_for_module(env=small.environment(), files={"tailrace.toml": toml})


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("claude", "opus"),
        ("claude", "sonnet"),
        ("openai", None),
        ("groq", None),
        ("compatible", "m"),
    ],
)
def test_a_thread_that_outgrows_the_window_is_summarised(cramped, small, thread, provider, model):
    for number in range(12):
        text = f"{thread} {'CAT-FACT' if number == 0 else ''} " + "Some words. " * 300
        message = script(Reply(f"Answer {number}.", reasoning="Hm."), text=text)
        events = cramped.ask(message, thread, llm_provider=provider, llm_model=model)
        assert text_of(events) == f"Answer {number}."

    last = small.seen(thread)[-1]
    assert last.turns[0].text.startswith("A summary of our conversation")
    assert "CAT-FACT" in last.turns[0].text
    assert [text for role, text in cramped.history(thread) if role == "assistant"] == [
        f"Answer {number}." for number in range(12)
    ]
    if model == "opus":
        assert {seen.status for seen in small.seen(thread)} == {200}


@pytest.mark.parametrize("route", ["stream", "stream_log"])
def test_a_shared_token_is_not_shown_the_summary(cramped, small, thread, route):
    shared = bearer(issue(cramped, "shared", allowed=("debug",)))
    for number in range(8):
        text = f"{thread} {'CAT-FACT' if number == 0 else ''} " + "Some words. " * 300
        body = asked(script(Reply("Noted."), text=text), thread)
        reply = cramped.http.post(f"/agent/{route}", json=body, headers=shared)
        assert "Noted." in reply.text
        assert "CAT-FACT" not in reply.text
    assert any("A summary of" in seen.turns[0].text for seen in small.seen(thread))


def test_one_turn_may_outgrow_the_window(cramped, small, thread):
    steps = [Reply("x " * 2500, reasoning="Hm.", calls=[Call("TavilySearch", query="q")])] * 2
    events = cramped.ask(script(*steps, Reply("Done."), text=thread), thread, llm_model="opus")

    assert events[-1]["type"] == "chatbot", events[-1]
    assert any("A summary of" in seen.turns[0].text for seen in small.seen(thread) if seen.tools)


def test_a_message_that_can_never_fit_does_not_break_its_thread(cramped, thread):
    refused = cramped.post("word " * 10_000, thread)

    assert (refused.status_code, refused.json()["code"]) == (500, "context_overflow")
    assert text_of(cramped.ask(script(Reply("Fine.")), thread)) == "Fine."


def test_a_part_that_the_model_will_not_summarise_is_not_silently_dropped(cramped, small, thread):
    small.responder = lambda seen: Reply("", stop="refusal")
    try:
        for _ in range(6):
            message = script(Reply("Yes."), text=f"{thread} " + "Some words. " * 300)
            cramped.ask(message, thread, llm_model="opus")
    finally:
        small.responder = None

    assert "could not be summarised" in small.seen(thread)[-1].turns[0].text


def test_a_summary_that_was_cut_off_is_not_used(cramped, small, thread):
    plain, small.responder = small.responder, lambda seen: Reply("HALF A", stop="max_tokens")
    try:
        for _ in range(6):
            message = script(Reply("Yes."), text=f"{thread} " + "Some words. " * 300)
            cramped.ask(message, thread, llm_model="opus")
    finally:
        small.responder = plain

    opening = small.seen(thread)[-1].turns[0].text
    assert "could not be summarised" in opening
    assert "HALF A" not in opening
