"""A PostgreSQL server of the tests' own, and a pooler for it, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psycopg

from tests.support.programs import require
from tests.support.server import wait_until

# Fewer sessions than a server has connections, taken in turn, so that no client keeps one.
_POOLER = """
[databases]
* = host=127.0.0.1 port={database_port} user=tailrace
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
server_login_retry = 1
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Postgres:
    def __init__(self, folder):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        path = os.pathsep.join([*debian, os.environ["PATH"]])
        self.programs = Path(require("initdb", path=path)).parent
        self.folder, self.port = folder, free_port()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)

    @classmethod
    @contextmanager
    def running(cls):
        with tempfile.TemporaryDirectory(prefix="tailrace-postgres-") as folder:
            server = cls(folder)
            server._run(
                "initdb", "-D", "db", "-U", "tailrace", "-A", "trust", "-E", "UTF8", "--no-sync"
            )
            server.start()
            try:
                yield server
            finally:
                server.stop()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "-D", "db", "-l", "log", "-o", options, "start")

    def stop(self):
        """As in a crash."""
        self._run("pg_ctl", "-D", "db", "-m", "immediate", "stop")

    def new_database(self):
        name = f"test_{uuid4().hex}"
        self.query(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    @contextmanager
    def pooler(self, url):
        """Gives the URL of the same database behind PgBouncer, in transaction mode."""
        program, port = require("pgbouncer", "/usr/sbin/pgbouncer"), free_port()
        settings = Path(self.folder, f"pgbouncer-{port}.ini")
        settings.write_text(_POOLER.format(database_port=self.port, port=port))
        with subprocess.Popen([program, "--quiet", settings], user=self.user) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    @staticmethod
    def query(url, statement):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _url(self, name):
        return f"postgresql://tailrace@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *args):
        command = [self.programs / program, *args]
        done = subprocess.run(
            command, cwd=self.folder, user=self.user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
