from pathlib import Path

import pytest

RUNNABLES = Path(__file__).with_name("runnables.py")
SERVED = (
    "react on_the_lane rag extract chat completion tally sourced gpt weather "
    "odd failing asking classes configured ordering private silent echo "
    "typed optional custom functional nested"
)


@pytest.fixture(scope="session")
def runnables(serve_for_session):
    """A server with the built-in agent, and each of the test runnables under its own name."""
    tables = "".join(f'[agents.{name}]\ngraph = "served.py:{name}"\n' for name in SERVED.split())
    files = {
        "served.py": RUNNABLES.read_text(),
        "tailrace.toml": f'[agents.agent]\ntools = ["web"]\n{tables}',
    }
    return serve_for_session(files=files)
