"""Backups made beside a busy server, and what restoring them leaves."""

import json
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from tailrace.testing import Call, Reply, script
from tests.support.server import new_id
from tests.support.shop import Shop
from tests.support.tokens import bearer, issue
from tests.support.turns import prompt_of_next_turn

AGENTS = """
[agents.agent]
tools = ["pay"]
[agents.cart]
graph = "cart.py:graph"
[tools.pay]
type = "http"
method = "POST"
url = "${SHOP}/pay"
parameters = { amount = "number" }
"""
CART = """
from langgraph.graph import MessagesState, StateGraph

class Voucher:
    pass

class State(MessagesState):
    cart: list
    voucher: object

def add(state):
    item = state["messages"][-1].text
    return {"cart": [item], "voucher": Voucher() if item == "voucher" else None}

graph = StateGraph(State).add_node(add).set_entry_point("add")
"""
FILES = {"tailrace.toml": AGENTS, "cart.py": CART}
SECRET = "a secret of the lost database"
OLD = {
    "session_id": "old",
    "created_at": "2025-12-20T23:36:18.458651",
    "updated_at": "2025-12-20T23:37:00.000001",
    "messages": [{"role": "user", "content": "My cat is Miso."}],
}


def start_run(server, thread, agent, text, route="runs"):
    body = {"assistant_id": agent, "input": {"messages": [{"role": "user", "content": text}]}}
    body |= {"if_not_exists": "create", "multitask_strategy": "enqueue"}
    return server.http.post(f"/threads/{thread}/{route}", json=body).raise_for_status().json()


def paying(gate=None):
    return script(
        Reply("Paying", calls=[Call("pay", amount=10)], gate=gate), Reply("Paid."), text=new_id()
    )


@pytest.fixture(scope="module")
def lost(serve_for_module, sim):
    """A stopped server, with backups made while one run streamed, one was held and one queued."""
    with Shop() as shop:
        server = serve_for_module(files=FILES, env={"SHOP": shop.url})
        server.shop, server.token = shop, issue(server, "owner", owner="acme")
        server.ask(SECRET, "mine")
        server.ask(SECRET, "theirs", bearer(server.token))
        start_run(server, "cart", "cart", "apples", "runs/wait")
        streaming = start_run(server, "busy", "agent", script(Reply(tokens=20_000, pace=0.005)))
        held, queued = (start_run(server, "pay", "agent", m) for m in (paying("pay"), paying()))
        server.live = [run["run_id"] for run in (streaming, held, queued)]

        assert server.command("export", "exported").returncode == 0
        with closing(sqlite3.connect(server.data / "tailrace.db")) as database:
            database.execute("VACUUM INTO ?", [str(server.folder / "vacuumed")])

        assert server.run(streaming["run_id"])["status"] == "running"
        sim.release("pay")
        server.ended(queued["run_id"])
        server.ask("After the backup", "mine")
        server.kill()
        yield server


@pytest.mark.parametrize(("backup", "first"), [("exported", "server"), ("vacuumed", "import")])
def test_a_restore_in_either_order_keeps_state_and_repeats_nothing(lost, serve, sim, backup, first):
    server = serve(files=FILES, env={"SHOP": lost.shop.url}, start=False)
    shutil.copytree(lost.data / "sessions", server.data / "sessions")

    if first == "server":
        server.start()
    done = server.command("import", lost.folder / backup)
    if first == "import":
        server.start()

    assert done.stdout == "Imported 5 conversations.\n"
    assert "mine.json has later messages" in done.stderr
    assert server.http.get("/threads/cart/state").json()["values"]["cart"] == ["apples"]
    assert len(server.runs(thread_id="mine")) == 1
    assert [server.ended(run)["error"]["code"] for run in lost.live] == ["interrupted"] * 3
    assert len(server.runs(thread_id="pay")) == 2
    prompt_of_next_turn(server, sim, "pay")
    assert [role for role, _ in server.history("pay")].count("user") == 3
    assert len(lost.shop.requests) == 2

    server.http.delete("/api/sessions/mine").raise_for_status()
    server.http.delete("/api/sessions/theirs", headers=bearer(lost.token)).raise_for_status()
    assert server.files_containing(SECRET) == []


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]


def test_stored_files_are_private_and_a_delete_removes_them_with_the_mirror_off(lost, serve):
    def stored(server):
        return [server.data, *server.data.glob("tailrace.db*"), *server.data.glob("sessions/**/*")]

    assert open_to_others(*stored(lost), lost.data / "sessions", lost.folder / "exported") == []
    env = {"SHOP": lost.shop.url, "TAILRACE_MIRROR_SESSIONS": 0}
    server = serve(files=FILES, env=env, start=False)
    shutil.copytree(lost.data, server.data)
    for path in stored(server):
        path.chmod(0o755)

    server.start()

    assert open_to_others(*stored(server)) == []
    server.http.delete("/api/sessions/mine").raise_for_status()
    assert not (server.data / "sessions" / "mine.json").exists()


def test_chatagents_files_that_come_later_are_named_and_can_be_imported(serve, database_url):
    server = serve(env={"TAILRACE_DATABASE_URL": database_url})
    (server.data / "sessions").mkdir(parents=True)
    (file := server.data / "sessions" / "old.json").write_text(json.dumps(OLD))

    server.restart()

    assert "not in the database: old.json" in server.log
    assert server.command("import", "data/sessions").stdout == "Imported 1 conversations.\n"
    assert server.history("old") == [("user", "My cat is Miso.")]
    server.http.delete("/api/sessions/old").raise_for_status()
    assert not file.exists()


def test_a_pickle_needs_trust_and_its_renamed_class_fails_only_its_thread(lost, serve):
    env = {"SHOP": lost.shop.url}
    source = serve(files=FILES, env=env)
    for item in "apples", "voucher":
        start_run(source, item, "cart", item, "runs/wait")
    source.command("export", archive := source.folder / "archive")
    server = serve(files=FILES | {"cart.py": CART.replace("Voucher", "Coupon")}, env=env)

    refused = server.command("import", archive)

    assert refused.returncode == 1
    assert "cart.Voucher" in refused.stderr
    assert server.http.post("/threads/count", json={}).json() == 0

    assert server.command("import", archive, "--trust").returncode == 0

    found = {t["thread_id"]: t for t in server.http.post("/threads/search", json={}).json()}
    assert found["apples"]["values"]["cart"] == ["apples"]
    assert found["voucher"]["error"]["error"] == "unreadable_state"
    state = server.http.get("/threads/voucher/state")
    failed = start_run(server, "voucher", "cart", "more", "runs/wait")["__error__"]
    assert state.status_code == 409
    for message in state.json()["detail"], failed["message"]:
        assert "'voucher'" in message
        assert "cart.Voucher" in message
    assert server.http.delete("/threads/voucher").status_code == 204


def test_an_archive_with_a_trigger_is_refused(lost, tmp_path):
    file = shutil.copyfile(lost.folder / "exported", tmp_path / "archive")
    with closing(sqlite3.connect(file)) as database:
        database.execute("CREATE TRIGGER extra AFTER UPDATE ON runs BEGIN SELECT 1; END")

    assert "trigger" in lost.command("import", file, "--data", tmp_path / "data").stderr
