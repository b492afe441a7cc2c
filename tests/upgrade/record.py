"""Records what a released commit stores, for `test_upgrade.py`.

    python -m tests.upgrade.record COMMIT FORMAT

The commit's server fills SQLite and PostgreSQL through HTTP, on this environment's libraries. So
run it at the time of the release. `formats/FORMAT/` gets both databases, an archive, and the
replies that the server gave when everything was read back.
"""

import json
import lzma
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path

from tailrace.testing import Call, Fault, Reply, Simulator, script
from tests.support.frontends import PIXEL
from tests.support.postgres import Postgres
from tests.support.server import Server, events_of, new_id, wait_until
from tests.support.shop import Shop
from tests.support.tokens import bearer
from tests.support.wires import WIRES, frames_of

HERE = Path(__file__).parent
PROJECT = HERE / "project"
FORMATS = HERE / "formats"
OWN_KEY = {"X-Claude-Key": "a-key-of-the-clients-own"}
OVERRIDES = {"environment_overrides": {"REGION": "us"}}
NAMED = {wire.name: wire for wire in WIRES}


def recorded(format, name):
    return lzma.decompress((FORMATS / format / f"{name}.xz").read_bytes())


def read(server, path, token):
    """Return a reply in a form that can be stored and compared."""
    response = server.http.get(path, headers=bearer(token)).raise_for_status()
    if path.endswith("/stream"):
        return [list(frame) for frame in frames_of(response)]
    if path.endswith("/content"):
        return response.text
    return response.json()


