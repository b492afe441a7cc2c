"""The OpenAPI document, and requests that Schemathesis makes up from it.

`FUZZ_EXAMPLES=100 pytest tests/web/test_openapi.py --timeout 0` searches for longer.
"""

import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.frontends import CONFIG, GRAPH, PIXEL, shop  # noqa: F401
from tests.support.server import new_id

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 2))
TOKEN = "an-admin-token-for-tests"
CONFORMANCE = [status_code_conformance, content_type_conformance, response_schema_conformance]
# ChatAgents and LangServe answer with 500 if the model that a request names cannot be used.
INTENDED = {"model_not_found"}
AWKWARD = ["\0", "a\0b", "\ud83c", "\u2028\x85\r", "🌊", " ", "%", "x" * 300]


@pytest.fixture(scope="module")
def server(serve_for_module, new_database, shop):  # noqa: F811
    env = {"SHOP": shop.url, "TAILRACE_TOKEN": TOKEN, "TAILRACE_DATABASE_URL": new_database()}
    return serve_for_module(files={"tailrace.toml": CONFIG, "notes.py": GRAPH}, env=env)


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def without_hosts(value, name=""):
    """The server fetches URLs. Here each is a `data:` one, and no other text has a scheme."""
    if isinstance(value, dict):
        return {key: without_hosts(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_hosts(item, name) for item in value]
    if isinstance(value, bytes):
        return value.replace(b":", b";")
    if isinstance(value, str):
        return PIXEL if "url" in name else value.replace(":", ";")
    return value


def things_that_exist(server):
    """By the names that requests have for them. Made-up ids would get no further than a 404."""
    run_id = server.post("Hi", thread := new_id()).headers["X-Run-Id"]
    state = server.http.get(f"/threads/{thread}/state").json()
    file = server.http.post("/v3/agent/files", files={"file": ("a.txt", b"a")}).json()
    human = [{"type": "human", "content": "Hi"}]
    return {
        **dict.fromkeys(["agent", "assistant_id", "model"], ("agent", "agent", "notes")),
        **dict.fromkeys(["thread_id", "session_id", "chat_id", "conversation_id"], (thread,)),
        "run_id": [run_id],
        "file_id": [file["file_id"]],
        "checkpoint_id": [state["checkpoint_id"]],
        "config_hash": ["N4XyA"],  # {}
        "agent_type": ["fast"],
        "input": [{"messages": human}, "Hi"],
        "inputs": [[{"messages": human}]],
    }


def steered(value, known, random, name=""):
    if name in known and random.random() < 0.8:
        return random.choice(known[name])
    if isinstance(value, dict):
        return {key: steered(item, known, random, key) for key, item in value.items()}
    if isinstance(value, list):
        return [steered(item, known, random) for item in value]
    return random.choice(AWKWARD) if isinstance(value, str) and random.random() < 0.1 else value


def failures_of(operation, server, known):
    found = []
    cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=[*HealthCheck])
    @given(cases, st.randoms(use_true_random=True))
    def send(case, random):
        for name in case.path_parameters.keys() & known.keys() if case.path_parameters else ():
            if random.random() < 0.9:
                case.path_parameters[name] = random.choice(known[name])
        asked = case.as_transport_kwargs(base_url=server.url)
        # Past Schemathesis, which cannot hold a lone surrogate.
        for part in asked.keys() & {"json", "data"}:
            asked[part] = without_hosts(steered(asked[part], known, random))
        asked["headers"] = {
            name: value
            for name, value in asked["headers"].items()
            if name.lower() == "content-type" or random.random() < 0.2
        } | {"Authorization": f"Bearer {TOKEN}"}
        response = requests.request(**asked, allow_redirects=False, timeout=60)
        sent = f"{case.method} {response.url} {response.request.body!a:.1000}"
        if response.status_code >= 500 and not any(code in response.text for code in INTENDED):
            found.append(f"{response.text} {sent}")
        elif "event-stream" not in str(response.headers.get("content-type")):
            try:
                case.validate_response(response, checks=CONFORMANCE)
            except BaseException as failure:
                found.append(f"{getattr(failure, 'exceptions', failure)!s:.300} {sent}")

    send()
    return found


def test_every_operation_is_described(document):
    for path, operations in document["paths"].items():
        for operation in operations.values():
            replies = operation["responses"]
            assert operation["summary"] and operation["tags"], path
            assert replies["4XX"]["content"]["application/json"]["schema"], path
            assert "Retry-After" in replies["5XX"]["headers"], path
            assert "200" not in replies or replies["200"]["content"], path
            assert (operation.get("security") == []) is (path == "/health")
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    schemathesis.openapi.from_dict(document).validate()


def test_no_summary_is_only_a_functions_name(document):
    """FastAPI's default is that name in title case."""
    summaries = [each["summary"] for path in document["paths"].values() for each in path.values()]

    assert [summary for summary in summaries if summary.istitle()] == []


def test_no_made_up_request_breaks_the_server_or_the_document(server, document):
    found, known = [], things_that_exist(server)
    for result in schemathesis.openapi.from_dict(document).get_all_operations():
        found += failures_of(operation := result.ok(), server, known)
        if operation.method == "delete":
            known = things_that_exist(server)

    assert not found, "\n".join(found)
    # The graph `notes` expects a message, and it is right that a run without one fails.
    tracebacks = (line for line in server.log.splitlines() if "Traceback" in line)
    assert [line for line in tracebacks if "notes.py" not in line] == []
