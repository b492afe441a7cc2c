"""What Anthropic's Messages API refuses."""

import re
from collections.abc import Iterator

from tailrace.testing.catalog import Model
from tailrace.testing.dialects.base import IMAGE_TYPES, blocks_of
from tailrace.testing.refusal import Refusal
from tailrace.testing.seen import Json

Message = tuple[str, list[Json]]

_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_PARAMETERS = {
    *("model", "messages", "max_tokens", "system", "stream", "tools", "tool_choice", "thinking"),
    *("output_config", "cache_control", "metadata", "stop_sequences", "service_tier", "speed"),
    *("container", "context_management", "mcp_servers", "inference_geo", "diagnostics"),
}
_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source", "transformations"},
    "document": {"source", "title", "context", "citations"},
    "search_result": {"source", "title", "content", "citations"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "status", "toolset_name"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
}
_FROM_ASSISTANT = ("text", "tool_use", "thinking", "redacted_thinking")
_IN_RESULT = ("text", "image", "document", "search_result")
_FROM_USER = (*_IN_RESULT, "tool_result")


def merge(messages: list[Json]) -> list[Message]:
    """Join neighbours with the same role, as the service does."""
    merged: list[Message] = []
    for message in messages:
        if not merged or merged[-1][0] != message["role"]:
            merged.append((message["role"], []))
        merged[-1][1].extend(blocks_of(message["content"]))
    return merged


def all_blocks(messages: list[Message]) -> Iterator[Json]:
    for _, blocks in messages:
        for block in blocks:
            yield block
            if block["type"] == "tool_result":
                yield from blocks_of(block.get("content"))


def check_parameters(body: Json, model: Model) -> None:
    if unknown := sorted(body.keys() - _PARAMETERS):
        raise Refusal(f"{unknown[0]}: Extra inputs are not permitted")
    if not 1 <= body["max_tokens"] <= model.max_output:
        raise Refusal(
            f"max_tokens: {body['max_tokens']} > {model.max_output}, which is the maximum "
            f"allowed number of output tokens for {body['model']}"
        )
    effort = (body.get("output_config") or {}).get("effort")
    if effort and not model.efforts:
        raise Refusal("This model does not support the effort parameter.")
    if effort and effort not in model.efforts:
        raise Refusal(
            f"This model does not support effort level '{effort}'. "
            f"Supported levels: {', '.join(sorted(model.efforts))}."
        )
    thinking = (body.get("thinking") or {}).get("type")
    if thinking == "adaptive" and "max" not in model.efforts:
        raise Refusal("adaptive thinking is not supported on this model")
    if model.always_thinks and thinking in ("disabled", "enabled"):
        raise Refusal(f'"thinking.type.{thinking}" is not supported for this model.')
    forced = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    if forced and (model.always_thinks or thinking == "enabled"):
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use.")
    names = [tool["name"] for tool in body.get("tools") or []]
    for index, name in enumerate(names):
        if not _NAME.fullmatch(name) or len(name) > 128:
            raise Refusal(
                f"tools.{index}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
            )
    if len(set(names)) < len(names):
        raise Refusal("tools: Tool names must be unique.")
    for index, tool in enumerate(body.get("tools") or []):
        if tool.get("input_schema", {}).keys() & {"oneOf", "allOf", "anyOf"}:
            raise Refusal(
                f"tools.{index}.custom.input_schema: input_schema does not support oneOf, allOf, "
                "or anyOf at the top level"
            )


def check_history(body: Json, messages: list[Message], model: Model) -> None:
    if not messages:
        raise Refusal("messages: at least one message is required")
    system = blocks_of(body.get("system") or None)
    for index, block in enumerate(system):
        _check_block(block, f"system.{index}", ("text",))
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        if role not in ("user", "assistant"):
            raise Refusal(f'messages: Unexpected role "{role}".')
        if not message["content"] and (role == "user" or index < len(body["messages"]) - 1):
            raise Refusal(
                f"messages.{index}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        for place, block in enumerate(blocks_of(message["content"] or None)):
            allowed = _FROM_USER if role == "user" else _FROM_ASSISTANT
            _check_block(block, f"messages.{index}.content.{place}", allowed)
    _check_pairs(messages)
    if messages[-1][0] == "assistant" and not model.prefill:
        raise Refusal(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )
    markable = [body, *system, *(body.get("tools") or []), *all_blocks(messages)]
    if (marks := sum(bool(item.get("cache_control")) for item in markable)) > 4:
        raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")


def _check_block(block: Json, path: str, allowed: tuple[str, ...]) -> None:
    kind = block["type"]
    if kind not in allowed:
        raise Refusal(
            f"{path}: Input tag '{kind}' found using 'type' does not match any of the "
            f"expected tags: {', '.join(map(repr, allowed))}"
        )
    common = {"type"} if "thinking" in kind else {"type", "cache_control"}
    if unknown := sorted(block.keys() - _FIELDS[kind] - common):
        raise Refusal(f"{path}.{kind}.{unknown[0]}: Extra inputs are not permitted")
    if kind == "text" and not block["text"]:
        raise Refusal("messages: text content blocks must be non-empty")
    if kind == "text" and block["text"].isspace():
        raise Refusal("messages: text content blocks must contain non-whitespace text")
    if kind == "thinking" and "signature" not in block:
        raise Refusal(f"{path}.thinking.signature: Field required")
    if kind == "tool_use" and not isinstance(block["input"], dict):
        raise Refusal(f"{path}.tool_use.input: Input should be a valid dictionary")
    if kind == "tool_use" and not _NAME.fullmatch(block["id"]):
        raise Refusal(f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
    if kind == "tool_result":
        if block.get("is_error") and not block.get("content"):
            raise Refusal(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if isinstance(block.get("content"), list):
            for index, inner in enumerate(block["content"]):
                _check_block(inner, f"{path}.tool_result.content.{index}", _IN_RESULT)
    if kind in ("image", "document") and block["source"]["type"] == "base64":
        source, where = block["source"], f"{path}.{kind}.source.base64"
        types = IMAGE_TYPES if kind == "image" else ("application/pdf",)
        if source["media_type"] not in types:
            raise Refusal(f"{where}.media_type: Input should be {' or '.join(map(repr, types))}")
        if kind == "image" and len(source["data"]) > 10 * 2**20:
            raise Refusal(f"{where}: image exceeds 10 MB maximum")


def _check_pairs(messages: list[Message]) -> None:
    used: set[str] = set()
    asked: list[str] = []
    # The empty message at the end catches calls that nothing follows.
    for index, (_, blocks) in enumerate([*messages, ("user", [])]):
        waiting, leading = list(asked), True
        for place, block in enumerate(blocks):
            if block["type"] != "tool_result":
                leading = False
                continue
            call, path = block["tool_use_id"], f"messages.{index}.content.{place}"
            if call not in asked:
                raise Refusal(
                    f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call}. "
                    "Each `tool_result` block must have a corresponding `tool_use` block "
                    "in the previous message."
                )
            if call not in waiting:
                raise Refusal(
                    f"{path}: each tool_use must have a single result. "
                    f"Found multiple `tool_result` blocks with id: {call}"
                )
            if leading:
                waiting.remove(call)
        if waiting:
            raise Refusal(
                f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(waiting)}. Each `tool_use` block must have a "
                "corresponding `tool_result` block in the next message."
            )
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if len(used | set(asked)) < len(used) + len(asked):
            raise Refusal(f"messages.{index}: `tool_use` ids must be unique")
        used.update(asked)
