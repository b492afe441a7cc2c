"""Says how a model's answer ended, whichever provider and LangChain class it came through."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from langchain_core.messages import BaseMessage

Ending = Literal["complete", "cut", "refused"]

CUT_SHORT = "cut_short"  # a key of `response_metadata`, for an answer that a run broke off
# LangChain joins the reasons of a stream that gives several, as in "stopstop".
_COMPLETE = re.compile(
    r"(stop|stop_sequence|end_turn|end|eos|eos_token|complete|completed"
    r"|tool_call|tool_calls|tool_use|function_call)+"
)
_REFUSED = re.compile(
    r"refusal|content_filter|guardrail|safety|recitation|blocklist|prohibited|spii|sensitive|toxic"
)
_OUT_OF_TOKENS = re.compile(r"length|max_tokens|max_output_tokens")
_OUT_OF_CONTEXT = re.compile(r"model_length|context")


def ending_of(message: BaseMessage) -> Ending:
    """Classify how an answer ended. Of the reasons given, only a known good one is success.

    An answer with no reason at all is complete, since many models never give one. Tailrace's own
    models raise an error instead when a stream ends without it.
    """
    metadata = message.response_metadata
    if _holds_refusal(message):
        return "refused"
    ending = ending_for(stop_reason(metadata))
    if ending == "complete" and metadata.get(CUT_SHORT):
        return "cut"
    return ending


def ending_for(reason: str | None) -> Ending:
    if reason is None or _COMPLETE.fullmatch(reason):
        return "complete"
    return "refused" if _REFUSED.search(reason) else "cut"


def stop_reason(metadata: Mapping[str, Any]) -> str | None:
    """Read why an answer stopped from its `response_metadata`. None if the provider has not said.

    Every name for the limit on output is `length`, and for the window `context_exceeded`.
    """
    if metadata.get("normalized_finish_reason") == "refusal":
        return "refusal"
    details = metadata.get("incomplete_details")
    given = (
        metadata.get("finish_reason")
        or metadata.get("stop_reason")
        or metadata.get("stopReason")  # Bedrock
        or metadata.get("done_reason")  # Ollama
        or (isinstance(details, dict) and details.get("reason"))
        or (metadata.get("object") == "response" and metadata.get("status"))
    )
    if not given:
        return None
    reason = str(getattr(given, "name", given)).lower()  # some SDKs give an enum
    if _OUT_OF_CONTEXT.search(reason):
        return "context_exceeded"
    return "length" if _OUT_OF_TOKENS.search(reason) else reason


def _holds_refusal(message: BaseMessage) -> bool:
    """OpenAI gives a refusal as a field or a block, and then stops as usual."""
    if message.additional_kwargs.get("refusal"):
        return True
    if isinstance(message.content, str):
        return False
    blocks = [block for block in message.content if isinstance(block, dict)]
    blocks += [block["value"] for block in blocks if block.get("type") == "non_standard"]
    return any(block.get("type") == "refusal" for block in blocks)
