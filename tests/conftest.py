from contextlib import contextmanager

import pytest
from hypothesis import settings

from tailrace.testing import Simulator
from tests.support.postgres import Postgres
from tests.support.processes import shut_down
from tests.support.server import Server, new_id

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sim():
    with Simulator() as simulator:
        yield simulator


@contextmanager
def _servers(sim, tmp_path_factory):
    started = []

    def serve(*args, env=None, files=None, folder=None, cold=False, start=True):
        """`files` are written to the server's folder first, by their relative paths."""
        folder = folder or tmp_path_factory.mktemp("server")
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        started.append(server := Server(folder, sim.environment() | (env or {}), args, cold))
        return server.start() if start else server

    try:
        yield serve
    finally:
        for server in started:
            shut_down(server)


@pytest.fixture
def serve(sim, tmp_path_factory):
    """Starts servers that last for one test."""
    with _servers(sim, tmp_path_factory) as serve:
        yield serve


@pytest.fixture(scope="module")
def serve_for_module(sim, tmp_path_factory):
    with _servers(sim, tmp_path_factory) as serve:
        yield serve


@pytest.fixture(scope="session")
def serve_for_session(sim, tmp_path_factory):
    with _servers(sim, tmp_path_factory) as serve:
        yield serve


@pytest.fixture(scope="session")
def server(serve_for_session):
    """A server with default settings, for tests that leave it as they found it."""
    return serve_for_session()


@pytest.fixture
def thread():
    return new_id()


@pytest.fixture(scope="session")
def postgres():
    with Postgres.running() as running:
        yield running


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request):
    """Gives the URL of an empty database of each kind. None stands for the default, SQLite."""
    if request.param == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def database_url(new_database):
    return new_database()
