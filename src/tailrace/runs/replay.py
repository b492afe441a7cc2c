"""Completes a run's log for a retry in a stream mode whose detail the run did not capture.

The thread's checkpoints give each step's update and the final state, which go just before the last
event. Nothing can give the spans inside a step.
"""

from collections.abc import Iterator
from typing import Any

from langgraph.constants import START
from langgraph.types import StateSnapshot

from tailrace.agents.agent import Agent
from tailrace.db import Database
from tailrace.db.tables import turns
from tailrace.events import Detail, Event, RunFinished
from tailrace.jsontext import Json, plain
from tailrace.records import Run
from tailrace.runs.recording.results import CHUNKS, OUTPUT, TOTALS
from tailrace.runs.recording.shown_state import only_keys
from tailrace.runs.recording.spans import SPAN_INPUTS, SPANS
from tailrace.runs.request import RunOptions
from tailrace.threads.state import ThreadState


class Replay:
    def __init__(self, database: Database, agent: Agent, run: Run, wanted: RunOptions) -> None:
        self._state = ThreadState(database, agent, run.thread)
        self._run = run
        self._shown_keys = wanted.shown_state
        self._missing = {*wanted.capture} - {*RunOptions.of(run).capture}
        # What the run did log must not be shown beside what takes its place.
        self._replaced: set[str] = set()
        if CHUNKS in self._missing:
            self._replaced.add(OUTPUT)
        if SPAN_INPUTS in self._missing:
            self._replaced.add(SPANS)

    async def complete(self, events: list[Event]) -> list[Event]:
        """The next events of the log, as the retry is to read them."""
        if not (events and self._missing):
            return events
        events = [e for e in events if type(e) is not Detail or e.kind not in self._replaced]
        match events:
            case [*earlier, RunFinished(status="completed" | "waiting") as finished]:
                return [*earlier, *await self._details(finished), finished]
        return events

    async def _details(self, finished: RunFinished) -> list[Detail]:
        turn = await self._state.database.read(turns.find, self._run.thread, self._run.turn)
        if turn is None:
            return []
        final = await self._state.at(turn.checkpoint_id)
        updates = await self._updates(final) if self._missing & {"updates", CHUNKS} else []
        return [
            Detail(kind, (), plain(data))
            for kind, data in self._stand_ins(updates, final.values, finished)
        ]

    def _stand_ins(
        self, updates: list[Json], values: Any, finished: RunFinished
    ) -> Iterator[tuple[str, Any]]:
        agent, missing = self._state.agent, self._missing
        output = values = self._shown("values", values)
        keys = agent.graph.output_channels
        if isinstance(values, dict) and not isinstance(keys, str):
            output = {key: value for key, value in values.items() if key in keys}
        chunks_are_updates = agent.runnable is None and agent.graph.stream_mode == "updates"

        if "updates" in missing:
            yield from (("updates", update) for update in updates)
        if "values" in missing:
            yield "values", values
        if CHUNKS in missing:
            chunks = updates if chunks_are_updates else [output]
            yield from ((CHUNKS, {"chunk": chunk}) for chunk in chunks)
        if TOTALS in missing:
            yield TOTALS, {} if chunks_are_updates else {"total": output}
        if OUTPUT in missing:
            yield OUTPUT, output
        if SPAN_INPUTS in missing:
            yield SPANS, {"event": "end", "id": self._run.id, "at": finished.at, "output": output}

    async def _updates(self, state: StateSnapshot) -> list[Json]:
        """What each node wrote on the way from the run's input to `state`."""
        newest_first: list[Json] = []
        while state.parent_config and self._is_own_step(state):
            state = await self._state.at(state.parent_config["configurable"]["checkpoint_id"])
            tasks = [task for task in reversed(state.tasks) if task.name != START]
            newest_first += ({task.name: task.result or None} for task in tasks)
        return [self._shown("updates", update) for update in reversed(newest_first)]

    def _is_own_step(self, state: StateSnapshot) -> bool:
        metadata = state.metadata or {}
        return metadata.get("run_id") == self._run.origin and metadata.get("source") == "loop"

    def _shown(self, mode: str, item: Any) -> Any:
        return item if self._shown_keys is None else only_keys(self._shown_keys, mode, item)
