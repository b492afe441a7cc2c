"""The workloads of `scale`. Each prepares what it needs, and has the meter time its steps."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from benchmarks.client import Client
from benchmarks.meter import Meter
from benchmarks.workloads import readers, threads, turns


class Workload(NamedTuple):
    run: Callable[[Client, Meter, int], Awaitable[None]]
    usual_size: int


WORKLOADS = {
    "long-thread": Workload(threads.long_thread, 100),
    "resent-history": Workload(threads.resent_history, 100),
    "thread-list": Workload(threads.thread_list, 100),
    "busy-list": Workload(threads.list_while_streaming, 20),
    "delete-thread": Workload(threads.delete_thread, 5),
    "tool-results": Workload(turns.tool_results, 20),
    "tool-arguments": Workload(turns.tool_arguments, 20),
    "reasoning": Workload(turns.reasoning, 2000),
    "sub-agents": Workload(turns.sub_agents, 4),
    "attachments": Workload(turns.attachments, 1),
    "keys": Workload(turns.keys, 20),
    "big-message": Workload(turns.big_message, 100),
    "replay": Workload(readers.replay, 3000),
    "readers": Workload(readers.many_readers, 10),
    "console": Workload(readers.console, 20),
}
