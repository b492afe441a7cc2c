"""What admission makes of a request, given the run before it."""

import asyncio

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from tailrace.access.principal import LOCAL, Principal
from tailrace.agents.agent import Secrets
from tailrace.db import open_file
from tailrace.db.tables import runs
from tailrace.errors import Conflict, InvalidRequest
from tailrace.runs.admission import Admission
from tailrace.runs.request import FROM_THE_START, RunOptions, RunRequest
from tests.support.server import new_id

ENDED = {"worker": None, "finished_at": 1.0}
STATES = {
    "live": {},
    "stopping": {"stop_requested": "keep"},
    "seen": ENDED | {"status": "completed", "delivered": True},
    "missed": ENDED | {"status": "completed"},
    "expired": ENDED | {"status": "completed", "log_kept": False},
    "waiting": ENDED | {"status": "waiting", "delivered": True},
    "failed": ENDED | {"status": "failed", "delivered": True},
    "stopped": ENDED | {"status": "stopped", "delivered": True},
}
SAME, OTHER = {}, {"text": "Other"}
KEY, OTHER_KEY = {"key": "a"}, {"key": "b"}
ANSWER = {"input": Command(resume=True)}
FORK = {"options": RunOptions(fork_from=FROM_THE_START)}
NO_THREAD = {"thread_id": None, "options": RunOptions(stateless=True)}
OVERRIDE = {"secrets": Secrets(environment={"REGION": "eu"})}
API_KEY = {"secrets": Secrets(keys={"openai": "sk"})}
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
    (SAME, "failed", {"model": "another"}, ("new", 2, 1, "running")),
    (SAME, "seen", {"agent": "another"}, Conflict),
    (KEY, "seen", KEY, REPLAY),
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
    (API_KEY, "failed", SAME, ("retry", 1, 2, "running")),
    (API_KEY, "waiting", ANSWER, InvalidRequest),
    (NO_THREAD, "live", NO_THREAD, ("new", 0, 1, "running")),
    (NO_THREAD | KEY, "seen", NO_THREAD | KEY, REPLAY),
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
        runs.change(connection, earlier.id, **{"superseded": False} | STATES[state])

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


@pytest.mark.parametrize(
    "principal", [LOCAL, Principal(owner="acme", role="owner", agents=("agent",), token_id="1")]
)
def test_a_run_stores_its_principal_and_assistant(database, principal):
    with database.transaction(write=True) as connection:
        run = runs.get(connection, admit(connection, principal).run.id)

    assert (Principal.of(run), run.assistant) == (principal, "agent")
