from pathlib import Path

import pytest

from tests.conftest import _servers

RUNNABLES = Path(__file__).with_name("runnables.py")
SERVED = (
    "react on_the_lane rag extract chat completion tally sourced gpt weather "
    "odd failing asking classes configured ordering private silent echo "
    "typed optional custom functional"
)


@pytest.fixture(scope="session")
def runnables(sim, tmp_path_factory):
    """A server with the built-in agent, and each of the test runnables under its own name."""
    tables = "".join(f'[agents.{name}]\ngraph = "served.py:{name}"\n' for name in SERVED.split())
    files = {
        "served.py": RUNNABLES.read_text(),
        "tailrace.toml": f'[agents.agent]\ntools = ["web"]\n{tables}',
    }
    with _servers(sim, tmp_path_factory) as serve:
        yield serve(files=files)
