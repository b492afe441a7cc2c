"""`/stream`, and what the other two streams share with it."""

from collections.abc import Iterable
from typing import Any

from tailrace.events import Detail, Event, InterruptRaised, RunFinished, RunStarted
from tailrace.http.encoder import Encoder, sse
from tailrace.interrupts import Interrupt
from tailrace.protocols.common.last_turn import last_turn
from tailrace.protocols.langserve.mistakes import failure_body
from tailrace.records import Run
from tailrace.runs.recording.results import CHUNKS, OUTPUT
from tailrace.runs.request import RunOptions

END = b"event: end\n\n"  # with any data, the JS client would take it for a chunk


def data(value: object) -> bytes:
    return sse(value, "data")


class RunnableEncoder(Encoder):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        options = RunOptions.of(run)
        self.view = options.view
        self._shared = options.shown_state or ()
        self._interrupts: list[Interrupt] = []

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is InterruptRaised:
            self._interrupts.append(event.interrupt)
        elif type(event) is RunFinished:
            if event.error is None:
                return (END,)
            return (sse(failure_body(self.run.id, event, self._interrupts), "error"),)
        return ()

    def permitted(self, output: Any) -> Any:
        return last_turn(output, self._shared) if self.view.get("last_turn_only") else output

    def shown(self, result: Any) -> Any:
        result = self.permitted(result)
        return with_text_content(result) if self.view.get("text_only") else result


class StreamEncoder(RunnableEncoder):
    """Encodes `/stream`. It also replays an `/invoke`, whose output is then the only chunk."""

    def frames(self, event: Event) -> Iterable[bytes]:
        match event:
            case RunStarted():
                return (sse({"run_id": self.run.id}, "metadata"),)
            case Detail() if event.kind == CHUNKS:
                return (data(self.shown(event.data["chunk"])),)
            case Detail() if event.kind == OUTPUT:
                return (data(self.shown(event.data)),)
        return super().frames(event)


def with_text_content(result: Any) -> Any:
    """A built-in agent's state or update, with each answer a string whichever model wrote it."""
    match result:
        case {"type": "ai", "content": list(blocks)}:
            texts = (b if isinstance(b, str) else b.get("text", "") for b in blocks)
            return result | {"content": "".join(texts)}
        case {"content": _}:
            return result
        case dict():
            return {key: with_text_content(value) for key, value in result.items()}
        case list():
            return [with_text_content(item) for item in result]
    return result
