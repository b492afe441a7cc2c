import pytest

from tailrace.testing import Reply, script
from tests.support.server import events_of, new_id
from tests.support.tokens import bearer, issue
from tests.support.turns import prompt_of_next_turn, rejoin, search

SKILL = "---\nname: manners\ndescription: How to be polite.\n---\nSay please.\n"


@pytest.fixture(scope="module")
def source(serve_for_module):
    server = serve_for_module(files={"manners/SKILL.md": SKILL})
    server.thread, server.token = f"{new_id()} é", issue(server, "owner", owner="acme")
    for number in range(4):
        message = script(Reply(calls=[search("x")]), Reply(f"Answer\0{number}."))
        server.last = server.post(message, server.thread)
    server.ask("Hello", "theirs", bearer(server.token))
    upload = server.http.post(
        "/v3/agent/files", files={"file": ("a.txt", b"Text")}, headers=bearer(server.token)
    )
    server.file_id = upload.raise_for_status().json()["file_id"]
    assert server.command("skill", "add", "manners").returncode == 0
    assert "Exported 2 conversations" in server.command("export", "all.tailrace").stdout
    return server


def test_everything_moves_to_another_database(source, serve, database_url, sim):
    target = serve(env={"TAILRACE_DATABASE_URL": database_url})
    archive = str(source.folder / "all.tailrace")

    done = target.command("import", archive)

    assert done.stdout == "Imported 2 conversations.\n"
    assert "100%" in done.stderr
    assert target.runs() == source.runs()
    assert target.history(source.thread) == source.history(source.thread)
    assert rejoin(target, source.last.headers["x-run-id"]) == list(events_of(source.last))
    assert len(prompt_of_next_turn(target, sim, source.thread)) == 17
    theirs = bearer(source.token)
    assert target.http.get("/api/sessions/theirs", headers=theirs).status_code == 200
    assert (
        target.http.get(f"/v3/agent/files/{source.file_id}", headers=theirs).json()["size_bytes"]
        == 4
    )
    assert "manners" in target.command("skill", "list").stdout

    assert "Imported 0 conversations. Skipped 2" in target.command("import", archive).stdout
    assert len(target.history(source.thread)) == 10
    assert "Exported 1 conv" in target.command("export", "--owner", "acme", "acme.tailrace").stdout
    assert source.thread.encode() not in (target.folder / "acme.tailrace").read_bytes()


def test_nothing_is_overwritten_or_misread(source):
    assert "exists already" in source.command("export", "all.tailrace").stderr
    assert "not an archive" in source.command("import", "manners/SKILL.md").stderr
