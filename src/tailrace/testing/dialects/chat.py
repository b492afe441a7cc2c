"""Chat Completions: OpenAI's for `gpt-*` models, and a local server's for any other name.

A name may call up one server's ways. `deepseek*` wants its `reasoning_content` back, `gemini*` the
`extra_content` of its calls, and OpenRouter's `anthropic/*` its `reasoning_details`. A name that
ends in `-4k` drops what exceeds 4,096 tokens without a word, as Ollama does.
"""

import time
from collections.abc import Iterable
from hashlib import sha256
from itertools import chain
from typing import Any, ClassVar

from tailrace.testing import catalog
from tailrace.testing.dialects.base import (
    HOLE,
    Frames,
    Memory,
    argument_pieces,
    blocks_of,
    dumps,
    new_id,
    parse_arguments,
    reasoning_pieces,
    texts_of,
)
from tailrace.testing.dialects.openai import OpenAIStyle, check_choice, check_length
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Reply, ToolRequest, words
from tailrace.testing.seen import Json, Seen, Service, ToolCall, Turn

DONE = b"data: [DONE]\n\n"
_STOPS = {"max_tokens": "length", "refusal": "content_filter", "end_turn": "stop"}
_SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}
_DETAIL = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
_PARTS = {
    "system": ("text",),
    "developer": ("text",),
    "user": ("text", "image_url", "input_audio", "file"),
    "assistant": ("text", "refusal"),
    "tool": ("text",),
}


