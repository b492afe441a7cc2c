"""What each released format stored opens whole, and its conversations go on.

`record.py` made the data, and the expected replies, with the released server itself.
"""

import json
import shutil

import pytest

from tailrace.testing import Call, Reply
from tests.support.frontends import asking, prompts, shown_to_model
from tests.support.postgres import Postgres
from tests.support.processes import shut_down
from tests.support.server import wait_until
from tests.support.shop import Shop
from tests.support.tokens import bearer
from tests.support.wires import WIRES, Turn, frames_of
from tests.upgrade.record import FORMATS, NAMED, OVERRIDES, OWN_KEY, PROJECT, read, recorded

WAYS = "sqlite", "postgresql", "archive-to-sqlite", "archive-to-postgresql"
CASES = [(folder.name, way) for folder in sorted(FORMATS.glob("[0-9]*")) for way in WAYS]
V3 = NAMED["v3"]


class Upgraded:
    """Today's server on recorded data, and the notes that came with that data."""

    def __init__(self, server, shop, notes, way):
        self.server, self.shop, self.way = server, shop, way
        self.tokens, self.threads, self.turns = notes["tokens"], notes["threads"], notes["turns"]
        server.http.headers.update(bearer(self.tokens["admin"]))
        self.expected = {each["path"]: each["reply"] for each in notes["replies"]}
        # Read now, before any test changes a thread.
        self.replies = {
            each["path"]: read(server, each["path"], self.tokens[each["token"]])
            for each in notes["replies"]
        }

    def last_run(self, name):
        return self.server.runs(thread_id=self.threads[name])[0]

    def approve(self, name, headers=None, **body):
        path = f"/api/runs/{self.last_run(name)['id']}/approve"
        return self.server.http.post(path, json=body, headers=headers)

    def answer_after(self, approval):
        run_id = approval.raise_for_status().json()["id"]
        return answer(V3, self.server.http.get(f"/api/runs/{run_id}/stream"))

    def send_again(self, name):
        return Turn(**self.turns[name]).send(self.server)

    def refunds(self, order):
        return [request["path"] for request in self.shop.seen(order)]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def upgraded(request, serve_for_module, tmp_path_factory):
    format, way = request.param
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("upgrade") / "project")
    url = None
    if way.endswith("postgresql"):
        url = request.getfixturevalue("postgres").new_database()
    with Shop() as shop:
        env = {"SHOP": shop.url, "TAILRACE_DATABASE_URL": url, "TAILRACE_LOG_RETENTION_DAYS": 1e5}
        server = serve_for_module(folder=folder, env=env, start=False)
        notes = recorded(format, "sqlite.json")
        if way == "sqlite":
            server.data.mkdir()
            (server.data / "tailrace.db").write_bytes(recorded(format, "sqlite.db"))
        elif way == "postgresql":
            Postgres.query(url, recorded(format, "postgresql.sql"))
            notes = recorded(format, "postgresql.json")
        else:
            (folder / "archive").write_bytes(recorded(format, "archive"))
            imported = server.command("import", "archive", "--trust")  # it has the graph's classes
            assert imported.returncode == 0, imported.stderr
        yield Upgraded(server.start(), shop, json.loads(notes), way)
        shut_down(server)


def answer(wire, response):
    frames = frames_of(response)
    assert wire.succeeded(frames), frames
    return wire.answer(frames)


def without_new_fields(reply, old):
    """A later version may add fields to a reply, and nothing else."""
    if isinstance(reply, dict) and isinstance(old, dict):
        return {key: without_new_fields(reply[key], old[key]) for key in old if key in reply}
    if isinstance(reply, list) and isinstance(old, list) and len(reply) == len(old):
        return list(map(without_new_fields, reply, old))
    return reply


def test_threads_runs_logs_and_files_read_as_they_did(upgraded):
    assert len(upgraded.expected) > 100
    for path, old in upgraded.expected.items():
        assert without_new_fields(upgraded.replies[path], old) == old, path


def test_a_thread_of_each_protocol_goes_on(upgraded, sim):
    for wire in WIRES:
        turn = wire.turn(upgraded.threads[wire.name], message := asking("Next."))

        assert answer(wire, turn.send(upgraded.server)) == "Next."
        question, looking, result, *rest = shown_to_model(sim, message)
        assert question.startswith(f"About {wire.name}: é\0🌊")
        assert (looking, rest) == ("Looking.", ["The Moon.", message])
        assert "tides" in result


