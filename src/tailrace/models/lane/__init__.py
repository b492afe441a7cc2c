"""The fast lane: a model's tokens go from the provider's socket straight to the run's log.

Passing one token through an SDK, LangChain and LangGraph costs hundreds of microseconds. The lane
holds plain deltas back from them and hands them over as one merged frame, so they build the same
message as ever from a handful of frames.

    calls.py      marks each call of a chat model that is made in a run
    clients.py    finds the marked call's request in its HTTP client
    stream.py     filters the reply
    dialects.py   says which frames of each API are plain deltas
    pool.py       sends the request, if the user did not configure the client
"""

from functools import cache

from tailrace.models.lane import calls, clients
from tailrace.models.lane.calls import (
    LaneHandler,
    MarkedCall,
    claim,
    current_run,
    streaming_handlers,
)

__all__ = ["LaneHandler", "MarkedCall", "claim", "current_run", "install", "streaming_handlers"]


@cache
def install() -> None:
    """Instrument LangChain's chat models and httpx. Outside a run, both pass straight through."""
    calls.instrument()
    clients.instrument()
