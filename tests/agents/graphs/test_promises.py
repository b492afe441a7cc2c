"""What the engine promises holds for users' graphs, however they are built."""

import sqlite3
from contextlib import closing
from itertools import islice
from signal import SIGKILL

import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.server import events_of, new_id, text_of, wait_until

AGENTS = [
    *("stock", "fast", "classic", "streaming", "blocking", "by_hand"),
    *("added", "validated", "fields", "delta", "transcript", "nested", "nested_blocking"),
]
every_agent = pytest.mark.parametrize("agent", AGENTS)


def calls_of(server, name):
    marks = server.folder / f"{name}.calls"
    return len(marks.read_text()) if marks.exists() else 0


@every_agent
def test_a_turn_streams_once_and_is_remembered(chat, agent):
    talk, job = chat(agent), new_id()
    events = talk.ask(script(Reply(calls=[Call("work", name=job)]), Reply("All done."), text="One"))
    assert [(event["type"], event["content"]) for event in events] == [
        ("tool_start", {"name": job}),
        ("tool_end", f"did {job}"),
        ("chatbot", "All"),
        ("chatbot", " done."),
    ]
    assert talk.say(script(Reply("Again."), text="Two")) == "Again."
    assert [text for role, text in talk.history() if role != "user"] == ["All done.", "Again."]
    assert talk.remembered() == [
        ("user", "One"),
        ("tool", f"did {job}"),
        ("assistant", "All done."),
        ("user", "Two"),
        ("assistant", "Again."),
    ]


@every_agent
def test_a_stop_keeps_the_text_so_far_and_hangs_up_on_the_provider(chat, sim, agent):
    talk, gate = chat(agent), new_id()
    reply = Reply(tokens=3000, pace=0.01, gate=gate, pause_at=2)
    with talk.asking(script(reply, text="One")) as (run_id, events):
        assert text_of(islice(events, 2)) == "w0 w1 "
        assert talk.stop(run_id)["status"] == "stopped"
    sim.release(gate)
    sim.wait_for(lambda: sim.seen(gate)[0].disconnected)
    assert talk.remembered() == [("user", "One"), ("assistant", "w0 w1 ")]
    assert "CancelledError" not in talk.server.log


@every_agent
def test_a_stop_among_parallel_tools_answers_every_call(chat, zoo, agent):
    talk, quick, slow = chat(agent), new_id(), new_id()
    calls = [Call("work", name=quick), Call("work", name=slow, wait=True)]
    with talk.asking(script(Reply(calls=calls), text="One")) as (run_id, _):
        wait_until(lambda: (zoo.folder / f"did {quick}").exists() and calls_of(zoo, slow))
        talk.stop(run_id)
    (zoo.folder / f"{slow}.go").touch()
    results = [text for role, text in talk.remembered() if role == "tool"]
    assert len(results) == 2
    assert "may or may not" in results[1]
    assert results[0] == f"did {quick}"


@every_agent
def test_a_retry_goes_on_from_the_last_good_step(chat, zoo, agent):
    talk, job = chat(agent), new_id()
    talk.say(script(Reply("Hi."), text="Zero"))
    broken = Reply("Half of it.", fault=Fault(kind="cut", after=2, times=1))
    message = script(Reply(calls=[Call("work", name=job)]), broken, text="One")
    assert talk.ask(message)[-1]["type"] == "error"
    events = talk.ask(message)
    assert [event["type"] for event in events[:2]] == ["tool_start", "tool_end"]
    assert text_of(events) == "Half of it."
    assert calls_of(zoo, job) == 1
    assert talk.remembered()[2:] == [
        ("user", "One"),
        ("tool", f"did {job}"),
        ("assistant", "Half of it."),
    ]


@pytest.mark.parametrize("agent", ["stock", "nested_blocking"])
def test_a_stream_can_be_rejoined(chat, zoo, sim, agent):
    talk, gate = chat(agent), new_id()
    reply = Reply(tokens=20, gate=gate, pause_at=5)
    with talk.asking(script(reply)) as (run_id, events):
        first = list(islice(events, 3))
    with zoo.http.stream("GET", f"/api/runs/{run_id}/stream", params={"after": 3}) as rest:
        sim.release(gate)
        assert text_of([*first, *events_of(rest)]) == reply.answer


@pytest.mark.parametrize("agent", ["added", "delta", "nested"])
def test_storage_grows_with_what_is_said(chat, zoo, agent):
    talk = chat(agent)

    def size_after(turns):
        for _ in range(turns):
            talk.say(script(Reply("".join(new_id() for _ in range(55))), text=new_id()))
        query = "SELECT sum(length({})) FROM {} WHERE thread_id = ?"
        columns = {"blobs": "data", "list_edits": "data", "checkpoints": "body"}
        with closing(sqlite3.connect(zoo.data / "tailrace.db")) as database:
            return sum(
                database.execute(query.format(column, table), [talk.thread]).fetchone()[0]
                for table, column in (columns | {"checkpoint_writes": "value"}).items()
            )

    first = size_after(10)
    assert size_after(10) - first < first * 1.15


def test_after_a_crash_only_a_graph_that_asks_for_it_goes_on(serve, zoo_files, chat, sim):
    resuming = ["classic", "nested", "nested_blocking", "delta"]
    config = "".join(
        f'[agents.{name}]\ngraph = "zoo.py:{name}"\nresume_after_crash = {name in resuming}\n'
        for name in [*resuming, "fast"]
    ).lower()
    server = serve(files=zoo_files | {"tailrace.toml": config})
    talks, gate = {name: chat(name, server) for name in [*resuming, "fast"]}, new_id()
    for name, talk in talks.items():
        reply = Reply("The whole answer.", gate=gate, pause_at=1)
        with talk.asking(script(Reply(calls=[Call("work", name=name)]), reply, text="One")) as run:
            assert [*islice(run[1], 3)][-1] == {"type": "chatbot", "content": "The"}
    server.stop(SIGKILL)
    sim.release(gate)
    server.start()
    wait_until(lambda: len(server.runs(status="completed")) == len(resuming))
    for name in resuming:
        assert calls_of(server, name) == 1
        assert talks[name].remembered() == [
            ("user", "One"),
            ("tool", f"did {name}"),
            ("assistant", "The whole answer."),
        ]
    assert [run["error"]["code"] for run in server.runs(agent="fast")] == ["interrupted"]
    assert talks["fast"].remembered()[0] == ("user", "One")
