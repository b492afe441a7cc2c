"""What admission makes of a request, given the run before it."""

import asyncio
import time
from hashlib import sha256

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from tailrace.access.principal import LOCAL, Principal
from tailrace.agents.agent import AgentOptions, Secrets
from tailrace.db import open_file
from tailrace.db.tables import runs
from tailrace.errors import Conflict, InvalidRequest
from tailrace.jsontext import dumps, plain
from tailrace.runs.admission import REPLAY_SECONDS, Admission
from tailrace.runs.request import FROM_THE_START, RunOptions, RunRequest
from tests.support.server import new_id

ENDED = {"worker": None}
STATES = {
    "live": {},
    "stopping": {"stop_requested": "keep"},
    "seen": ENDED | {"status": "completed", "delivered": True},
    "missed": ENDED | {"status": "completed"},
    "missed long ago": ENDED | {"status": "completed", "finished_at": time.time() - REPLAY_SECONDS},
    "expired": ENDED | {"status": "completed", "log_kept": False},
    "waiting": ENDED | {"status": "waiting", "delivered": True},
    "failed": ENDED | {"status": "failed", "delivered": True},
    "undone": ENDED | {"status": "stopped", "undone": True},
    "stopped": ENDED | {"status": "stopped", "delivered": True},
}
SAME, OTHER = {}, {"text": "Other"}
KEY, OTHER_KEY = {"key": "a"}, {"key": "b"}
ANSWER = {"input": Command(resume=True)}
FORK = {"options": RunOptions(fork_from=FROM_THE_START)}
NO_THREAD = {"thread_id": None, "options": RunOptions(stateless=True)}
OVERRIDE = {"secrets": Secrets(environment={"REGION": "eu"})}
API_KEY = {"secrets": Secrets(keys={"openai": "sk"})}
OTHER_OVERRIDE = {"secrets": Secrets(environment={"REGION": "us"})}
BACKGROUND = {"options": RunOptions(background=True)}
OTHER_MODE = {"options": RunOptions(capture=("values",), on_disconnect="cancel", view={"a": 1})}
WITH_STATE = {"resent": "Hi", "input": {"messages": [], "topic": "tides"}}
OTHER_STATE = {"resent": "Hi", "input": {"messages": [], "topic": "waves"}}
ASKED = {
    "mode": "deep",
    "reasoning_effort": "high",
    "verbosity": "low",
    "draft_skills": True,
    "instructions": "Be brief.",
    "client_tools": [{"name": "locate"}],
    "config": {"configurable": {"tone": "dry"}},
    "context": {"tone": "dry"},
}
ANOTHER_REQUEST = [
    *({"options": RunOptions(agent=AgentOptions(**{name: ASKED[name]}))} for name in ASKED),
    {"options": RunOptions(user="bob")},
    {"options": RunOptions(interrupt_before=["tools"])},
    {"options": RunOptions(shown_state=("messages",))},
    {"checkpoint": "earlier"},
    {"model": "another"},
    OVERRIDE,
]
REPLAY = "replay"

