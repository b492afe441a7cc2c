"""A run's log as a UI message stream, in the chunks that both `ai` 6 and `ai` 7 know."""

from collections.abc import Iterable, Iterator, Sequence

from tailrace.events import (
    Custom,
    Event,
    InterruptRaised,
    MessageFinished,
    MessageStarted,
    RunFinished,
    TextDelta,
    ToolArgumentsDelta,
    ToolFinished,
)
from tailrace.http.encoder import sse
from tailrace.interrupts import Interrupt, InterruptKind, was_denied
from tailrace.jsontext import Json
from tailrace.protocols.resent.chat import as_text, structured
from tailrace.protocols.resent.parts import (
    DONE,
    Part,
    PartEncoder,
    Words,
    activity_in,
    ran_out_of_tokens,
    token_counts,
)
from tailrace.records import Run
from tailrace.tools.web import CRAWL, EXTRACT, SEARCH

NAME = "ai-sdk"


class UIMessageEncoder(PartEncoder):
    """`earlier` are the events of the runs that this one resumes, for a client that starts over."""

    def __init__(self, run: Run, earlier: Sequence[Event] = (), message_id: str = "") -> None:
        super().__init__(run)
        self._earlier = earlier
        self._message_id = self.view.get("message_id") or message_id or run.origin
        self._started = False
        self._in_step = False
        self._answers: set[str] = set()
        self._unfinished: dict[str, dict[str, str]] = {}  # tool names, by message and call
        # The calls that the client has a part for.
        self._shown: set[str] = set(() if earlier else self.view.get("calls", ()))
        self._sources: set[str] = set()
        self._interrupts: list[Interrupt] = []
        self._cut_short = False

    def headers(self) -> dict[str, str]:
        return {"X-Vercel-AI-UI-Message-Stream": "v1"}

    def frames(self, event: Event) -> Iterable[bytes]:
        if not self._started:
            return [*self._start(), *self.frames(event)]
        if type(event) is RunFinished:
            return [*super().frames(event), DONE]
        return super().frames(event)

    def part(self, first: Words) -> Part | None:
        if first.message_id not in self._answers:
            return None
        kind = "text" if type(first) is TextDelta else "reasoning"
        start, delta, end = (
            {"type": f"{kind}-{stage}", "id": first.message_id}
            for stage in ("start", "delta", "end")
        )
        return Part([start], delta, [end])

    def chunks(self, event: Event) -> Iterable[Json]:
        match event:
            case MessageStarted() if event.place.is_answer:
                self._answers.add(event.message_id)
                return self._next_step()
            case ToolArgumentsDelta() if event.message_id in self._answers:
                return self._arguments(event)
            case MessageFinished() if event.message_id in self._answers:
                self._answers.remove(event.message_id)
                return self._calls(event)
            case MessageFinished() if activity := activity_in(event):
                return [{"type": "data-activity", "id": event.message_id, "data": activity}]
            case ToolFinished() if not event.paused:
                return self._result(event)
            case Custom():
                return [_data_part(event.data)]
            case InterruptRaised():
                self._interrupts.append(event.interrupt)
            case RunFinished():
                return self._finish(event)
        return ()

    def _start(self) -> Iterator[bytes]:
        self._started = True
        metadata = {"runId": self.run.id}
        yield sse({"type": "start", "messageId": self._message_id, "messageMetadata": metadata})
        # The browser has run its tools for the earlier calls, and must not be asked again.
        client_tools, self.client_tools = self.client_tools, set()
        for event in self._earlier:
            if type(event) not in (InterruptRaised, RunFinished):
                yield from super().frames(event)
        self.client_tools = client_tools

    def _next_step(self) -> list[Json]:
        ending, self._in_step = self._end_step(), True
        return [*ending, {"type": "start-step"}]

    def _end_step(self) -> list[Json]:
        return [{"type": "finish-step"}] if self._in_step else []

    def _call(self, kind: str, call_id: str, name: str) -> Json:
        self._shown.add(call_id)
        # Without `providerExecuted`, the browser's `onToolCall` is asked to run the tool.
        here = {} if name in self.client_tools else {"providerExecuted": True}
        return {"type": kind, "toolCallId": call_id, "toolName": name} | here

    def _arguments(self, event: ToolArgumentsDelta) -> Iterator[Json]:
        calls = self._unfinished.setdefault(event.message_id, {})
        if event.call_id not in calls:
            calls[event.call_id] = event.name
            yield self._call("tool-input-start", event.call_id, event.name)
        if text := event.text:
            yield {"type": "tool-input-delta", "toolCallId": event.call_id, "inputTextDelta": text}

    def _calls(self, event: MessageFinished) -> Iterator[Json]:
        self._cut_short = ran_out_of_tokens(event)
        unfinished = self._unfinished.pop(event.message_id, {})
        for call in event.message["tool_calls"]:
            unfinished.pop(call["id"], None)
            chunk = self._call("tool-input-available", call["id"] or "", call["name"])
            yield chunk | {"input": call["args"]}
        for call_id, name in unfinished.items():
            failure = {"input": {}, "errorText": "The model did not finish this call."}
            yield self._call("tool-input-error", call_id, name) | failure

    def _result(self, event: ToolFinished) -> Iterator[Json]:
        content, call = event.message["content"], {"toolCallId": event.call_id}
        output = structured(content)
        if event.place.is_answer or (event.place.source and event.call_id in self._shown):
            if not event.failed:
                yield {"type": "tool-output-available", **call, "output": output}
            elif was_denied(event.message):
                yield {"type": "tool-output-denied", **call}
            else:
                yield {"type": "tool-output-error", **call, "errorText": as_text(content)}
        if event.name in (SEARCH, EXTRACT, CRAWL) and isinstance(output, dict):
            yield from self._new_sources(output)

    def _new_sources(self, output: Json) -> Iterator[Json]:
        pages = [*(output.get("results") or ()), *({"url": u} for u in output.get("urls") or ())]
        for page in pages:
            url = page.get("url") if isinstance(page, dict) else None
            # Pages put these in links.
            is_web = isinstance(url, str) and url.startswith(("https://", "http://"))
            if is_web and url not in self._sources:
                self._sources.add(page["url"])
                title = {"title": str(page["title"])} if page.get("title") else {}
                yield {"type": "source-url", "sourceId": url, "url": url} | title

    def _finish(self, event: RunFinished) -> Iterator[Json]:
        waiting = event.status == "waiting"
        if waiting:
            yield from self._requests()
        yield from self._end_step()
        answerable = waiting and self._interrupts and all(each.calls for each in self._interrupts)
        if event.error and not answerable:
            if event.status == "stopped":
                yield {"type": "abort", "reason": event.error.message}
            # `useChat` passes over `abort`, and would take the answer for a whole one.
            yield {"type": "error", "errorText": event.error.message}
            return
        usage = token_counts(event.usage)
        reason = "length" if self._cut_short else "stop"
        if waiting:
            reason = "tool-calls"
        yield {"type": "finish", "finishReason": reason, "messageMetadata": {"usage": usage}}

    def _requests(self) -> Iterator[Json]:
        """Ask for each approval on its call's part, which a sub-agent's call is first given."""
        calls = [call for each in self._interrupts for call in each.calls.values()]
        unshown = [call for call in calls if call.call_id not in self._shown]
        if unshown:
            # In a step of their own: the client waits for every call of the last step.
            yield from self._next_step()
        for call in unshown:
            chunk = self._call("tool-input-available", call.call_id, call.tool)
            yield chunk | {"input": call.arguments}
        for interrupt in self._interrupts:
            if interrupt.kind is InterruptKind.QUESTION:
                yield {"type": "data-interrupt", "id": interrupt.id, "data": interrupt.value}
            elif interrupt.kind is InterruptKind.APPROVAL:
                for approval_id, call in interrupt.calls.items():
                    ids = {"approvalId": approval_id, "toolCallId": call.call_id}
                    yield {"type": "tool-approval-request"} | ids


def _data_part(data: object) -> Json:
    """A node may write a whole data part, to name its type or to update it by its id."""
    if isinstance(data, dict) and str(data.get("type")).startswith("data-") and "data" in data:
        return data
    return {"type": "data-custom", "data": data}
