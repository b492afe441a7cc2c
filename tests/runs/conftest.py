import pytest


@pytest.fixture(scope="module")
def server(serve_for_module, new_database):
    """One server on each database."""
    return serve_for_module(env={"TAILRACE_DATABASE_URL": new_database()})


@pytest.fixture
def serve_on_database(serve, database_url):
    def serve_on_database(env=None, **options):
        quick = {"TAILRACE_DATABASE_URL": database_url, "TAILRACE_LEASE_SECONDS": 2}
        return serve(env=quick | (env or {}), **options)

    return serve_on_database