# The first request, what became of it, the second request, and its run's kind, turn, attempt and
# status.
TABLE = [
    (SAME, "seen", OTHER, ("new", 2, 1, "running")),
    (SAME, "seen", SAME, ("new", 2, 1, "running")),
    (SAME, "expired", SAME, ("new", 2, 1, "running")),
    (SAME, "failed", OTHER, ("new", 2, 1, "running")),
    (SAME, "waiting", OTHER, ("new", 2, 1, "running")),
    (SAME, "live", OTHER, ("new", 2, 1, "queued")),
    (SAME, "live", OTHER | {"strategy": "reject"}, Conflict),
    (SAME, "live", {"same_content_is_retry": False}, ("new", 2, 1, "queued")),
    (SAME, "live", SAME, REPLAY),
    (SAME, "missed", SAME, REPLAY),
    (SAME, "failed", SAME, ("retry", 1, 2, "running")),
    (SAME, "stopped", SAME, ("retry", 1, 2, "running")),
    (SAME, "stopping", SAME, ("retry", 1, 2, "queued")),
    (SAME, "missed long ago", SAME, ("new", 2, 1, "running")),
    (BACKGROUND, "missed", SAME, ("new", 2, 1, "running")),
    (SAME, "live", OTHER_MODE, REPLAY),
    (SAME, "failed", OTHER_MODE, ("retry", 1, 2, "running")),
    (KEY, "seen", KEY | OTHER_MODE, REPLAY),
    (KEY, "missed long ago", KEY, REPLAY),
    *((SAME, "live", other, ("new", 2, 1, "queued")) for other in ANOTHER_REQUEST),
    *((SAME, "missed", other, ("new", 2, 1, "running")) for other in ANOTHER_REQUEST),
    *((SAME, "failed", other, ("new", 2, 1, "running")) for other in ANOTHER_REQUEST),
    *((KEY, "seen", KEY | other, Conflict) for other in ANOTHER_REQUEST),
    (WITH_STATE, "live", OTHER_STATE, ("new", 2, 1, "queued")),
    (WITH_STATE, "failed", OTHER_STATE, ("retry", 1, 2, "running")),
    (KEY | WITH_STATE, "failed", KEY | OTHER_STATE, Conflict),
    (KEY, "waiting", KEY | ANSWER, Conflict),
    (SAME, "seen", {"agent": "another"}, Conflict),
    (KEY, "seen", KEY, REPLAY),
    (KEY, "undone", KEY, ("new", 2, 1, "running")),
    (KEY, "failed", KEY, ("retry", 1, 2, "running")),
    (KEY, "failed", SAME, ("retry", 1, 2, "running")),
    (KEY, "failed", OTHER_KEY, ("new", 2, 1, "running")),
    (KEY, "seen", KEY | OTHER, Conflict),
    (SAME, "waiting", ANSWER, ("resume", 1, 2, "running")),
    (SAME, "failed", {"input": None}, ("resume", 1, 2, "running")),
    (SAME, "seen", OTHER | FORK, ("fork", 2, 1, "running")),
    (SAME, "waiting", ANSWER | FORK, ("fork", 2, 1, "running")),
    (FORK, "failed", FORK, ("retry", 1, 2, "running")),
    (OVERRIDE, "failed", SAME, InvalidRequest),
    (OVERRIDE, "failed", OVERRIDE, ("retry", 1, 2, "running")),
    (OVERRIDE, "failed", OTHER_OVERRIDE, ("new", 2, 1, "running")),
    (OVERRIDE, "live", SAME, ("new", 2, 1, "queued")),
    (API_KEY, "failed", SAME, ("retry", 1, 2, "running")),
    (API_KEY, "waiting", ANSWER, InvalidRequest),
    (NO_THREAD, "live", NO_THREAD, ("new", 0, 1, "running")),
    (NO_THREAD | KEY, "seen", NO_THREAD | KEY, REPLAY),
    (NO_THREAD | KEY, "failed", NO_THREAD | KEY, ("retry", 0, 2, "running")),
    (NO_THREAD | KEY, "stopped", NO_THREAD | KEY, ("retry", 0, 2, "running")),
    (NO_THREAD | KEY, "seen", NO_THREAD | KEY | OTHER, Conflict),
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    opened = open_file(tmp_path_factory.mktemp("admission") / "tailrace.db")
    yield opened
    asyncio.run(opened.close())


def admit(connection, principal, text="Hi", key=None, model="model", **fields):
    usual = {"agent": "agent", "thread_id": "thread", "input": {"messages": [HumanMessage(text)]}}
    request = RunRequest(principal=principal, protocol="v3", idempotency_key=key, **usual | fields)
    admission = Admission(request, model, "worker", 10, lambda _: False, lambda _: None)
    return admission.decide(connection)


@pytest.mark.parametrize(("first", "state", "second", "expected"), TABLE)
def test_a_second_request(database, first, state, second, expected):
    principal = Principal(owner=new_id(), role="owner")
    with database.transaction(write=True) as connection:
        earlier = admit(connection, principal, **first).run
        runs.change(connection, earlier.id, **{"finished_at": time.time()} | STATES[state])

        if isinstance(expected, type):
            with pytest.raises(expected):
                admit(connection, principal, **second)
            return
        admitted = admit(connection, principal, **second)
        run = runs.get(connection, admitted.run.id)

    if expected == REPLAY:
        assert (admitted.is_new, run.id) == (False, earlier.id)
    else:
        assert (run.kind, run.turn, run.attempt, run.status) == expected
        assert run.origin == (earlier.id if run.kind == "retry" else run.id)


def test_a_turn_of_format_1_is_retried_in_any_mode_again_and_again(database):
    asked = {"messages": [plain(HumanMessage("Hi")) | {"id": None}]}
    stored = sha256(dumps(["agent", "thread", asked, ["model", "fast", ["updates"]]])).digest()[:16]
    principal = Principal(owner=new_id(), role="owner")
    with database.transaction(write=True) as connection:
        first = admit(connection, principal, key="a", options=RunOptions(capture=("updates",))).run
        runs.change(connection, first.id, fingerprint=stored, **STATES["failed"])
        with pytest.raises(Conflict):
            admit(connection, principal, **KEY | OTHER)

        for fields in OTHER_MODE, KEY, SAME:
            retry = admit(connection, principal, **fields).run
            assert (retry.kind, retry.origin) == ("retry", first.id)
            runs.change(connection, retry.id, **STATES["failed"])


def test_the_order_of_keys_makes_no_other_request(database):
    principal = Principal(owner=new_id(), role="owner")
    with database.transaction(write=True) as connection:
        for context in {"a": 1, "b": 2}, {"b": 2, "a": 1}:
            options = RunOptions(agent=AgentOptions(context=context))
            admitted = admit(connection, principal, options=options)

    assert not admitted.is_new


@pytest.mark.parametrize(
    "principal", [LOCAL, Principal(owner="acme", role="owner", agents=("agent",), token_id="1")]
)
def test_a_run_stores_its_principal_and_assistant(database, principal):
    with database.transaction(write=True) as connection:
        run = runs.get(connection, admit(connection, principal).run.id)

    assert (Principal.of(run), run.assistant) == (principal, "agent")
