"""OpenAI's Responses API."""

import time
from collections.abc import Iterable
from typing import Any

from tailrace.testing import catalog
from tailrace.testing.dialects import responses_rules as rules
from tailrace.testing.dialects.base import (
    HOLE,
    Frames,
    Memory,
    argument_pieces,
    event,
    has_text,
    new_id,
    parse_arguments,
    reasoning_pieces,
    texts_of,
)
from tailrace.testing.dialects.openai import OpenAIStyle, unsupported
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault, Reply, ToolRequest
from tailrace.testing.seen import Json, Seen, ToolCall, Turn

_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
_CHAT_ONLY = ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity")


class Responses(OpenAIStyle):
    service = "responses"

    def __init__(self, seen: Seen, memory: Memory) -> None:
        super().__init__(seen, memory)
        self._id = new_id("resp_", 48)
        self._created = int(time.time())
        self._output: list[Json] = []
        self._sequence = -1
        self._incomplete: str | None = None
        self._reasoning_tokens = 0

    def read(self) -> None:
        body, turns = self.body, self.seen.turns
        given = body["input"]
        self._items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        self.seen.tools = [tool.get("name") or tool["type"] for tool in body.get("tools") or []]
        system = texts_of(body.get("instructions"))
        for item in self._items:
            kind, role = rules.kind_of(item), item.get("role")
            if role in ("system", "developer"):
                system += texts_of(item["content"])
            elif role == "user":
                turns.append(Turn("user").add(*texts_of(item["content"])))
            elif kind == "function_call_output":
                turns.append(Turn("tool", call_id=item["call_id"]).add(*texts_of(item["output"])))
            else:
                # One step of the model comes back as several items.
                if not turns or turns[-1].role != "assistant":
                    turns.append(Turn("assistant"))
                if kind == "function_call":
                    arguments = parse_arguments(item["arguments"])
                    turns[-1].calls.append(ToolCall(item["call_id"], item["name"], arguments))
                elif kind == "message":
                    turns[-1].add(*texts_of(item["content"]))
        self.seen.system = "\n".join(system)

    def check(self) -> None:
        body = self.body
        self.select(catalog.openai_model(body["model"]), 400)
        for name in _CHAT_ONLY:
            if name in body:
                raise unsupported(name)
        if previous := body.get("previous_response_id"):
            message = f"Previous response with id '{previous}' not found."
            raise Refusal(message, code="previous_response_not_found")
        if not self._items:
            raise KeyError("input")
        effort = (body.get("reasoning") or {}).get("effort")
        self.check_effort(effort, "reasoning.effort")
        if "unverified" in (self.seen.key or "") and (body.get("reasoning") or {}).get("summary"):
            raise Refusal(
                "Your organization must be verified to generate reasoning summaries.",
                code="unsupported_value",
                param="reasoning.summary",
            )
        self.check_tuning(effort, (body.get("text") or {}).get("verbosity"), "text.verbosity")
        self.check_tool_names()
        rules.check_items(self._items, stored=body.get("store") is not False)
        for part, path in rules.parts(self._items):
            if part["type"] == "input_image":
                self.check_image(part.get("image_url"), path)
            elif part["type"] == "input_file":
                self.check_file(part, path)

    def overflow(self, limit: int) -> None:
        self.late_fault = Fault(kind="error", status=400, code="context_length_exceeded")

    def error_frames(self, refusal: Refusal) -> bytes:
        summary = {"code": refusal.code or "server_error", "message": refusal.message}
        frame = self._event("error", error={**self.error_body(refusal)["error"], **summary})
        failed = {**self._response("failed"), "error": summary}
        return frame + self._event("response.failed", response=failed)

    def opening(self) -> bytes:
        response = self._response("in_progress")
        created = self._event("response.created", response=response)
        return created + self._event("response.in_progress", response=response)

    def frames(self, reply: Reply) -> Frames:
        if reply.reasoning:
            yield from self._reasoning(reply)
        if has_text(reply):
            yield from self._message(reply)
        for call in reply.calls:
            yield from self._call(call)
        self._incomplete = _INCOMPLETE.get(reply.stop or "", reply.stop)

    def closing(self) -> bytes:
        response = self.whole()
        return self._event(f"response.{response['status']}", response=response)

    def whole(self) -> Json:
        response = self._response("incomplete" if self._incomplete else "completed")
        if self._incomplete:
            response["incomplete_details"] = {"reason": self._incomplete}
        response["usage"] = {
            "input_tokens": self.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": self.input_tokens + self.output_tokens,
        }
        return response

    def _reasoning(self, reply: Reply) -> Frames:
        item: Json = {"id": new_id("rs_", 48), "type": "reasoning", "summary": []}
        yield self._item("added", item), False
        at = {**self._place(item), "summary_index": 0}
        part = {"type": "summary_text", "text": ""}
        yield self._event("response.reasoning_summary_part.added", **at, part=part), False
        yield from self._text("response.reasoning_summary_text", at, reasoning_pieces(reply), part)
        yield self._event("response.reasoning_summary_part.done", **at, part=part), False
        self._reasoning_tokens = self.output_tokens
        item.update(summary=[part], encrypted_content=rules.encrypted(item["id"]))
        yield self._item("done", item), False

    def _message(self, reply: Reply) -> Frames:
        item: Json = {"id": new_id("msg_", 48), "type": "message", "role": "assistant"}
        yield self._item("added", {**item, "status": "in_progress", "content": []}), False
        at = {**self._place(item), "content_index": 0}
        part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        yield self._event("response.content_part.added", **at, part=part), False
        yield from self._text("response.output_text", {**at, "logprobs": []}, reply.pieces(), part)
        yield self._event("response.content_part.done", **at, part=part), False
        yield self._item("done", {**item, "status": "completed", "content": [part]}), False

    def _call(self, call: ToolRequest) -> Frames:
        item = {"id": new_id("fc_", 48), "type": "function_call", "status": "in_progress"}
        item.update(call_id=new_id("call_"), name=call.name, arguments="")
        yield self._item("added", item), False
        kind = "response.function_call_arguments"
        pieces = argument_pieces(call, self.reply)
        yield from self._text(kind, self._place(item), pieces, item, "arguments")
        yield self._item("done", {**item, "status": "completed"}), False

    def _text(
        self, kind: str, at: Json, pieces: Iterable[str], into: Json, field: str = "text"
    ) -> Frames:
        # The frame is left open, to end with each token's sequence number.
        frame = event(f"{kind}.delta", **at, delta=HOLE).removesuffix(b"}\n\n")
        said: list[str] = []
        for start, _ in self.deltas(frame, pieces, said):
            self._sequence += 1
            yield b'%b,"sequence_number":%d}\n\n' % (start, self._sequence), True
        into[field] = "".join(said)
        yield self._event(f"{kind}.done", **at, **{field: into[field]}), False

    def _place(self, item: Json) -> Json:
        return {"item_id": item["id"], "output_index": len(self._output)}

    def _item(self, stage: str, item: Json) -> bytes:
        index = len(self._output)
        if stage == "done":
            self._output.append(item)
        return self._event(f"response.output_item.{stage}", output_index=index, item=item)

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._sequence += 1
        return event(kind, sequence_number=self._sequence, **fields)

    def _response(self, status: str) -> Json:
        body = self.body
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "instructions": body.get("instructions"),
            "model": body["model"],
            "output": self._output,
            "parallel_tool_calls": True,
            "reasoning": body.get("reasoning"),
            "store": body.get("store", True),
            "text": {"format": {"type": "text"}, **(body.get("text") or {})},
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "usage": None,
            "metadata": {},
        }
