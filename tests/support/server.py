"""A real `tailrace serve` process, and small helpers for talking to it."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

import httpx

from tailrace.db.checkpoints.compression import decompress
from tests.support.forked import Forked

TAILRACE = [sys.executable, "-m", "tailrace"]
OUR_VARIABLES = re.compile(
    r"(TAILRACE|ANTHROPIC|OPENAI|GROQ|TAVILY|COMPATIBLE|LANGSMITH|LANGCHAIN)_"
)


def new_id():
    return str(uuid4())


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def clean_environment():
    return {name: value for name, value in os.environ.items() if not OUR_VARIABLES.match(name)}


def text_of(events):
    return "".join(event["content"] for event in events if event["type"] == "chatbot")


def events_of(response):
    # Kept on the response: httpx closes the connection when its iterator is dropped.
    response.lines = response.iter_lines()
    return (json.loads(line) for line in response.lines if line)


def _contents(file):
    """A file's bytes, and of a database also each value that it holds compressed."""
    yield file.read_bytes()
    if file.suffix == ".db":
        with closing(sqlite3.connect(file, timeout=30)) as database:
            for column, table in (
                ("data", "blobs"),
                ("body", "checkpoints"),
                ("events", "log_pages"),
            ):
                rows = database.execute(f"SELECT {column} FROM {table}").fetchall()
                yield from (decompress(value) for (value,) in rows)


class Server:
    """Runs in `folder`. A variable whose value is None is left unset.

    A `cold` one starts as a user's does, and not as a fork that has everything imported.
    """

    def __init__(self, folder, environment, args=(), cold=False):
        self.folder = Path(folder)
        self.environment = environment
        self.args = list(args)
        self.cold = cold
        self.port = 0
        self.process = None
        self.http = None
        self.log_file = self.folder / f"server-{new_id()[:8]}.log"

    def start(self):
        self.launch()
        return self.wait_until_ready()

    def launch(self):
        self._logged = len(self.log) if self.log_file.exists() else 0
        self.log_file.touch()
        args = ["serve", "--port", str(self.port), *self.args]
        self.process = self._spawn(args, self.log_file, self.log_file)

    def wait_until_ready(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (http://\S+:(\d+))", self.log[self._logged :])

        found = wait_until(announced, timeout=90)
        self.url, self.port = found[1], int(found[2])
        if self.http is None:  # a restart keeps its port
            self.http = httpx.Client(
                base_url=self.url, timeout=60, limits=httpx.Limits(max_connections=None)
            )
        if token := self.environment.get("TAILRACE_TOKEN"):
            self.http.headers["Authorization"] = f"Bearer {token}"
        return self

    def stop(self, how=signal.SIGTERM):
        """The exit code."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        """On the same port and data."""
        self.stop(how)
        return self.start()

    def command(self, *args):
        """Run another `tailrace` command with this server's folder and variables."""
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "stdout"), Path(folder, "stderr")
            process = self._spawn(list(map(str, args)), *outputs)
            try:
                code = process.wait(90)
            finally:
                process.kill()
            return subprocess.CompletedProcess(args, code, *(file.read_text() for file in outputs))

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    @property
    def data(self):
        return self.folder / "data"

    def files_containing(self, text):
        files = (file for file in self.folder.rglob("*") if file.is_file())
        return [
            file.name for file in files if any(text.encode() in part for part in _contents(file))
        ]

    @contextmanager
    def asking(self, message, thread=None, headers=None, **fields):
        """An open `/stream_agent` response."""
        body = {"input": message, "thread_id": thread or new_id(), "agent_type": "fast"} | fields
        headers = {"Content-Type": "application/json"} | (headers or {})
        with self.http.stream(
            "POST", "/stream_agent", content=json.dumps(body), headers=headers
        ) as response:
            yield response

    def post(self, *args, **kwargs):
        """A whole `/stream_agent` response."""
        with self.asking(*args, **kwargs) as response:
            response.read()
            return response

    def ask(self, *args, **kwargs):
        """The events of a turn that got status 200."""
        response = self.post(*args, **kwargs)
        assert response.status_code == 200, response.text
        return list(events_of(response))

    def run(self, run_id):
        return self.http.get(f"/api/runs/{run_id}").raise_for_status().json()

    def runs(self, **filters):
        return self.http.get("/api/runs", params=filters).raise_for_status().json()["runs"]

    def ended(self, run_id):
        wait_until(lambda: self.run(run_id)["finished_at"])
        return self.run(run_id)

    def history(self, thread):
        """A thread's messages, as (role, text)."""
        session = self.http.get(f"/api/sessions/{thread}").raise_for_status().json()
        return [(message["role"], message["content"]) for message in session["messages"]]

    def _spawn(self, args, stdout, stderr):
        where = {"cwd": self.folder, "env": self._variables()}
        if not self.cold:
            return Forked(args, stdout=stdout, stderr=stderr, **where)
        with stdout.open("ab") as out, stderr.open("ab") as err:
            return subprocess.Popen(
                [*TAILRACE, *args], stdin=subprocess.DEVNULL, stdout=out, stderr=err, **where
            )

    def _variables(self):
        # Tests share servers, so one test's token must not lock the next test out.
        merged = clean_environment() | {"TAILRACE_REQUIRE_TOKEN": 0} | self.environment
        return {name: str(value) for name, value in merged.items() if value is not None}
