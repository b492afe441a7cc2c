"""Anthropic's Messages API."""

from collections.abc import Iterable
from functools import cached_property

from tailrace.testing import catalog
from tailrace.testing.dialects import anthropic_rules as rules
from tailrace.testing.dialects.anthropic_prefix import Prefix
from tailrace.testing.dialects.base import (
    HOLE,
    Dialect,
    Frames,
    Memory,
    argument_pieces,
    dumps,
    event,
    has_text,
    new_id,
    reasoning_pieces,
    texts_of,
)
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault, Reply
from tailrace.testing.seen import Json, Seen, ToolCall, Turn

_OUTPUT_FORMAT_BETA = "structured-outputs-2025-11-13"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_ERRORS = {
    400: ("invalid_request_error", "The request is not valid."),
    401: ("authentication_error", "invalid x-api-key"),
    402: ("billing_error", "Your credit balance is too low to access the Anthropic API."),
    403: ("permission_error", "Your API key does not have permission to use this resource."),
    404: ("not_found_error", "Not found"),
    413: ("request_too_large", "Request exceeds the maximum allowed number of bytes."),
    429: ("rate_limit_error", "This request would exceed the rate limit for your organization."),
    500: ("api_error", "Internal server error"),
    504: ("timeout_error", "Request timed out"),
    529: ("overloaded_error", "Overloaded"),
}


def _error(status: int) -> tuple[str, str]:
    return _ERRORS.get(status) or _ERRORS[400 if status < 500 else 500]


class Anthropic(Dialect):
    service = "anthropic"

    def __init__(self, seen: Seen, memory: Memory) -> None:
        super().__init__(seen, memory)
        self._id = new_id("msg_")
        self._content: list[Json] = []
        self._stop: str | None = None

    def read(self) -> None:
        seen = self.seen
        seen.system = "\n".join(texts_of(self.body.get("system")))
        seen.tools = [tool["name"] for tool in self.body.get("tools") or []]
        self._messages = rules.merge(self.body["messages"])
        for role, blocks in self._messages:
            results = [block for block in blocks if block["type"] == "tool_result"]
            for result in results:
                turn = Turn("tool", call_id=result["tool_use_id"])
                seen.turns.append(turn.add(*texts_of(result.get("content"))))
            if role == "assistant":
                uses = [block for block in blocks if block["type"] == "tool_use"]
                calls = [ToolCall(use["id"], use["name"], use["input"]) for use in uses]
                seen.turns.append(Turn("assistant", calls=calls).add(*texts_of(blocks)))
            elif len(results) < len(blocks):
                seen.turns.append(Turn("user").add(*texts_of(blocks)))

    def check(self) -> None:
        body = self.body
        if len(self.seen.raw) > 32 * 2**20:
            raise self.refusal_for(Fault(status=413))
        if body["model"] not in catalog.ANTHROPIC:
            raise Refusal(f"model: {body['model']}", 404)
        self.model = catalog.ANTHROPIC[body["model"]]
        parameters = dict(body)
        if _OUTPUT_FORMAT_BETA in self.seen.headers.get("anthropic-beta", ""):
            parameters.pop("output_format", None)
        rules.check_parameters(parameters, self.model)
        rules.check_history(body, self._messages, self.model)
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        if binding and _BINDING_BETA not in self.seen.headers.get("anthropic-beta", ""):
            raise Refusal("thinking.adaptive.block_binding: Extra inputs are not permitted")
        drop = binding.get("prefix_mismatch_behavior") == "drop_block"
        self._prefix = Prefix(body, self._messages, bound=self.model.bound_thinking, drop=drop)
        kinds = (block["type"] for block in rules.all_blocks(self._messages))
        self.attachments = sum(kind in ("image", "document") for kind in kinds)

    def overflow(self, limit: int) -> None:
        raise Refusal(f"prompt is too long: {self.input_tokens} tokens > {limit} maximum")

    def refusal_for(self, fault: Fault) -> Refusal:
        status = fault.status or (529 if fault.kind == "error" else 500)
        message = next((text for kind, text in _ERRORS.values() if kind == fault.code), None)
        message = message or _error(status)[1]
        return Refusal(message, status, code=fault.code, retry_after=fault.retry_after)

    def error_body(self, refusal: Refusal) -> Json:
        error = {"type": refusal.code or _error(refusal.status)[0], "message": refusal.message}
        return {"type": "error", "error": error, "request_id": new_id("req_")}

    def error_frames(self, refusal: Refusal) -> bytes:
        return b"event: error\ndata: %b\n\n" % dumps(self.error_body(refusal))

    def opening(self) -> bytes:
        return event("message_start", message=self.whole()) + event("ping")

    def frames(self, reply: Reply) -> Frames:
        if reply.reasoning:
            block = {"type": "thinking", "thinking": "", "signature": ""}
            yield from self._block(block, "thinking_delta", "thinking", reasoning_pieces(reply))
            block["signature"] = self._prefix.sign(reply.reasoning)
            yield self._delta(type="signature_delta", signature=block["signature"]), False
            yield self._block_stop(), False
        if has_text(reply):
            block = {"type": "text", "text": ""}
            yield from self._block(block, "text_delta", "text", reply.pieces())
            yield self._block_stop(), False
        for call in reply.calls:
            use: Json = {"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": {}}
            pieces = argument_pieces(call, reply) if call.arguments else [""]
            yield from self._block(use, "input_json_delta", "partial_json", pieces)
            use["input"] = call.arguments
            yield self._block_stop(), False
        self._stop = reply.stop or ("tool_use" if reply.calls else "end_turn")

    def closing(self) -> bytes:
        delta = {"stop_reason": self._stop, "stop_sequence": None}
        return event("message_delta", delta=delta, usage=self._usage()) + event("message_stop")

    def whole(self) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": self._content,
            "stop_reason": self._stop,
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _block(self, block: Json, kind: str, field: str, pieces: Iterable[str]) -> Frames:
        yield event("content_block_start", index=len(self._content), content_block=block), False
        self._content.append(block)
        said: list[str] = []
        yield from self.deltas(self._delta(type=kind, **{field: HOLE}), pieces, said)
        if field in block:
            block[field] = "".join(said)

    def _delta(self, **delta: str) -> bytes:
        return event("content_block_delta", index=len(self._content) - 1, delta=delta)

    def _block_stop(self) -> bytes:
        return event("content_block_stop", index=len(self._content) - 1)

    @cached_property
    def _cached(self) -> tuple[int, int]:
        return self._prefix.use_cache(self.memory, self.input_tokens, self.model.cache_minimum)

    def _usage(self) -> Json:
        read, written = self._cached
        return {
            "input_tokens": self.input_tokens - read - written,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
            "output_tokens": self.output_tokens,
        }