ANSWERS = {
    "long": [f"Answer {number}." for number in range(12)],
    "retried": ["one two three"],
    "recovered": ["one two three four"],
    "forked": ["First.", "Second.", "Added."],
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_model_is_shown_the_answers_that_stand(upgraded, sim, name):
    turn = V3.turn(upgraded.threads[name], message := asking("Next."))

    assert answer(V3, turn.send(upgraded.server)) == "Next."
    said = [each.text for each in prompts(sim, message)[-1].turns if each.role == "assistant"]
    assert "".join(said).replace("\n", "") == "".join(ANSWERS[name])


@pytest.mark.parametrize("name", ["waiting", "delegated"])
def test_a_waiting_call_is_approved(upgraded, name):
    assert upgraded.answer_after(upgraded.approve(name, approve=True)) == "Done."
    assert upgraded.refunds(name) == [f"/eu/refunds/{name}"]


def test_a_waiting_run_still_needs_its_key_and_override(upgraded):
    assert "REGION" in upgraded.approve("secrets", OWN_KEY, approve=True).json()["detail"]
    assert "anthropic" in upgraded.approve("secrets", approve=True, **OVERRIDES).json()["detail"]

    approval = upgraded.approve("secrets", OWN_KEY, approve=True, **OVERRIDES)

    assert upgraded.answer_after(approval) == "Done."
    assert upgraded.refunds("secrets") == ["/us/refunds/secrets"]


def test_a_denied_call_stays_denied(upgraded):
    page = upgraded.server.http.get(f"/console/runs/{upgraded.last_run('denied')['id']}/turn")
    turn = V3.turn(upgraded.threads["denied"], asking("Next."))

    assert "Denied" in page.raise_for_status().text
    assert answer(V3, turn.send(upgraded.server)) == "Next."
    assert upgraded.refunds("denied") == []


def test_a_graph_gets_its_own_classes_back_and_its_interrupt_answered(upgraded):
    (interrupt,) = upgraded.last_run("basket")["interrupts"]

    approval = upgraded.approve("basket", decisions={interrupt["id"]: 2})

    assert upgraded.answer_after(approval) == "Apples: 3 Apples, 2 Pears"


def test_an_idempotency_key_replays_its_run(upgraded):
    run_id = upgraded.last_run("keyed")["id"]

    again = upgraded.send_again("keyed")

    assert (again.headers["X-Run-Id"], answer(V3, again)) == (run_id, "Once.")


def test_a_failed_request_sent_again_is_the_same_turn(upgraded):
    retried = upgraded.send_again("failed")
    if not V3.succeeded(frames_of(retried)):  # a simulator that has not met it fails it once
        retried = upgraded.send_again("failed")

    assert answer(V3, retried) == "Whole at last."
    roles = [role for role, _ in upgraded.server.history(upgraded.threads["failed"])]
    assert roles == ["user", "assistant"]


def test_a_run_that_was_live_is_recovered_unless_it_comes_from_an_archive(upgraded, sim):
    sim.release("crashed")
    if upgraded.way.startswith("archive"):
        (run,) = upgraded.server.runs(thread_id=upgraded.threads["crashed"])
        assert "backup" in upgraded.server.ended(run["id"])["error"]["message"]
        return

    wait_until(lambda: upgraded.last_run("crashed")["status"] == "completed")

    history = upgraded.server.history(upgraded.threads["crashed"])
    assert history[1:] == [("assistant", "one two three four")]


def test_attachments_still_reach_the_model(upgraded, sim):
    turn = V3.turn(upgraded.threads["files"], message := asking("Next."))

    assert answer(V3, turn.send(upgraded.server, bearer(upgraded.tokens["owner"]))) == "Next."
    prompt = json.dumps(sim.seen(message[:36])[-1].body)
    assert "BLUE-FACT" in prompt
    assert "iVBORw0KGgo" in prompt


def test_each_token_may_do_what_it_could(upgraded):
    def status(name, path):
        return upgraded.server.http.get(path, headers=bearer(upgraded.tokens[name])).status_code

    session = f"/api/sessions/{upgraded.threads['v3']}"
    expected = {"admin": 200, "owner": 404, "shared": 403, "revoked": 401}
    assert {name: status(name, session) for name in expected} == expected


def test_a_skill_keeps_its_published_version_and_its_draft(upgraded, sim):
    def loaded(**fields):
        message = asking(Reply(calls=[Call("load_skill", name="manners")]), "Done.")
        turn = V3.turn(message[:36], message)
        turn.body |= fields
        assert answer(V3, turn.send(upgraded.server)) == "Done."
        return shown_to_model(sim, message)[-1].strip()

    assert loaded() == "Say please."
    assert loaded(channel="tester") == "Say thank you."
