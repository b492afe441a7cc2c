"""Logs what a caller of the agent's own `astream` or `ainvoke` would get, as `Detail`s.

chunks   `chunk`, for each one
totals   `total`, the sum of the chunks so far; or nothing, if the last chunk stands alone
output   the result of `ainvoke`, once
"""

from collections.abc import Collection
from typing import Any

from tailrace.agents.agent import Graph
from tailrace.agents.runnable import added
from tailrace.db.checkpoints.last_text import last_text_in
from tailrace.runs.recording.capture import Capture

CHUNKS, TOTALS, OUTPUT = "chunks", "totals", "output"
# A total repeats all that came before it. To stay linear, it is logged only when the number of
# chunks has grown by this factor.
TOTAL_GROWTH = 1.1


class Results:
    """`wrapped` says that the graph only stands in for a Runnable."""

    def __init__(
        self, capture: Capture, wanted: Collection[str], graph: Graph, *, wrapped: bool
    ) -> None:
        self._capture = capture
        self._wanted = wanted
        self._output_keys = graph.output_channels
        self._chunk_mode = "custom" if wrapped else graph.stream_mode
        self._state: Any = None
        self._last_text: str | None = None  # as it was when that state was logged
        self._total: Any = None
        self._count = self._count_at_total = 0

    @property
    def modes(self) -> set[str]:
        """The stream modes that it needs."""
        needs = {CHUNKS: self._chunk_mode, OUTPUT: "values"}
        return {mode for kind, mode in needs.items() if kind in self._wanted}

    def take(self, mode: str, data: Any) -> None:
        """An item of the root graph's stream."""
        if mode == "values":
            self._state, self._last_text = data, last_text_in(data)
        if mode == self._chunk_mode and CHUNKS in self._wanted:
            self._capture(CHUNKS, (), {"chunk": data})
            if TOTALS in self._wanted:
                self._add(data)

    def finish(self) -> None:
        if "values" in self._wanted and last_text_in(self._state) != self._last_text:
            self._capture("values", (), self._state)
        if self._count > self._count_at_total:
            self._capture(TOTALS, (), {"total": self._total})
        if OUTPUT in self._wanted:
            state, keys = self._state, self._output_keys
            if isinstance(state, dict) and not isinstance(keys, str):
                state = {key: value for key, value in state.items() if key in keys}
            self._capture(OUTPUT, (), state)

    def _add(self, chunk: Any) -> None:
        self._total = total = added(self._total, chunk)
        self._count += 1
        if total is chunk or self._count >= self._count_at_total * TOTAL_GROWTH:
            self._count_at_total = self._count
            self._capture(TOTALS, (), {} if total is chunk else {"total": total})
