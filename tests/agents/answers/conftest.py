from pathlib import Path

import pytest
from langgraph.pregel import Pregel

from tests.agents.answers import patterns
from tests.agents.answers.clients import CHAT_WIRES
from tests.agents.answers.kinds import CORRECTED, FORECAST_RIGHTLY

GRAPHS = [name for name, value in vars(patterns).items() if isinstance(value, Pregel)]


def section(name, graph, more=""):
    return f'[agents.{name}]\ngraph = "patterns.py:{graph}"\n{more}\n'


def config():
    """An agent learns from its runs, so each wire has its own copy of each graph."""
    compared = FORECAST_RIGHTLY + CORRECTED
    copies = (section(f"{graph}-{wire}", graph) for graph in compared for wire in CHAT_WIRES)
    return "".join(
        [
            '[agents.agent]\ntools = ["web"]\n',
            *copies,
            *(section(graph, graph) for graph in GRAPHS),
            section("routed_by_provider", "routed_by_provider"),
            section("retrying_provider", "retrying_provider"),
            section("sharing", "with_summary", 'shared_state = ["summary"]'),
            section("named_writer", "template", 'answer_nodes = ["write"]'),
            section("named_answer", "grading", 'answer_nodes = ["answer"]'),
        ]
    )


@pytest.fixture(scope="session")
def server(serve_for_session):
    source = Path(patterns.__file__).read_text()
    return serve_for_session(files={"patterns.py": source, "tailrace.toml": config()})
