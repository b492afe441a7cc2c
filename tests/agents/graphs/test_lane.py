"""A graph that knows nothing of Tailrace takes the fast lane, or its run says why not."""

from pathlib import Path

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id, wait_until

ON_THE_LANE = [
    *("stock", "deep", "middleware", "anew", "configurable", "responses", "azure", "groq"),
    *("retrying", "sync", "sync_on_the_loop", "own_loop"),
]
OFF_THE_LANE = {
    "astream": ("read_by_node", ""),
    "stream": ("read_by_node", ""),
    "handler": ("handler_wants_tokens", "Typist"),
    "subclass": ("unknown_model", "Mine"),
    "own_callbacks": ("own_callbacks", ""),
    "unstreamed": ("not_streamed", ""),
}
NAMES = [
    *ON_THE_LANE,
    *OFF_THE_LANE,
    "falling_back",
    "threads_on_the_loop",
    "batch",
    "bound",
    "cached",
]
ANSWER = "One two three."


def files(*names):
    return {name: Path(__file__).with_name(name).read_text() for name in names}


@pytest.fixture(scope="module")
def start(serve_for_module, sim):
    def start(**env):
        azure = {"AZURE_OPENAI_ENDPOINT": sim.url, "AZURE_OPENAI_API_KEY": "key"}
        graphs = [f"--graph={name}=lane_graphs.py:{name}" for name in NAMES]
        return serve_for_module(*graphs, files=files("lane_graphs.py"), env=azure | env)

    return start


@pytest.fixture(scope="module")
def project(start):
    return start()


def turn(talk, *replies, text="Hello"):
    """The answer's pieces as they streamed, and the run's model calls."""
    with talk.asking(script(*replies or [Reply(ANSWER)], text=text)) as (run_id, events):
        events = list(events)
    assert "error" not in [event["type"] for event in events], talk.server.log
    reply = talk.server.http.get(f"/api/runs/{run_id}/model-calls").raise_for_status()
    pieces = [event["content"] for event in events if event["type"] == "chatbot"]
    return pieces, reply.json()["model_calls"]


def lanes(calls):
    return [call["lane"] for call in calls]


@pytest.mark.parametrize("name", ON_THE_LANE)
def test_it_streams_on_the_lane(project, chat, name):
    talk = chat(name, project)

    pieces, calls = turn(talk)

    assert pieces == ["One", " two", " three."]
    assert lanes(calls) == ["taken"]
    assert talk.history()[-1] == ("assistant", ANSWER)


@pytest.mark.parametrize("name", ["stock", "deep", "middleware"])
def test_a_tool_loop_takes_it_at_each_step(project, chat, sim, name):
    query = f"{new_id()} and more words"

    pieces, calls = turn(
        chat(name, project), Reply(calls=[Call("look", query=query)]), Reply(ANSWER)
    )

    assert ("".join(pieces), lanes(calls)) == (ANSWER, ["taken", "taken"])
    assert sim.seen(query)[-1].turns[-1].text == query


def test_a_fallback_takes_it(project, chat):
    pieces, calls = turn(chat("falling_back", project))

    assert ("".join(pieces), lanes(calls)) == (ANSWER, ["not_streamed", "taken"])


def test_a_handler_that_is_bound_to_the_graph_is_called_once(project, chat):
    assert lanes(turn(chat("bound", project))[1]) == ["taken"]
    assert (project.folder / "tally").read_text() == "blue "


def test_a_node_may_block_the_loop_while_threads_call_models(project, chat):
    assert lanes(turn(chat("threads_on_the_loop", project))[1]) == ["taken", "taken"]


@pytest.mark.parametrize("name", OFF_THE_LANE)
def test_any_other_call_behaves_as_ever_and_says_why(project, chat, name):
    pieces, [call] = turn(chat(name, project), text=(file := new_id()))

    assert "".join(pieces) == ANSWER
    assert (call["lane"], call["lane_cause"]) == OFF_THE_LANE[name]
    assert call["usage"]["output_tokens"] > 0
    if name in ("astream", "stream", "handler"):
        assert (project.folder / file).read_text() == "One| two| three."


def test_the_runs_page_says_why_too(project, chat):
    talk = chat("subclass", project)
    turn(talk)
    [run] = project.runs(thread_id=talk.thread)

    page = project.http.get(f"/console/runs/{run['id']}").text

    assert "off the fast lane, which does not cover Mine" in page


def test_an_answer_from_a_cache_is_listed_and_costs_nothing(project, chat):
    (first, _), (second, [call]) = (turn(chat("cached", project)) for _ in range(2))

    assert "".join(second) == "".join(first) != ""
    assert (call["lane"], call["usage"]["cost"]) == ("not_streamed", 0)


def test_a_batch_stays_off_it(project, chat):
    assert lanes(turn(chat("batch", project))[1]) == ["batch", "batch"]


def test_a_stop_hangs_up_on_a_sync_call(project, chat, sim):
    talk, marker = chat("sync", project), new_id()
    with talk.asking(script(Reply(tokens=100_000, pace=0.005), text=marker)) as (run_id, events):
        next(events)
        talk.stop(run_id)

    assert sim.wait_for(lambda: sim.seen(marker)[0].disconnected)
    calls = project.http.get(f"/api/runs/{run_id}/model-calls").json()["model_calls"]
    assert lanes(calls) == ["taken"]


def test_it_can_be_turned_off(start, chat):
    server = start(TAILRACE_FAST_LANE="0")

    pieces, calls = turn(chat("stock", server))
    checked = server.command("check", "--graph=lane_graphs.py:stock")

    assert (pieces, lanes(calls)) == (["One", " two", " three."], ["turned_off"])
    assert "TAILRACE_FAST_LANE turns it off" in checked.stdout


def test_check_tries_each_model(project):
    checked = project.command("check", "--graph=lane_graphs.py:stock")

    assert checked.returncode == 0, checked.stdout
    assert checked.stdout.count("Its tokens take the lane.") == 5


def test_check_fails_if_a_library_goes_around_it(serve):
    around = """
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from lane_graphs import stock

ChatAnthropic.agenerate = getattr(BaseChatModel.agenerate, "__wrapped__", BaseChatModel.agenerate)
"""
    server = serve(files=files("lane_graphs.py") | {"around.py": around}, start=False)

    checked = server.command("check", "--graph=around.py:stock")

    assert checked.returncode == 1
    assert checked.stdout.count("Its tokens do not take the lane") == 1


def test_tracers_see_a_call_on_the_lane_whole(serve, chat):
    server = serve("--graph=traced_graph.py:agent", files=files("traced_graph.py"))
    spans = server.folder / "spans"

    def traced(scope, text):
        lines = spans.read_text().splitlines()
        return any(scope in line.split()[0] and text in line for line in lines)

    pieces, calls = turn(chat("agent", server), Reply(tokens=3))

    assert (pieces, lanes(calls)) == (["w0 ", "w1 ", "w2 "], ["taken"])
    wait_until(lambda: traced("instrumentation.httpx", "/v1/responses"), timeout=5)
    wait_until(lambda: traced("langfuse", "completion_start_time"), timeout=5)
    for scope in "langfuse", "openinference", "instrumentation.openai":
        wait_until(lambda scope=scope: traced(scope, "w0 w1 w2"), timeout=5)
