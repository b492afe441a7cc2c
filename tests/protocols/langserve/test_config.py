import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.errors import InvalidRequest
from tailrace.protocols.langserve.config_hash import MAX_CONFIG_LENGTH, decode_config
from tailrace.testing import Reply, script
from tests.protocols.langserve.wire import asked, log_in
from tests.support.programs import run_node


def compressed(*values):
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    return run_node("langserve", "compress.js", json.dumps(texts))


def seen_by_graph(server, path="/configured/invoke", **body):
    response = server.http.post(path, json={"input": {"value": 0}} | body)
    return response.raise_for_status().json()["output"]["value"]


def test_a_hash_decodes_to_what_lz_string_was_given():
    chance = random.Random(0)
    texts = ["".join(chance.choices('aab "é潮🌊', k=length)) for length in range(0, 400, 7)]
    configs = [{}, {"a": "a" * 5000}, *({"text": text} for text in texts)]
    assert [*map(decode_config, compressed(*configs))] == configs


@given(st.text("ABCN4Igzy059+-$ !", min_size=1))
def test_any_other_hash_is_refused(text):
    try:
        assert isinstance(decode_config(text), dict)
    except InvalidRequest as error:
        assert error.code == "invalid_config_hash"


def test_a_bad_or_huge_hash_is_a_400(runnables):
    for config_hash in "nonsense", *compressed([1], {"a": "a" * MAX_CONFIG_LENGTH}):
        response = runnables.http.post(f"/echo/c/{config_hash}/invoke", json={"input": 1})
        assert (response.status_code, response.json()["code"]) == (400, "invalid_config_hash")


@pytest.mark.parametrize("path", ["/configured/c/{}/invoke", "/configured/invoke?config_hash={}"])
def test_the_body_is_laid_over_the_hash(runnables, path):
    (config_hash,) = compressed({"configurable": {"a": "hash", "b": "hash"}})
    seen = seen_by_graph(runnables, path.format(config_hash), config={"configurable": {"b": 2}})
    assert (seen["a"], seen["b"]) == ("hash", 2)


def test_a_hash_sets_configurable_fields_and_their_schema(runnables):
    (config_hash,) = compressed({"configurable": {"template": "Shout {word}"}})
    prefix = f"/completion/c/{config_hash}"
    log = log_in(runnables.http.post(f"{prefix}/stream_log", json={"input": {"word": "hi"}}))
    assert log["logs"]["PromptTemplate"]["final_output"]["text"] == "Shout hi"
    assert runnables.http.get(f"{prefix}/input_schema").json()["required"] == ["word"]


def test_internal_keys_do_not_reach_the_graph(runnables):
    internal = {
        "checkpoint_ns": "mine",
        "checkpoint_id": "1",
        "__pregel_checkpointer": "x",
        "__pregel_task_id": "x",
        "langgraph_auth_user": "root",
    }
    config = {"configurable": internal | {"a": 1}, "callbacks": ["x"], "b": 2, "run_id": "x"}
    seen = seen_by_graph(runnables, config=config)
    assert (seen["a"], seen["b"], seen["langgraph_auth_user"]) == (1, None, None)
    assert seen["checkpoint_ns"].startswith("step:")


def test_a_graphs_context_comes_from_configurable(runnables):
    assert seen_by_graph(runnables, config=None)["language"] == "en"
    config = {"configurable": {"language": "fr", "a": 1}}
    assert seen_by_graph(runnables, config=config)["language"] == "fr"
    schema = runnables.http.get("/configured/config_schema").json()
    assert "language" in schema["$defs"]["Locale"]["properties"]


def test_a_built_in_agents_model_can_be_picked(runnables, sim, thread):
    body = asked(script(Reply("Hi."), text=thread)) | {
        "config": {"configurable": {"model": "groq"}}
    }
    assert runnables.http.post("/agent/invoke", json=body).status_code == 200
    assert [request.service for request in sim.seen(thread)] == ["groq"]
