"""Where Groq differs from OpenAI's Chat Completions."""

import uuid

from tailrace.testing import catalog
from tailrace.testing.dialects.base import Frames, dumps, new_id
from tailrace.testing.dialects.chat import DONE, Chat
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import ToolRequest
from tailrace.testing.seen import Json

_PROPERTIES = {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning"}


class Groq(Chat):
    service = "groq"

    @property
    def needs_key(self) -> bool:
        return True

    @property
    def reasoning_field(self) -> str:
        return "reasoning"

    @property
    def id_limit(self) -> int:
        return 256

    def check_parameters(self) -> None:
        self.select(catalog.GROQ.get(self.body["model"]), 404)
        self.check_effort(self.body.get("reasoning_effort"), "reasoning_effort")
        if "verbosity" in self.body:
            raise Refusal("property 'verbosity' is unsupported")
        if len(self.seen.raw) > 4 * 2**20 and b";base64," in self.seen.raw:
            raise Refusal("Request Entity Too Large", 413, code="request_too_large")

    def check_message(self, message: Json, path: str) -> None:
        if unknown := sorted(message.keys() - _PROPERTIES):
            raise Refusal(f"'{path}': property '{unknown[0]}' is unsupported")
        super().check_message(message, path)

    def parts(self, role: str) -> tuple[str, ...]:
        return ("text", "image_url") if role == "user" and self.model.images else ("text",)

    def overflow(self, limit: int) -> None:
        raise Refusal(
            "Please reduce the length of the messages or completion.",
            code="context_length_exceeded",
            param="messages",
        )

    def error_frames(self, refusal: Refusal) -> bytes:
        error = {**self.error_body(refusal)["error"], "status_code": refusal.status}
        if refusal.code == "tool_use_failed":
            error["failed_generation"] = "{}"
        return b"event: error\ndata: %b\n\n" % dumps({"error": error})

    def call_id(self) -> str:
        return f"fc_{uuid.uuid4()}"

    def call_frames(self, call: ToolRequest, whole: Json) -> Frames:
        self.output_characters += len(whole["function"]["arguments"])
        yield self.chunk({"tool_calls": [whole]}), True

    def closing(self) -> bytes:
        usage = self.usage()
        extra: Json = {"id": new_id("req_"), "usage": usage}
        if "groq_error" in self.reply.quirks:
            extra["error"] = "over_capacity"
        return self.last_chunks(x_groq=extra, usage=usage) + DONE
