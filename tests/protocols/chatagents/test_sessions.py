import json
from datetime import datetime
from urllib.parse import quote

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id, text_of


def session_file(server, name):
    return json.loads((server.data / "sessions" / f"{name}.json").read_text())


def path_of(thread):
    return "/api/sessions/" + quote(thread, safe="")


def test_health(server):
    assert server.http.get("/health").json()["status"] == "healthy"


def test_a_turn_is_in_its_file_when_the_stream_ends(server, thread):
    replies = Reply(calls=[Call("TavilySearch", query="tides")]), Reply("月亮。")
    message = script(*replies, text="  Why are there\ntides on the coast of Brittany?")
    streamed = server.ask(message, thread)

    saved = session_file(server, thread)
    assert saved == server.http.get(path_of(thread)).json()
    assert [*saved] == ["session_id", "title", "created_at", "updated_at", "messages"]
    assert saved["title"] == "Why are there tides on the coa..."
    question, answer = saved["messages"]
    assert datetime.fromisoformat(question.pop("timestamp")).tzinfo is None
    assert question == {"role": "user", "content": message}
    assert (answer["role"], answer["content"]) == ("assistant", "月亮。")
    assert answer["tool_calls"] == [e | {"type": e["type"][5:]} for e in streamed[:2]]
    assert "月亮" in (server.data / "sessions" / f"{thread}.json").read_text()


def test_what_the_streamlit_ui_does(server, thread):
    created = server.http.post("/api/sessions", json={"session_id": thread, "title": thread})
    assert (created.status_code, created.json()["messages"]) == (200, [])
    server.ask("First question", thread)
    server.ask("Another", newer := new_id())

    listed = server.http.get("/api/sessions").json()["sessions"]
    assert [s["session_id"] for s in listed[:2]] == [newer, thread]
    assert (listed[1]["title"], listed[1]["message_count"]) == ("First question", 2)

    assert server.http.put(path_of(thread), json={"title": "Tides"}).json()["success"]
    assert server.http.get("/api/sessions").json()["sessions"][0]["title"] == "Tides"
    assert session_file(server, thread)["title"] == "Tides"

    again = server.http.post("/api/sessions", json={"session_id": thread}).json()
    assert (again["title"], len(again["messages"])) == ("Tides", 2)


def test_unknown_sessions(server, thread):
    assert server.http.get(path_of(thread)).status_code == 404
    assert server.http.put(path_of(thread), json={"title": "x"}).status_code == 404
    assert server.http.delete(path_of(thread)).json()["success"] is True


def test_delete_removes_everything_of_the_thread(server, sim, thread):
    secret = new_id()
    replies = Reply(calls=[Call("TavilySearch", query=secret)]), Reply(secret)
    run_id = server.post(script(*replies, text=secret), thread).headers["x-run-id"]
    assert server.files_containing(secret)

    assert server.http.delete(path_of(thread)).status_code == 200

    assert server.files_containing(secret) == server.files_containing(thread) == []
    assert server.http.get(f"/api/runs/{run_id}").status_code == 404
    server.ask(fresh := new_id(), thread)
    assert [turn.text for turn in sim.seen(fresh)[0].turns] == [fresh]


def test_any_thread_id_is_safe(serve):
    server = serve(files={"data/sessions/index.json": '{"sessions": []}'})
    ids = [
        "../x",
        "/etc/x",
        "a/b",
        "a\\b",
        "index",
        "..x",
        "CON",
        "会话 🙂",
        "Case",
        "case",
        "n\0l",
        "x" * 256,
    ]
    for thread in ids:
        server.ask(f"About {thread!r}", thread)

    files = [file for file in server.folder.rglob("*.json") if file.name != "index.json"]
    assert {file.parent for file in files} == {server.data / "sessions"}
    assert len({file.name.casefold() for file in files}) == len(ids)
    assert sorted(json.loads(file.read_text())["session_id"] for file in files) == sorted(ids)
    assert session_file(server, "index") == {"sessions": []}
    for thread in ids:
        assert server.history(quote(thread, safe=""))[0] == ("user", f"About {thread!r}")
        server.http.delete(path_of(thread))
    assert [file.name for file in (server.data / "sessions").iterdir()] == ["index.json"]


OLD = {
    "session_id": "old",
    "title": "An old chat",
    "created_at": "2025-12-20T23:36:18.458651",
    "updated_at": "2025-12-20T23:37:00.000001",
    "messages": [
        {"role": "user", "content": "My cat is Miso.", "timestamp": "2025-12-20T23:36:18.458651"},
        {"role": "user", "content": "Hello?", "timestamp": "2025-12-20T23:36:40.000001"},
        {"role": "assistant", "content": "Noted.", "timestamp": "2025-12-20T23:37:00.000001"},
    ],
}


@pytest.fixture(scope="module")
def migrated(serve_for_module):
    as_notepad_saves = "\ufeff" + json.dumps(OLD | {"session_id": "bom"}, indent=2).replace(
        "\n", "\r\n"
    )
    files = {"old": json.dumps(OLD), "bom": as_notepad_saves, "broken": "{", "index": "{}"}
    return serve_for_module(
        files={f"data/sessions/{name}.json": text for name, text in files.items()}
    )


def test_chatagents_files_are_imported_and_the_model_sees_them(migrated, sim, thread):
    assert migrated.http.get("/api/sessions/old").json() == OLD
    assert migrated.history("bom") == migrated.history("old")

    migrated.ask(thread, "old")

    seen = " ".join(turn.text for turn in sim.seen(thread)[0].turns)
    assert seen.index("Miso") < seen.index("Hello?") < seen.index("Noted.") < seen.index(thread)
    assert session_file(migrated, "old")["messages"][:3] == OLD["messages"]
    assert len(session_file(migrated, "old")["messages"]) == 5


def test_a_file_that_is_not_tailraces_is_never_touched(migrated):
    late = migrated.data / "sessions" / "late.json"
    late.write_text(content := json.dumps(OLD | {"session_id": "late"}))
    migrated.restart()

    assert migrated.http.get("/api/sessions/late").status_code == 404
    for thread in "late", "broken":
        migrated.ask("Hi", thread)
        migrated.http.delete(path_of(thread)).raise_for_status()
    assert late.read_text() == content
    assert (migrated.data / "sessions" / "broken.json").read_text() == "{"
    assert "broken.json was not imported" in migrated.log


def test_memory_lasts_across_turns_and_restarts(serve, sim, thread):
    server = serve()
    server.ask(first := script(Reply("Hello, Ada."), text="I am Ada."), thread)
    server.kill()
    (server.data / "sessions" / f"{thread}.json").unlink()
    server.start()

    assert text_of(server.ask(second := script(Reply("Ada."), text=thread), thread)) == "Ada."
    assert [turn.text for turn in sim.seen(thread)[-1].turns] == [first, "Hello, Ada.", second]
    assert len(session_file(server, thread)["messages"]) == 4