class Chat(OpenAIStyle):
    service: ClassVar[Service] = "chat"

    def __init__(self, seen: Seen, memory: Memory) -> None:
        super().__init__(seen, memory)
        self._head = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self.body.get("model"),
        }
        self._message: Json = {"role": "assistant", "content": None}
        self.finish_reason = "stop"

    @property
    def needs_key(self) -> bool:
        return str(self.body.get("model")).startswith("gpt-")

    @property
    def reasoning_field(self) -> str:
        # Ollama, whose model names look like "qwen3:8b", differs here from llama.cpp.
        if ":" in self.body["model"] or self._is("anthropic/"):
            return "reasoning"
        return "reasoning_content"

    def _is(self, prefix: str) -> bool:
        return str(self.body["model"]).startswith(prefix)

    def read(self) -> None:
        seen, system = self.seen, []
        seen.tools = [tool["function"]["name"] for tool in self.body.get("tools") or []]
        for message in self.body["messages"]:
            texts = texts_of(message.get("content"))
            if message["role"] in ("system", "developer"):
                system += texts
                continue
            turn = Turn(message["role"], call_id=message.get("tool_call_id")).add(*texts)
            for call in message.get("tool_calls") or []:
                arguments = parse_arguments(call["function"]["arguments"])
                turn.calls.append(ToolCall(call["id"], call["function"]["name"], arguments))
            seen.turns.append(turn)
        seen.system = "\n".join(system)

    def check(self) -> None:
        self.check_parameters()
        self.check_tool_names()
        if not self.body["messages"]:
            raise Refusal("Invalid 'messages': empty array.", code="empty_array", param="messages")
        for index, message in enumerate(self.body["messages"]):
            self.check_message(message, f"messages[{index}]")
        self._check_pairs()
        self._check_servers_own_rules()

    def check_parameters(self) -> None:
        body, name = self.body, self.body["model"]
        if not self.needs_key:
            self.model = catalog.local_model(name)
            return
        self.select(catalog.openai_model(name), 404)
        effort = body.get("reasoning_effort")
        self.check_effort(effort, "reasoning_effort")
        self.check_tuning(effort, body.get("verbosity"), "verbosity")
        if body.get("stream_options") and not body.get("stream"):
            raise Refusal(
                "The 'stream_options' parameter is only allowed when 'stream' is enabled."
            )
        reasons = (effort or self.model.default_effort) != "none"
        if self.seen.tools and reasons and not self.model.chat_tools_with_effort:
            raise Refusal(
                f"Function tools with reasoning_effort are not supported for {name} in "
                "/v1/chat/completions. Please use /v1/responses instead.",
                param="reasoning_effort",
            )

    def check_message(self, message: Json, path: str) -> None:
        role, content = message["role"], message.get("content")
        check_choice(role, _PARTS, f"{path}.role")
        if content is None and not message.get("tool_calls"):
            raise Refusal("Invalid value for 'content': expected a string, got null.", param=path)
        for name in ("content", "tool_calls"):
            if message.get(name) == []:
                raise Refusal(f"Invalid '{path}.{name}': empty array.", code="empty_array")
        for index, call in enumerate(message.get("tool_calls") or []):
            check_length(call["id"], self.id_limit, f"{path}.tool_calls[{index}].id")
        for index, part in enumerate(blocks_of(content)):
            where = f"{path}.content[{index}]"
            check_choice(part["type"], self.parts(role), f"{where}.type")
            if part["type"] == "image_url":
                self.check_image(part["image_url"]["url"], where)
            elif part["type"] == "file":
                self.check_file(part["file"], f"{where}.file")

    @property
    def id_limit(self) -> int:
        return 40 if self.needs_key else 256

    def parts(self, role: str) -> tuple[str, ...]:
        local = not self.needs_key
        return ("text", "image_url") if local and role == "user" else _PARTS[role]

    def _check_pairs(self) -> None:
        waiting: list[str] = []
        messages: list[Json] = [*self.body["messages"], {"role": "user"}]
        for message in messages:
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting:
                    raise Refusal(
                        "Invalid parameter: messages with role 'tool' must be a response to a "
                        "preceeding message with 'tool_calls'.",
                        param="messages",
                    )
                waiting.remove(message["tool_call_id"])
            elif waiting:
                raise Refusal(
                    "An assistant message with 'tool_calls' must be followed by tool messages "
                    "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                    f"response messages: {', '.join(waiting)}",
                    param="messages",
                )
            else:
                waiting = [call["id"] for call in message.get("tool_calls") or []]

    def _check_servers_own_rules(self) -> None:
        messages = self.body["messages"]
        asked = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=0)
        for position, message in enumerate(messages):
            roles = messages[position - 1]["role"], message["role"]
            if self._is("mistral") and position and roles == ("tool", "user"):
                raise Refusal("Unexpected role 'user' after role 'tool'")
            if not message.get("tool_calls"):
                continue
            if self._is("deepseek") and "reasoning_content" not in message:
                raise Refusal(
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )
            if position < asked:
                continue
            if self._is("gemini") and message["tool_calls"][0].get("extra_content") != _SIGNED:
                raise Refusal("Function call is missing a thought_signature in functionCall parts.")
            if self._is("anthropic/"):
                [detail] = message.get("reasoning_details") or [{}]
                if detail.get("signature") != _signature(detail.get("text", "")):
                    raise Refusal("Invalid `signature` in `thinking` block")

    def overflow(self, limit: int) -> None:
        if self.model.truncates:
            self.input_tokens = limit
            return
        raise Refusal(
            f"Input tokens exceed the configured limit of {limit} tokens. Your messages "
            f"resulted in {self.input_tokens} tokens. Please reduce the length of the messages.",
            code="context_length_exceeded",
            param="messages",
        )

    def error_frames(self, refusal: Refusal) -> bytes:
        if self._is("anthropic/"):
            error = {"code": refusal.status, "message": refusal.message}
            return self.chunk({"content": ""}, "error", error=error) + DONE
        return b"data: %b\n\n" % dumps(self.error_body(refusal))

    def opening(self) -> bytes:
        return self.chunk({"role": "assistant", "content": ""})

    def frames(self, reply: Reply) -> Frames:
        pieces = reply.pieces()
        if "think_tags" in reply.quirks:
            thought = ["<th", "ink>", *reasoning_pieces(reply), "</", "think>", "\n\n"]
            pieces = chain(thought, pieces)
        elif self._is("anthropic/"):
            yield from self._signed_reasoning(reply.reasoning or "")
        else:
            yield from self._say(self.reasoning_field, reasoning_pieces(reply))
        yield from self._say("refusal" if "refusal_field" in reply.quirks else "content", pieces)
        for index, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": "".join(argument_pieces(call, reply))}
            whole: Json = {"id": self.call_id(), "type": "function", "function": function}
            if self._is("gemini") and index == 0:
                whole["extra_content"] = _SIGNED
            self._message.setdefault("tool_calls", []).append(whole)
            sent = self._with_quirks({"index": index, **whole})
            yield from self.call_frames(call, sent)
            if "repeated_calls" in reply.quirks:
                yield self.chunk({"tool_calls": [sent | {"index": index + 100}]}), False
        stop = reply.stop or ("tool_calls" if reply.calls else "stop")
        self.finish_reason = _STOPS.get(stop, stop)

    def call_id(self) -> str:
        return new_id("call_")

    def call_frames(self, call: ToolRequest, whole: Json) -> Frames:
        first = {**whole, "function": {"name": call.name, "arguments": ""}}
        yield self.chunk({"tool_calls": [first]}), False
        piece: Json = {"function": {"arguments": HOLE}}
        if "repeated_names" in self.reply.quirks:
            piece = {**whole, "function": {"name": call.name, "arguments": HOLE}}
        elif "index" in whole:
            piece = {"index": whole["index"], **piece}
        pieces = argument_pieces(call, self.reply)
        yield from self.deltas(self.chunk({"tool_calls": [piece]}), pieces, [])

    def closing(self) -> bytes:
        # Other servers send the usage unasked, beside the reason.
        if not (self.body.get("stream_options") or {}).get("include_usage"):
            extra = {} if self.needs_key else {"usage": self.usage()}
            return self.last_chunks(**extra) + DONE
        return self.last_chunks() + self.chunk({}, choices=[], usage=self.usage()) + DONE

    def last_chunks(self, **extra: Any) -> bytes:
        chunk = self.chunk({}, self.finish_reason, **extra)
        return chunk * 2 if "repeated_stop" in self.reply.quirks else chunk

    def whole(self) -> Json:
        choice = {"index": 0, "message": self._message, "finish_reason": self.finish_reason}
        whole = {"object": "chat.completion", "choices": [choice], "usage": self.usage()}
        return {**self._head, **whole}

    def chunk(self, delta: Json, finish: str | None = None, **extra: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        if "running_usage" in self.reply.quirks:
            extra["usage"] = self.usage()
        return b"data: %b\n\n" % dumps({**self._head, "choices": [choice], **extra})

    def usage(self) -> Json:
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }

    def _with_quirks(self, call: Json) -> Json:
        quirks = self.reply.quirks
        if "one_call_id" in quirks:
            call["id"] = "call_0"
        if "no_call_ids" in quirks:
            del call["id"]
        if "index_zero" in quirks:
            call["index"] = 0
        if "no_indexes" in quirks:
            del call["index"]
        return call

    def _signed_reasoning(self, text: str) -> Frames:
        for word in words(text):
            details = [_DETAIL | {"text": word}]
            yield self.chunk({"reasoning": word, "reasoning_details": details}), True
        signed = _DETAIL | {"signature": _signature(text)}
        yield self.chunk({"reasoning_details": [signed]}), False
        self._message.update(reasoning=text, reasoning_details=[signed | {"text": text}])

    def _say(self, field: str, pieces: Iterable[str]) -> Frames:
        said: list[str] = []
        yield from self.deltas(self.chunk({field: HOLE}), pieces, said)
        if said:
            self._message[field] = "".join(said)


def _signature(text: str) -> str:
    return sha256(text.encode()).hexdigest()