class Filler:
    """Stores one of everything, and notes what a later version needs to find it again."""

    def __init__(self, server):
        self.server = server
        self.tokens = {
            "admin": self.command("token", "create", "--admin"),
            "owner": self.command("token", "create", "--owner", "acme", "--rate-limit", 1000),
            "basket": self.command("token", "create", "--agent", "basket", "--owner", "default"),
            "shared": self.command("token", "create", "--name", "a page"),
            "revoked": self.command("token", "create", "--admin"),
        }
        self.command("token", "revoke", self.tokens["revoked"])
        self.command("skill", "add", "manners", "--publish")
        skill = server.folder / "manners" / "SKILL.md"
        skill.write_text(skill.read_text().replace("please", "thank you"))
        self.command("skill", "add", "manners")
        server.start().http.headers.update(bearer(self.tokens["admin"]))
        self.threads = {}  # by a name that says what is in it
        self.turns = {}  # requests that the test sends again
        self.paths = []  # with the name of the token to read each with

    def command(self, *args):
        done = self.server.command(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def thread(self, name):
        return self.threads.setdefault(name, new_id())

    def send(self, name, *replies, wire="v3", headers=None, **fields):
        turn = NAMED[wire].turn(self.thread(name), script(*replies, text=f"About {name}: é\0🌊"))
        turn.body |= fields
        turn.headers |= headers or {}
        self.turns[name] = vars(turn)
        return turn.send(self.server).raise_for_status().headers["X-Run-Id"]

    def decide(self, run_id, **body):
        response = self.server.http.post(f"/api/runs/{run_id}/approve", json=body)
        self.server.ended(response.raise_for_status().json()["id"])

    def conversations(self):
        search = Call("TavilySearch", query="tides")
        looking = Reply("Looking.", reasoning="I should search.", calls=[search])
        for wire in WIRES:
            self.send(wire.name, looking, Reply("The Moon."), wire=wire.name)
        for number in range(12):
            self.send("long", Reply(f"Answer {number}."), user_id="ada")
        self.send("keyed", Reply("Once."), headers={"Idempotency-Key": "once"})
        self.send("failed", Reply("Whole at last.", fault=Fault(status=400, times=1)))
        with self.server.asking(_pausing("never"), self.thread("stopped")) as response:
            list(islice(events_of(response), 2))
            self.server.http.post(f"/api/runs/{response.headers['X-Run-Id']}/cancel")

    def second_attempts(self):
        for _ in range(2):
            self.send("retried", Reply("one two three", fault=Fault(kind="cut", after=2, times=1)))
        path = f"/threads/{self.thread('forked')}"
        self.send("forked", Reply("First."), wire="langgraph")
        checkpoint = self.server.http.get(f"{path}/state").json()["checkpoint"]
        self.send("forked", Reply("Dropped."), wire="langgraph")
        self.send("forked", Reply("Second."), wire="langgraph", checkpoint=checkpoint)
        update = {"values": {"messages": [{"type": "ai", "content": "Added."}]}}
        self.server.http.post(f"{path}/state", json=update).raise_for_status()

    def recovery(self, sim):
        self.crash("recovered")
        sim.release("recovered")
        self.server.start().http.headers.update(bearer(self.tokens["admin"]))
        wait_until(lambda: self.server.runs(thread_id=self.thread("recovered"), status="completed"))

    def approvals(self):
        self.send("waiting", *_refunding("waiting"))
        self.send("secrets", *_refunding("secrets"), headers=OWN_KEY, **OVERRIDES)
        task = script(*_refunding("delegated"))
        self.send("delegated", Reply(calls=[Call("clerk", task=task)]), Reply("Done."))
        self.decide(self.send("approved", *_refunding("approved")), approve=True)
        self.decide(self.send("denied", *_refunding("denied"), wire="ai_sdk"), approve=False)

    def a_users_graph(self):
        def add(name):
            turn = NAMED["v3"].turn(self.thread("basket"), name)
            return turn.send(self.server, bearer(self.tokens["basket"])).headers["X-Run-Id"]

        first = self.server.run(add("Apples"))
        self.decide(first["id"], decisions={first["interrupts"][0]["id"]: 3})
        add("Pears")

    def files(self):
        owner = bearer(self.tokens["owner"])
        notes = {"file": ("notes é.txt", b"The code is BLUE-FACT.")}
        upload = self.server.http.post("/v3/agent/files", files=notes, headers=owner).json()
        attached = {"attachment_file_ids": [upload["file_id"]], "attachment_urls": [PIXEL]}
        self.send("files", Reply("I have read them."), headers=owner, **attached)
        thread = self.threads["files"]
        for path in "/v3/agent/files", upload["url"], f"/api/sessions/{thread}":
            self.paths.append((path, "owner"))
        page = bearer(self.tokens["shared"])
        run_id = self.send("shared", Reply("Welcome."), headers=page)
        self.paths.append((f"/api/runs/{run_id}/stream", "shared"))

    def replies(self):
        paths = ["/api/runs?metadata.user_id=ada"]
        for thread in self.threads.values():
            runs = self.server.runs(thread_id=thread)
            paths.append(f"/api/runs?thread_id={thread}")
            paths += [f"/api/runs/{run['id']}/stream" for run in runs]
            if runs[0]["owner"] == "default":
                paths += [f"/api/sessions/{thread}", f"/threads/{thread}/state"]
                paths += [f"/threads/{thread}", f"/threads/{thread}/history"]
        return [
            {"path": path, "token": token, "reply": read(self.server, path, self.tokens[token])}
            for path, token in [*self.paths, *((path, "admin") for path in paths)]
        ]

    def crash(self, name):
        """Kill the server during a turn, whose model waits at the gate of this name."""
        with self.server.asking(_pausing(name), self.thread(name)) as response:
            list(islice(events_of(response), 2))
            wait_until(lambda: self.server.history(self.thread(name)))
            self.server.kill()


def _refunding(order):
    return Reply("One moment.", calls=[Call("refund", order=order)]), Reply("Done.")


def _pausing(gate):
    return script(Reply("one two three four", gate=gate, pause_at=2))


def fill(folder, environment):
    """Return the server, which has been killed, and the notes for the test."""
    shutil.copytree(PROJECT, folder)
    with Simulator() as sim, Shop() as shop:
        variables = (
            sim.environment() | {"SHOP": shop.url, "TAILRACE_LEASE_SECONDS": 3} | environment
        )
        server = Server(folder, variables, cold=True)
        try:
            filler = Filler(server)
            filler.conversations()
            filler.second_attempts()
            filler.recovery(sim)
            filler.approvals()
            filler.a_users_graph()
            filler.files()
            replies = filler.replies()
            filler.crash("crashed")
        finally:
            if server.process:
                server.kill()
    notes = {"tokens": filler.tokens, "threads": filler.threads, "turns": filler.turns}
    return server, json.dumps(notes | {"replies": replies}, indent=1).encode()


def record(commit, scratch):
    """Yield the name and content of each file of the recording."""
    source = subprocess.check_output(["git", "archive", commit, "src"], cwd=HERE.parents[1])
    subprocess.run(["tar", "-x", "-C", scratch], input=source, check=True)
    released = {"PYTHONPATH": str(scratch / "src")}
    where = [sys.executable, "-c", "import tailrace; print(tailrace.__file__)"]
    assert subprocess.check_output(where, env=released, text=True).startswith(str(scratch))

    server, notes = fill(scratch / "sqlite", released)
    yield "sqlite.json", notes
    server.command("export", "archive").check_returncode()
    yield "archive", (server.folder / "archive").read_bytes()
    with closing(sqlite3.connect(server.data / "tailrace.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    yield "sqlite.db", (server.data / "tailrace.db").read_bytes()

    with Postgres.running() as postgres:
        url = postgres.new_database()
        _, notes = fill(scratch / "postgresql", released | {"TAILRACE_DATABASE_URL": url})
        yield "postgresql.json", notes
        # A lease ends at a time of day, which may lie ahead on the machine that runs the test.
        options = ["--inserts", "--no-owner", "--exclude-table-data=*.workers"]
        dump = subprocess.check_output([postgres.programs / "pg_dump", *options, url])
        lines = dump.splitlines(keepends=True)
        for_psql = b"\\restrict ", b"\\unrestrict "
        yield "postgresql.sql", b"".join(line for line in lines if not line.startswith(for_psql))


def main(commit, format):
    with tempfile.TemporaryDirectory() as scratch:
        files = dict(record(commit, Path(scratch)))
    folder = FORMATS / format
    folder.mkdir(parents=True)  # a released format is never recorded again
    for name, content in files.items():
        (folder / f"{name}.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    main(*sys.argv[1:])
