"""`PIIMiddleware` on the user's own message."""

import json

import pytest

from tests.agents.answers.clients import CHAT_WIRES, Client

CARD = "4111 1111 1111 1111"


def is_found(server, client, text):
    return client.thread in server.http.get("/console/conversations", params={"search": text}).text


def assert_card_is_gone(server, client):
    session = server.http.get(f"/api/sessions/{client.thread}").json()
    files = [file.read_text() for file in server.data.rglob(f"*{client.thread}*.json")]
    assert files or client.wire != "stream_agent"
    kept = [session, files, client.state(), repr(client.stored_inputs())]
    assert "4111 1" not in json.dumps(kept)
    assert is_found(server, client, "Pay [REDACTED") or is_found(server, client, "was blocked")
    assert not is_found(server, client, "4111 1111")


@pytest.mark.parametrize("wire", CHAT_WIRES)
def test_all_that_is_kept_takes_the_redaction(server, wire):
    client = Client(server, "redacting", wire)
    client.ask(f"Pay {CARD}")
    client.ask("Thanks")
    assert client.history("user") == ["Pay [REDACTED_CREDIT_CARD]", "Thanks"]
    title = server.http.get(f"/api/sessions/{client.thread}").json()["title"]
    assert title == "Pay [REDACTED_CREDIT_CARD]"
    assert not client.has_forked()
    assert_card_is_gone(server, client)


@pytest.mark.parametrize("wire", CHAT_WIRES)
def test_a_block_has_its_code_and_the_next_turn_works(server, wire):
    client = Client(server, "blocking", wire)
    client.send(f"Pay {CARD}")
    client.turn.send(server)  # a retry
    [blocked, *_] = server.runs(thread_id=client.thread)
    assert blocked["error"]["code"] == "content_blocked"
    assert "".join(client.ask("tides")).endswith("The answer to tides is here.")
    assert "was blocked" in client.history("user")[0]
    assert_card_is_gone(server, client)


@pytest.mark.parametrize("agent", ["redacting", "blocking"])
def test_the_consoles_longer_title_takes_it_too(server, thread, agent):
    body = {"thread_id": thread, "agent": agent, "content": f"{'Please ' * 9}pay {CARD}"}
    server.http.post("/console/messages", json=body).raise_for_status()
    assert "4111" not in server.http.get(f"/api/sessions/{thread}").json()["title"]
