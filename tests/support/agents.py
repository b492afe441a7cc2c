"""Drives a configured agent through `/v3/agent/stream`, and reads what its model was told."""

from contextlib import contextmanager
from dataclasses import dataclass

from tailrace.testing import Reply, script
from tests.support.server import new_id
from tests.support.tokens import bearer, issue
from tests.support.v3 import events_in, text_of


def calling(*steps, answer="Done."):
    """A message whose model makes these calls, one step after another. A list is one step."""
    replies = (Reply(calls=step if isinstance(step, list) else [step]) for step in steps)
    return script(*replies, Reply(answer), text=new_id())


@dataclass
class Answer:
    run_id: str
    events: list

    @property
    def status(self):
        return self.events[-1]["metadata"]["status"]

    def text(self):
        return text_of(self.events)


class Driver:
    def __init__(self, server, sim, agent="agent"):
        self.server, self.sim, self.agent = server, sim, agent
        self._token = server.environment.get("TAILRACE_TOKEN") or issue(server)

    @contextmanager
    def asking(self, message, **fields):
        with self.server.http.stream(
            "POST",
            "/v3/agent/stream",
            params={"agent": self.agent},
            json={"user_input": message, "debug": True} | fields,
            headers=bearer(self._token),
        ) as response:
            assert response.status_code == 200, response.read()
            yield response

    def ask(self, message, **fields):
        with self.asking(message, **fields) as response:
            return Answer(response.headers["X-Run-Id"], [*events_in(response.iter_lines())])

    def prompts(self, message):
        """The model calls whose question is this message."""
        return [seen for seen in self.sim.seen(message[:36]) if seen.question.text == message]

    def told(self, message):
        """The tools' results, as the model last saw them."""
        return [turn.text for turn in self.prompts(message)[-1].turns if turn.role == "tool"]

    def results(self, *steps, **fields):
        message = calling(*steps)
        assert self.ask(message, **fields).status == "completed"
        return self.told(message)

    def offered(self, **fields):
        """The model call of a turn that uses no tool."""
        self.ask(message := calling(), **fields)
        return self.prompts(message)[0]

    def pending(self, run_id):
        return [interrupt["value"] for interrupt in self.server.ended(run_id)["interrupts"]]

    def decide(self, run_id, **body):
        return self.server.http.post(f"/api/runs/{run_id}/approve", json=body)

    def decided(self, run_id, **body):
        """The run that goes on from a decision, once it has ended."""
        return self.server.ended(self.decide(run_id, **body).raise_for_status().json()["id"])
