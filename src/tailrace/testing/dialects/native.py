"""The own APIs of Gemini, Ollama and Bedrock, as far as a turn with tools needs them."""

import struct
from zlib import crc32

from tailrace.testing import catalog
from tailrace.testing.dialects.base import (
    HOLE,
    Dialect,
    Frames,
    argument_pieces,
    dumps,
    new_id,
    reasoning_pieces,
)
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault, Reply
from tailrace.testing.seen import Json, ToolCall, Turn

_SIGNATURE = "c2lnbmVk"


class _Native(Dialect):
    """These serve any model's name, and only as a stream."""

    @property
    def streams(self) -> bool:
        return True

    def check(self) -> None:
        self.model = catalog.local_model(self.body.get("model", ""))

    def refusal_for(self, fault: Fault) -> Refusal:
        return Refusal("The request failed.", fault.status or 500, retry_after=fault.retry_after)

    def opening(self) -> bytes:
        return b""

    def whole(self) -> Json:
        raise NotImplementedError


class Gemini(_Native):
    service = "gemini"

    def read(self) -> None:
        seen, body = self.seen, self.body
        declared = (f for tool in body.get("tools", ()) for f in tool["functionDeclarations"])
        seen.tools = [function["name"] for function in declared]
        parts = body.get("systemInstruction", {}).get("parts", ())
        seen.system = "\n".join(part["text"] for part in parts)
        for content in body["contents"]:
            turn = Turn("assistant" if content["role"] == "model" else "user")
            for part in content["parts"]:
                if result := part.get("functionResponse"):
                    seen.turns.append(Turn("tool").add(dumps(result["response"]).decode()))
                elif call := part.get("functionCall"):
                    turn.calls.append(ToolCall("", call["name"], call.get("args", {})))
                elif "text" in part and not part.get("thought"):
                    turn.add(part["text"])
            if turn.blocks or turn.calls:
                seen.turns.append(turn)

    def check(self) -> None:
        super().check()
        for content in reversed(self.body["contents"]):
            if content["role"] == "user" and any("text" in part for part in content["parts"]):
                return
            calls = [part for part in content["parts"] if "functionCall" in part]
            if calls and not calls[0].get("thoughtSignature"):
                raise Refusal("Function call is missing a thought_signature in functionCall parts.")

    def overflow(self, limit: int) -> None:
        raise Refusal(
            f"The input token count ({self.input_tokens}) exceeds the maximum number of tokens "
            f"allowed ({limit})."
        )

    def error_body(self, refusal: Refusal) -> Json:
        return {"error": {"code": refusal.status, "message": refusal.message, "status": "UNKNOWN"}}

    def error_frames(self, refusal: Refusal) -> bytes:
        return b"data: %b\n\n" % dumps(self.error_body(refusal))

    def frames(self, reply: Reply) -> Frames:
        thought = self._frame({"text": HOLE, "thought": True})
        yield from self.deltas(thought, reasoning_pieces(reply), [])
        yield from self.deltas(self._frame({"text": HOLE}), reply.pieces(), [])
        for position, call in enumerate(reply.calls):
            part: Json = {"functionCall": {"name": call.name, "args": call.arguments}}
            if position == 0:
                part["thoughtSignature"] = _SIGNATURE
            yield self._frame(part), True

    def closing(self) -> bytes:
        stop = self.reply.stop or "stop"
        return self._frame({"text": ""}, finishReason={"refusal": "SAFETY"}.get(stop, stop.upper()))

    def _frame(self, part: Json, **ending: str) -> bytes:
        usage = {
            "promptTokenCount": self.input_tokens,
            "candidatesTokenCount": self.output_tokens,
            "totalTokenCount": self.input_tokens + self.output_tokens,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **ending}
        return b"data: %b\n\n" % dumps({"candidates": [candidate], "usageMetadata": usage})


