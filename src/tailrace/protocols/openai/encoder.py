"""A run's log as a chat completion, in chunks or whole."""

from collections.abc import Iterable, Iterator

from tailrace.errors import TailraceError
from tailrace.events import (
    Event,
    Failure,
    InterruptRaised,
    MessageFinished,
    MessageStarted,
    ReasoningDelta,
    RunFinished,
    TextDelta,
    ToolStarted,
    Usage,
)
from tailrace.http.encoder import Encoder, sse
from tailrace.interrupts import Interrupt, InterruptKind
from tailrace.jsontext import Json, dumps, well_formed
from tailrace.protocols.resent.chat import as_text
from tailrace.protocols.resent.parts import DONE, ran_out_of_tokens
from tailrace.records import Run
from tailrace.runs.log import whole_answer
from tailrace.runs.request import RunOptions
from tailrace.threads.messages import gap_after

NAME = "openai"
SHOWN_ARGUMENTS = 200  # characters
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: TailraceError | Failure, status: int) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    message = well_formed(error.message)
    return {"error": {"message": message, "type": kind, "param": None, "code": error.code}}


class Answer:
    """Reads a run as one assistant message: its text, and its reasoning with its tools' progress.

    The agent's own calls are never `tool_calls`, which a client would take as work to do.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._options = RunOptions.of(run)
        self._client_tools = {tool["name"] for tool in self._options.agent.client_tools}
        self._messages: set[str] = set()
        self._last_text = TextDelta("", "")
        self._last_reasoning = ""
        self._interrupts: list[Interrupt] = []
        self._cut_short = False

    def envelope(self, kind: str) -> Json:
        run = self._run
        created = int(run.created_at)
        return {"id": f"chatcmpl-{run.id}", "object": kind, "created": created, "model": run.agent}

    def text(self, event: TextDelta) -> str:
        if event.message_id not in self._messages:
            return ""
        last, self._last_text = self._last_text, event
        return (
            event.text if last.message_id == event.message_id else gap_after(last.text) + event.text
        )

    def reasoning(self, event: Event) -> str:
        """What any event but text adds to the reasoning."""
        said = ""
        match event:
            case ReasoningDelta() if event.message_id in self._messages:
                said = event.text
            case MessageStarted() if event.place.is_answer:
                self._messages.add(event.message_id)
            case MessageFinished() if event.place.is_answer:
                self._cut_short = ran_out_of_tokens(event)
                self._messages.discard(event.message_id)
            case ToolStarted() if not (event.name in self._client_tools or event.place.is_retold):
                arguments = as_text(event.arguments)[:SHOWN_ARGUMENTS]
                said = f"{gap_after(self._last_reasoning)}Calling {event.name} {arguments}\n\n"
            case InterruptRaised():
                self._interrupts.append(event.interrupt)
        self._last_reasoning = said or self._last_reasoning
        return said

    def tool_calls(self) -> list[Json]:
        calls = [call for each in self._interrupts for call in each.calls.values()]
        return [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.tool, "arguments": as_text(call.arguments)},
            }
            for call in calls
        ]

    def finish_reason(self) -> str:
        if self._interrupts:
            return "tool_calls"
        return "length" if self._cut_short else "stop"

    def failure(self, finished: RunFinished) -> Failure | None:
        if finished.status != "waiting" or finished.error is None:
            return finished.error
        if {each.kind for each in self._interrupts} == {InterruptKind.CLIENT_TOOL}:
            return None
        if self._options.stateless:
            remedy = "Only a stored conversation can wait: send the header X-Thread-Id."
        else:
            remedy = f"Give it at POST /api/runs/{self._run.id}/approve."
        return Failure(finished.error.code, f"{finished.error.message} {remedy}")


class ChunkEncoder(Encoder):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._answer = Answer(run)
        self._envelope = self._answer.envelope("chat.completion.chunk")
        self._with_usage: bool = RunOptions.of(run).view.get("include_usage", False)
        self._before_text, _, self._after_text = self._chunk({"content": 0}).rpartition(b"0")
        self._started = False

    def frames(self, event: Event) -> Iterable[bytes]:
        if type(event) is TextDelta:
            text = self._answer.text(event)
            return (self._before_text + dumps(text) + self._after_text,) if text else ()
        frames = [] if self._started else [self._chunk({"role": "assistant", "content": ""})]
        self._started = True
        if type(event) is RunFinished:
            frames += self._last_frames(event)
        elif reasoning := self._answer.reasoning(event):
            frames.append(self._chunk({"reasoning_content": reasoning}))
        return frames

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse(self._envelope | {"choices": [choice]})

    def _last_frames(self, finished: RunFinished) -> Iterator[bytes]:
        if failure := self._answer.failure(finished):
            yield sse(error_body(failure, status_for(finished)))
        else:
            for index, call in enumerate(self._answer.tool_calls()):
                yield self._chunk({"tool_calls": [{"index": index} | call]})
            yield self._chunk({}, self._answer.finish_reason())
            if self._with_usage:
                yield sse(self._envelope | {"choices": [], "usage": _usage(finished.usage)})
        yield DONE


def completion(run: Run, events: list[Event]) -> tuple[Json, int]:
    """The reply to a request that does not stream, and its status."""
    answer = Answer(run)
    reasoning = [answer.reasoning(event) for event in events if type(event) is not TextDelta]
    finished = events[-1]
    assert isinstance(finished, RunFinished)
    if failure := answer.failure(finished):
        return error_body(failure, status := status_for(finished)), status
    extras = {"reasoning_content": "".join(reasoning), "tool_calls": answer.tool_calls()}
    message: Json = {"role": "assistant", "content": whole_answer(events) or None}
    message |= {name: value for name, value in extras.items() if value}
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason()}
    body = {"choices": [choice], "usage": _usage(finished.usage)}
    return answer.envelope("chat.completion") | body, 200


def status_for(finished: RunFinished) -> int:
    if finished.error and finished.error.code == "context_overflow":
        return 400
    return 500 if finished.status == "failed" else 409


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
