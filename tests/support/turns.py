"""Pieces of turns that many tests of runs need."""

from itertools import islice

from tailrace.testing import Call, Reply, script
from tests.support.server import events_of, new_id, text_of

HUNDRED = Reply(tokens=100).answer


def search(query):
    return Call("TavilySearch", query=query)


def pausing(gate, after=20):
    """A message whose answer of 100 tokens waits at the gate after some of them."""
    return script(Reply(tokens=100, pause_at=after, gate=gate), text=gate)


def take(events, count):
    return list(islice(events, count))


def rejoin(server, run_id, after=0):
    response = server.http.get(f"/api/runs/{run_id}/stream", params={"after": after})
    return list(events_of(response.raise_for_status()))


def cancel(server, run_id):
    return server.http.post(f"/api/runs/{run_id}/cancel").raise_for_status().json()


def prompt_of_next_turn(server, sim, thread, **fields):
    """Check that the thread still works, and give the history that the model was then sent."""
    marker = new_id()
    assert text_of(server.ask(script(Reply("Fine."), text=marker), thread, **fields)) == "Fine."
    return sim.seen(marker)[-1].turns
