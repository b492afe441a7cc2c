"""A simulator of model providers and Tavily, for tests that need no key and no network."""

from tailrace.testing.replies import Call, Fault, Reply, script
from tailrace.testing.responders import demo_responder
from tailrace.testing.seen import Seen, ToolCall, Turn
from tailrace.testing.simulator import Simulator

__all__ = [
    "Call",
    "Fault",
    "Reply",
    "Seen",
    "Simulator",
    "ToolCall",
    "Turn",
    "demo_responder",
    "script",
]
