"""A server remembers its latest long threads. That must never show, whatever changes them."""

import json

import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id
from tests.support.turns import cancel, pausing, prompt_of_next_turn, search, take

TURNS = 12


@pytest.fixture(scope="module")
def pair(serve_for_module, new_database):
    """Two servers with one database and one folder of session files."""
    env = {"TAILRACE_DATABASE_URL": new_database(), "TAILRACE_MIRROR_SESSIONS": True}
    first = serve_for_module(env=env)
    return first, serve_for_module(env=env, folder=first.folder)


def talk(server, thread, word="Answer"):
    for number in range(TURNS):
        server.ask(script(Reply(f"{word} {number}."), text=f"Question {number}"), thread)
    return [f"{word} {number}." for number in range(TURNS)]


def answers_known_to(server, sim, thread):
    """What the model is shown, which the session's file must agree with."""
    prompt = prompt_of_next_turn(server, sim, thread)
    file = json.loads((server.data / "sessions" / f"{thread}.json").read_text())
    assert file == server.http.get(f"/api/sessions/{thread}").json()
    return [turn.text for turn in prompt if turn.role == "assistant"]


def test_a_turn_on_another_server_is_seen(pair, sim, thread):
    here, there = pair
    answers = talk(here, thread)

    there.ask(script(Reply("Elsewhere.")), thread)

    assert answers_known_to(here, sim, thread) == [*answers, "Elsewhere."]


def test_an_edit_that_keeps_a_messages_id_is_seen(pair, sim, thread):
    here, _ = pair
    answers = talk(here, thread)
    first = here.http.get(f"/threads/{thread}/state").json()["values"]["messages"][1]
    edit = {"values": {"messages": [{"type": "ai", "id": first["id"], "content": "Edited."}]}}

    here.http.post(f"/threads/{thread}/state", json=edit).raise_for_status()

    assert answers_known_to(here, sim, thread) == ["Edited.", *answers[1:]]


def test_a_fork_leaves_the_later_turns_out(pair, sim, thread):
    here, _ = pair
    answers = talk(here, thread)
    fork = here.http.get(f"/threads/{thread}/state").json()["checkpoint"]
    here.ask(script(Reply("Dropped.")), thread)
    asked = {"messages": [{"type": "human", "content": script(Reply("Forked."))}]}
    run = {"assistant_id": "agent", "checkpoint": fork, "input": asked}

    here.http.post(f"/threads/{thread}/runs/wait", json=run).raise_for_status()

    assert answers_known_to(here, sim, thread) == [*answers, "Forked."]


def test_a_thread_that_another_server_deleted_starts_afresh(pair, sim, thread):
    here, there = pair
    talk(here, thread)

    there.http.delete(f"/api/sessions/{thread}").raise_for_status()
    answers = talk(here, thread, "Anew")

    assert answers_known_to(here, sim, thread) == answers
    assert answers_known_to(there, sim, thread) == [*answers, "Fine."]


def test_what_is_remembered_is_what_was_stored(pair, sim, thread):
    here, there = pair
    talk(here, thread)
    here.ask(script(Reply(calls=[search("tides")]), Reply("Found.", reasoning="Hm.")), thread)
    with here.asking(pausing(new_id()), thread) as response:
        take(events_of(response), 20)
        cancel(here, response.headers["X-Run-Id"])

    remembered = prompt_of_next_turn(here, sim, thread)
    stored = prompt_of_next_turn(there, sim, thread)

    assert remembered == stored[: len(remembered)]
    assert len(remembered) == 2 * TURNS + 7
