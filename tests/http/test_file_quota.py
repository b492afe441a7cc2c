"""What an owner's files may take up, and how the owner gets room again."""

from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.testing import Fault, Reply, script
from tests.support.frontends import GRAPH
from tests.support.server import new_id
from tests.support.tokens import bearer
from tests.support.v3 import V3

FILES = "/v3/agent/files"
QUOTA = 20_000
OVER_HALF = 12_000


@pytest.fixture(scope="module")
def start(serve_for_module, new_database):
    def start():
        env = {"TAILRACE_DATABASE_URL": new_database(), "TAILRACE_MAX_OWNER_FILE_BYTES": QUOTA}
        config = '[agents.agent]\ntools = ["web"]\n[agents.notes]\ngraph = "notes.py:graph"\n'
        return serve_for_module(env=env, files={"notes.py": GRAPH, "tailrace.toml": config})

    return start


@pytest.fixture(scope="module")
def server(start):
    return start()


def upload(client, size):
    return client.http.post(FILES, files={"file": ("a.txt", b"a" * size)})


def with_file(text="Read it"):
    url = f"data:text/plain;base64,{b64encode(b'b' * OVER_HALF).decode()}"
    return [text, {"type": "file", "url": url, "filename": "b.txt"}]


def test_an_owner_at_the_limit_is_refused_until_it_deletes_a_file(server):
    owner = V3(server, owner=new_id())
    first = upload(owner, QUOTA).raise_for_status().json()["file_id"]

    refused = upload(owner, 1)

    assert (refused.status_code, refused.json()["code"]) == (413, "file_quota_exceeded")
    assert "20,000 bytes (TAILRACE_MAX_OWNER_FILE_BYTES)" in refused.text
    assert len(owner.http.get(FILES).json()["files"]) == 1
    assert owner.ask("Read it", new_id(), attachment_file_ids=[first])
    assert upload(V3(server, owner=new_id()), QUOTA).status_code == 200
    owner.http.delete(f"{FILES}/{first}").raise_for_status()
    assert upload(owner, QUOTA).status_code == 200


def test_tiny_files_count_too_also_when_they_come_at_once_to_two_servers(server, serve):
    owner = new_id()
    twin = serve(folder=server.folder, env=server.environment)
    clients = [V3(server, owner=owner), V3(twin, owner=owner)] * 5
    with ThreadPoolExecutor(len(clients)) as pool:
        statuses = sorted(pool.map(lambda client: upload(client, 1).status_code, clients))

    assert statuses == [200] * 4 + [413] * 6


@pytest.mark.parametrize(("agent", "named"), [("agent", True), ("agent", False), ("notes", True)])
def test_a_file_in_a_message_counts_until_its_conversation_is_deleted(server, agent, named):
    owner = V3(server, owner=new_id(), agent=agent)
    run_id = owner.post(with_file(), new_id() if named else None).headers["X-Run-Id"]
    thread = owner.http.get(f"/api/runs/{run_id}").json()["thread_id"]

    assert owner.post(with_file(), refused := new_id()).status_code == 413
    assert owner.http.get(f"/threads/{refused}").status_code == 404
    assert upload(owner, OVER_HALF).status_code == 413
    assert owner.ask("Without a file", thread)
    owner.http.delete(f"/threads/{thread}").raise_for_status()
    assert upload(owner, QUOTA).status_code == 200


@pytest.mark.parametrize("thread", ["named", None])
def test_a_retry_does_not_count_its_file_again(server, thread):
    owner, key = V3(server, owner=new_id()), {"Idempotency-Key": "1"}
    message = with_file(
        script(Reply("one two", fault=Fault(kind="cut", after=1, times=1)), text=new_id())
    )
    ends = [owner.ask(message, thread, key)[-1]["metadata"]["status"] for _ in range(2)]

    assert ends[0] != ends[1] == "completed"


def test_the_operator_makes_room_for_a_shared_token(server):
    page = V3(server, "shared")
    upload(page, QUOTA).raise_for_status()
    assert upload(page, 1).status_code == 413

    made = server.command("token", "create", "--admin", "--owner", "shared:agent")
    admin = bearer(made.stdout.strip())
    (file,) = server.http.get(FILES, headers=admin).json()["files"]
    server.http.delete(f"{FILES}/{file['file_id']}", headers=admin).raise_for_status()

    assert upload(page, 1).status_code == 200


def test_imported_files_count_once(server, start):
    owner, target = new_id(), start()
    upload(V3(server, owner=owner), OVER_HALF).raise_for_status()
    server.command("export", "--owner", owner, "one.tailrace").check_returncode()
    for _ in range(2):
        target.command("import", server.folder / "one.tailrace").check_returncode()

    moved = V3(target, owner=owner)
    assert upload(moved, QUOTA - OVER_HALF + 1).status_code == 413
    assert upload(moved, QUOTA - OVER_HALF).status_code == 200
