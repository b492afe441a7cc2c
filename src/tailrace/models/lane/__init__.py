"""The fast lane: a model's tokens go from the provider's socket straight to the run's log.

Passing one token through an SDK, LangChain and LangGraph costs hundreds of microseconds. The lane
holds plain deltas back from them and hands them over as one merged frame, so they build the same
message as ever from a handful of frames.

    calls.py      marks each call of a chat model that is made in a run
    clients.py    finds the marked call's request in its HTTP client
    stream.py     filters the reply
    dialects.py   says which frames of each API are plain deltas
    pool.py       sends the request, if the user did not configure the client
    middleware.py spares middleware its trips to a thread
    trial.py      tries all this, for `tailrace check`
"""

from functools import cache

from langchain_core.callbacks import BaseCallbackHandler

from tailrace.models.lane import calls, clients, middleware
from tailrace.models.lane.calls import LaneHandler, MarkedCall, claim, current_run

__all__ = ["LaneHandler", "MarkedCall", "claim", "current_run", "enter_run", "install"]


@cache
def install() -> None:
    """Instrument LangChain's chat models and httpx. Outside a run, both pass straight through."""
    calls.instrument()
    clients.instrument()


def enter_run(recorder: LaneHandler) -> list[BaseCallbackHandler]:
    """Make the current task a run's, and return the callback handlers that its graph needs."""
    current_run.set(recorder)
    if not calls.is_instrumented:
        return [recorder, calls.STREAMING]
    middleware.keep_on_the_loop()
    return [recorder]
