"""What a graph says, and what it keeps to itself."""

from itertools import islice

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id, text_of, wait_until
from tests.support.versions import needs

EMAIL = "ada@example.com"


def test_nodes_without_a_model_speak_in_any_form(chat):
    talk = chat("forms")
    for question in "First", "Second":
        assert talk.say(question).split() == ["one", "two", "three", "four", "five"]
    assert talk.history()[-1][1].split() == ["one", "two", "three", "four", "five"]


def test_a_list_without_a_reducer_is_not_said_again(chat):
    assert chat("unreduced").say("Hello").split() == ["one", "two"]


def test_a_message_made_from_a_models_text_is_said_once(chat):
    talk = chat("restating")
    assert talk.say(script(Reply("Only once."), text="One")) == "Only once."
    assert talk.history()[1:] == [("assistant", "Only once.")]
    assert talk.remembered() == [("user", "One"), ("assistant", "Only once.")]


def test_a_stop_does_not_put_a_routers_call_in_the_state(chat):
    talk, gate = chat("routed"), new_id()
    routing = script(Reply("Routing.", calls=[Call("work", name="never")]), text="One")
    answering = script(Reply("Half of it", gate=gate, pause_at=1))
    with talk.asking(f"{routing} THEN {answering}") as (run_id, events):
        assert text_of(islice(events, 1)) == "Half"
        talk.stop(run_id)
    assert talk.history()[1][1] == "Half"
    assert talk.remembered() == [("user", "One"), ("assistant", "Half")]


@pytest.mark.parametrize("agent", ["greeting_added", "greeting_unreduced"])
def test_a_stop_adds_only_the_text_so_far_to_a_list_of_tuples(chat, zoo, agent):
    talk = chat(agent)
    with talk.asking(script(Reply("Half of it", gate=new_id(), pause_at=1))) as (run_id, events):
        assert text_of(islice(events, 2)).split() == ["Hi.", "Half"]
        talk.stop(run_id)
    _, greeting, half = zoo.http.get(f"/threads/{talk.thread}/state").json()["values"]["messages"]
    assert (greeting, half["content"]) == (["assistant", "Hi."], "Half")


def test_a_call_tagged_nostream_is_neither_shown_nor_stored(chat, zoo, sim):
    assert chat("quiet").say(script(Reply("Aloud."))) == "Aloud."
    assert sim.seen("PRIVATE-FACT")
    assert all(name.startswith("zoo.") for name in zoo.files_containing("PRIVATE-FACT"))


def test_an_edit_reaches_the_transcript_and_the_state(chat):
    talk = chat("editing")
    assert talk.say(script(Reply("Draft"), text="One")) == "Draft\n\nDraft (checked)"
    assert talk.history()[1] == ("assistant", "Draft (checked)")
    assert talk.remembered()[1] == ("assistant", "Draft (checked)")


def test_the_transcript_outlasts_a_trimmed_state(chat):
    talk = chat("trimming")
    for word in "One", "Two":
        talk.say(script(Reply(word)))
    with talk.asking(script(Reply("Three more", gate=new_id(), pause_at=1))) as (run_id, events):
        next(events)
        talk.stop(run_id)
    assert [text for role, text in talk.history() if role != "user"] == ["One", "Two", "Three"]
    assert talk.remembered() == []


@pytest.mark.parametrize("agent", ["delegating", "by_hand"])
def test_an_agent_inside_a_tool_is_not_the_answer(chat, agent):
    talk = chat(agent)
    inner = script(Reply(calls=[Call("work", name=new_id())]), Reply("From the helper."))
    events = talk.ask(script(Reply(calls=[Call("ask", question=inner)]), Reply("Mine.")))
    assert [event["type"] for event in events] == ["tool_start", "tool_end", "chatbot"]
    assert [event["content"] for event in events[1:]] == ["From the helper.", "Mine."]
    assert talk.history()[1:] == [("assistant", "Mine.")]


def test_a_sub_agents_message_is_said_when_it_joins_the_conversation(chat):
    talk = chat("handing_over")
    call = Call("hand_over", question=script(Reply("From the helper.")))
    assert talk.say(script(Reply(calls=[call]))) == "From the helper."
    assert talk.history()[1:] == [("assistant", "From the helper.")]


def test_a_handoff_to_the_parent_graph_is_one_conversation(chat):
    talk = chat("transferring")
    events = talk.ask(script(Reply("Wait.", calls=[Call("transfer")]), Reply("Here."), text="One"))
    assert [event["content"] for event in events] == ["Wait.", {}, "ok", "\n\nHere."]
    assert talk.history()[1][1].split() == ["Wait.", "Here."]


def test_a_cached_node_still_speaks(chat):
    assert [chat("cached").say("Hello").split() for _ in range(2)] == [["Hi", "there"]] * 2


@needs("langchain", "1.7")  # before, PIIMiddleware does not wrap tool calls
def test_a_stop_before_the_redaction_does_not_leak_the_result(chat, zoo):
    talk = chat("slowly_private")
    with talk.asking(script(Reply(calls=[Call("look_up")]))) as (run_id, events):
        wait_until((zoo.folder / "guarding").exists)
        talk.stop(run_id)
        assert "may or may not" in [*events][1]["content"]
    assert zoo.files_containing(f"It is {EMAIL}") == []


def test_state_keeps_values_that_json_has_no_form_for(chat):
    talk = chat("odd")
    assert talk.say("One") == "new"
    assert talk.say("Two") == r"b'\x00\xff' 2020 nan kept [0]"
    assert talk.say("Three").endswith("[0, 1]")
    assert len(talk.history()) == 6


def test_an_interrupt_waits_and_a_new_message_moves_on(chat, zoo):
    talk = chat("asking")
    for message in "One", "Two":
        with talk.asking(message) as (run_id, events):
            assert [event["type"] for event in events] == ["error"]
        run = zoo.run(run_id)
        assert (run["status"], run["interrupts"][0]["value"]) == ("waiting", "Go on?")


def test_a_nodes_error_is_logged_and_not_shown(chat, zoo):
    events = chat("failing").ask(script(Reply("Fine.")))
    assert text_of(events) == "Fine."
    assert "ValueError" in events[-1]["content"]
    assert "PRIVATE-DETAIL" not in events[-1]["content"]
    assert "ValueError: PRIVATE-DETAIL" in zoo.log


@pytest.mark.parametrize("agent", ["doubling", "functional", "runnable"])
def test_a_graph_without_messages_says_where_to_call_it(chat, zoo, agent):
    response = zoo.post("Hello", headers=chat(agent).headers)
    assert response.status_code == 400
    assert f"/{agent}/invoke" in response.json()["detail"]
