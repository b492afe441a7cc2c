"""`.env` as people save it."""

import os

import pytest

from tailrace.cli.options import load_settings
from tailrace.errors import ConfigError
from tests.support.server import OUR_VARIABLES

CLEAN = "ANTHROPIC_API_KEY=sk-ant-1\nTAILRACE_PORT=9000\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in filter(OUR_VARIABLES.match, [*os.environ]):
        monkeypatch.delenv(name)

    def load(content):
        (tmp_path / ".env").write_bytes(content)
        return load_settings()

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        b'export ANTHROPIC_API_KEY = " sk-ant-1 " # my\n\n  TAILRACE_PORT=9000 \nTAILRACE_MODEL=',
    ],
)
def test_it_gives_the_same_as_a_clean_file(load, content):
    assert load(content) == load(CLEAN.encode())
    assert load(content).key_for("anthropic") == "sk-ant-1"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (b"TAILRACE_PORT=eighty", "TAILRACE_PORT"),
        (b"TAILRACE_GRAPHS=mine=app.py:graph", "TAILRACE_GRAPHS must be JSON"),
    ],
)
def test_a_mistake_is_named(load, content, said):
    with pytest.raises(ConfigError, match=said):
        load(content)
