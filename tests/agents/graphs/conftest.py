import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.server import events_of, new_id, text_of
from tests.support.tokens import bearer, issue

ZOO = Path(__file__).with_name("zoo.py").read_text()
GRAPHS = re.findall(r"^([a-z_]+) = (?:chain|react|create_agent|model \||\($)", ZOO, re.MULTILINE)
CONFIG = "".join(f'[agents.{name}]\ngraph = "zoo.py:{name}"\n' for name in [*GRAPHS, "functional"])


class Chat:
    """One conversation with one agent, on /stream_agent."""

    def __init__(self, server, sim, agent):
        self.server, self.sim, self.thread = server, sim, new_id()
        self.headers = bearer(issue(server, "owner", agent=agent, owner="default"))

    def ask(self, message):
        return self.server.ask(message, self.thread, self.headers)

    def say(self, message):
        events = self.ask(message)
        assert "error" not in [event["type"] for event in events], (events, self.server.log)
        return text_of(events)

    @contextmanager
    def asking(self, message):
        """The run's id, and its events as they come."""
        with self.server.asking(message, self.thread, self.headers) as response:
            assert response.status_code == 200, response.read()
            yield response.headers["x-run-id"], events_of(response)

    def stop(self, run_id):
        return self.server.http.post(f"/api/runs/{run_id}/cancel").raise_for_status().json()

    def history(self):
        return self.server.history(self.thread)

    def remembered(self):
        """What the model is told of the conversation in a further turn, without scripts."""
        self.say(marker := new_id())
        turns = self.sim.seen(marker)[-1].turns
        texts = [(turn.role, turn.text.removesuffix(marker)) for turn in turns]
        return [(role, text.split()[0] if role == "user" else text) for role, text in texts if text]


@pytest.fixture(scope="package")
def zoo_files():
    return {"zoo.py": ZOO, "tailrace.toml": CONFIG}


@pytest.fixture(scope="module")
def zoo(serve_for_module, zoo_files):
    return serve_for_module(files=zoo_files)


@pytest.fixture
def chat(request, sim):
    return lambda agent, server=None: Chat(server or request.getfixturevalue("zoo"), sim, agent)
