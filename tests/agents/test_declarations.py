"""A server runs what was declared, as it was declared, or does not start."""

import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from tailrace import Settings, create_app
from tailrace.cli import app
from tailrace.errors import ConfigError

GRAPH = """
from langchain_core.runnables import RunnableLambda

graph = RunnableLambda(lambda value: value)
"""
TARGET = "declared.py:graph"


def project(*names, **keys):
    return json.dumps({"graphs": dict.fromkeys(names, TARGET)} | keys)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        for name, text in ({"declared.py": GRAPH} | files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("files", "graphs", "served", "default"),
    [
        ({}, {}, {"agent"}, "agent"),
        ({"tailrace.toml": "[models]"}, {}, {"agent"}, "agent"),
        ({"langgraph.json": project("z", "a")}, {}, {"z", "a"}, "z"),
        ({"langgraph.json": project("z", "agent")}, {}, {"z", "agent"}, "agent"),
        ({"other.json": project("z", "a")}, {"agent": "other.json"}, {"z", "a"}, "z"),
        ({"tailrace.toml": "[agents.z]\n[agents.a]"}, {}, {"z", "a"}, "z"),
        ({"tailrace.toml": "[agents.a]"}, {"z": TARGET}, {"z", "a"}, "z"),
        ({"tailrace.toml": 'default_agent = "a"\n[agents.a]'}, {"z": TARGET}, {"z", "a"}, "a"),
    ],
)
def test_only_declared_agents_are_served(write, files, graphs, served, default):
    write(files)
    tailrace = create_app(Settings(token="secret"), graphs=graphs)
    with TestClient(tailrace, headers={"x-api-key": "secret"}) as client:
        listed = client.post("/assistants/search", json={}).json()

    assert {each["assistant_id"] for each in listed} == served
    assert tailrace.state.server.agents.default_name == default


def test_a_token_is_for_the_projects_own_default(write):
    write({"langgraph.json": project("z", "a")})
    made = CliRunner().invoke(app, ["token", "create"])

    assert (made.exit_code, "Warning" in made.output) == (0, False)
    assert "shared:z" in CliRunner().invoke(app, ["token", "list"]).output


@pytest.mark.parametrize("key", ["auth", "encryption"])
@pytest.mark.parametrize(
    ("file", "graph"),
    [
        ("langgraph.json", None),
        ("langgraph.json", TARGET),
        ("langgraph.json", "declared:graph"),
        ("shop/langgraph.json", "shop/langgraph.json"),
        ("shop/langgraph.json", "shop/src/declared.py:graph"),
    ],
)
def test_a_protection_that_is_not_applied_stops_the_start(write, key, file, graph):
    write({file: project("mine", **{key: {"path": "./guard.py:guard"}})})
    options = ["--graph", graph] if graph else []

    for command in ["check"], ["check", "--offline"]:
        checked = CliRunner().invoke(app, command + options)
        assert (checked.exit_code, f"asks for `{key}`" in checked.output) == (1, True)
    with pytest.raises(ConfigError, match=f"asks for `{key}`"):
        create_app(Settings(), graphs={"mine": graph} if graph else None)


def test_serve_refuses_a_protected_project_and_takes_a_copy_without_the_protection(serve):
    files = {
        "declared.py": GRAPH,
        "langgraph.json": project("mine", auth={"path": "./auth.py:auth"}),
        "copy.json": project("mine"),
    }
    server = serve("--graph=copy.json", files=files)
    refused = server.command("serve", "--port=0", f"--graph={TARGET}")

    assert (refused.returncode, "asks for `auth`" in refused.stderr) == (1, True)
    assert server.http.post("/mine/invoke", json={"input": 1}).json()["output"] == 1