class Ollama(_Native):
    service = "ollama"
    content_type = "application/x-ndjson"

    @property
    def needs_key(self) -> bool:
        return False

    def read(self) -> None:
        seen = self.seen
        seen.tools = [tool["function"]["name"] for tool in self.body.get("tools") or ()]
        for message in self.body["messages"]:
            if message["role"] == "system":
                seen.system += message["content"]
                continue
            functions = [call["function"] for call in message.get("tool_calls") or ()]
            calls = [ToolCall("", each["name"], each["arguments"]) for each in functions]
            seen.turns.append(Turn(message["role"], calls=calls).add(message.get("content", "")))

    def overflow(self, limit: int) -> None:
        self.input_tokens = limit

    def error_body(self, refusal: Refusal) -> Json:
        return {"error": refusal.message}

    def error_frames(self, refusal: Refusal) -> bytes:
        return dumps(self.error_body(refusal)) + b"\n"

    def frames(self, reply: Reply) -> Frames:
        yield from self.deltas(self._line({"thinking": HOLE}), reasoning_pieces(reply), [])
        yield from self.deltas(self._line({"content": HOLE}), reply.pieces(), [])
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            yield self._line({"tool_calls": [{"function": function}]}), True

    def closing(self) -> bytes:
        return self._line(
            {},
            done=True,
            done_reason="length" if self.reply.stop else "stop",
            prompt_eval_count=self.input_tokens,
            eval_count=self.output_tokens,
        )

    def _line(self, fields: Json, **ending: object) -> bytes:
        message = {"role": "assistant", "content": "", **fields}
        line = {"model": self.body["model"], "message": message, "done": False, **ending}
        return dumps(line) + b"\n"


class Bedrock(_Native):
    service = "bedrock"
    content_type = "application/vnd.amazon.eventstream"

    def read(self) -> None:
        seen, body = self.seen, self.body
        seen.tools = [t["toolSpec"]["name"] for t in body.get("toolConfig", {}).get("tools", ())]
        seen.system = "\n".join(block.get("text", "") for block in body.get("system", ()))
        for message in body["messages"]:
            turn = Turn(message["role"])
            for block in message["content"]:
                if result := block.get("toolResult"):
                    texts = [part.get("text", "") for part in result["content"]]
                    seen.turns.append(Turn("tool", call_id=result["toolUseId"]).add(*texts))
                elif use := block.get("toolUse"):
                    turn.calls.append(ToolCall(use["toolUseId"], use["name"], use["input"]))
                elif "text" in block:
                    turn.add(block["text"])
            if turn.blocks or turn.calls:
                seen.turns.append(turn)

    def overflow(self, limit: int) -> None:
        raise Refusal("Input is too long for requested model.")

    def error_body(self, refusal: Refusal) -> Json:
        return {"message": refusal.message}

    def error_frames(self, refusal: Refusal) -> bytes:
        headers = {":message-type": "exception", ":exception-type": "internalServerException"}
        return _amazon_message(headers, self.error_body(refusal))

    def opening(self) -> bytes:
        return _amazon_event("messageStart", role="assistant")

    def frames(self, reply: Reply) -> Frames:
        for piece in reasoning_pieces(reply):
            yield self._delta(0, {"reasoningContent": {"text": piece}}), True
        if reply.reasoning:
            yield self._delta(0, {"reasoningContent": {"signature": _SIGNATURE}}), False
        for piece in reply.pieces():
            self.output_characters += len(piece)
            yield self._delta(1, {"text": piece}), True
        for index, call in enumerate(reply.calls, 2):
            start = {"toolUse": {"toolUseId": new_id("tooluse_"), "name": call.name}}
            yield _amazon_event("contentBlockStart", contentBlockIndex=index, start=start), False
            for piece in argument_pieces(call, reply):
                yield self._delta(index, {"toolUse": {"input": piece}}), True
            yield _amazon_event("contentBlockStop", contentBlockIndex=index), False

    def closing(self) -> bytes:
        stop = self.reply.stop or ("tool_use" if self.reply.calls else "end_turn")
        usage = {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "totalTokens": self.input_tokens + self.output_tokens,
        }
        ending = _amazon_event("messageStop", stopReason=stop)
        return ending + _amazon_event("metadata", usage=usage, metrics={"latencyMs": 1})

    def _delta(self, index: int, delta: Json) -> bytes:
        return _amazon_event("contentBlockDelta", contentBlockIndex=index, delta=delta)


def _amazon_event(kind: str, **payload: object) -> bytes:
    return _amazon_message({":message-type": "event", ":event-type": kind}, payload)


def _amazon_message(headers: dict[str, str], payload: Json) -> bytes:
    """Frame a payload as Amazon's event streams do: lengths, headers, JSON and two checksums."""
    head, body = b"", dumps(payload)
    for name, value in headers.items():
        head += struct.pack(">B", len(name)) + name.encode()
        head += struct.pack(">BH", 7, len(value)) + value.encode()  # 7 is the type of a string
    lengths = struct.pack(">II", len(head) + len(body) + 16, len(head))
    message = lengths + struct.pack(">I", crc32(lengths)) + head + body
    return message + struct.pack(">I", crc32(message))
