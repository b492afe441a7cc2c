"""What OpenAI's Responses API refuses in a history."""

import hashlib
from collections.abc import Iterator

from tailrace.testing.dialects.base import blocks_of
from tailrace.testing.dialects.openai import check_choice, check_known, check_length
from tailrace.testing.refusal import Refusal
from tailrace.testing.seen import Json

_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fc",
}
_FROM_USER = ("input_text", "input_image", "input_file")
_FROM_ASSISTANT = ("output_text", "refusal")


def kind_of(item: Json) -> str:
    return str(item.get("type", "message"))


def encrypted(item_id: str) -> str:
    """The stand-in for a reasoning item's encrypted content."""
    return "gAAAAA" + hashlib.sha256(item_id.encode()).hexdigest()


def parts(items: list[Json]) -> Iterator[tuple[Json, str]]:
    """Each content part with its path, once it is known to suit the item that holds it."""
    for index, item in enumerate(items):
        field = {"message": "content", "function_call_output": "output"}.get(kind_of(item))
        if field is None or isinstance(item[field], str):
            continue
        allowed = _FROM_ASSISTANT if item.get("role") == "assistant" else _FROM_USER
        for place, part in enumerate(blocks_of(item[field])):
            path = f"input[{index}].{field}[{place}]"
            check_choice(part["type"], allowed, path)
            yield part, path


def check_items(items: list[Json], *, stored: bool) -> None:
    ids: set[str] = set()
    for index, item in enumerate(items):
        kind, path = kind_of(item), f"input[{index}]"
        check_choice(kind, _ID_PREFIXES, path)
        if kind == "message":
            check_choice(item["role"], ("assistant", "system", "developer", "user"), path)
        if "call_id" in item:
            check_length(item["call_id"], 64, f"{path}.call_id")
        if (item_id := item.get("id")) is not None:
            check_length(item_id, 64, f"{path}.id")
            if not item_id.startswith(_ID_PREFIXES[kind]):
                raise Refusal(
                    f"Invalid '{path}.id': '{item_id}'. "
                    f"Expected an ID that begins with '{_ID_PREFIXES[kind]}'.",
                    code="invalid_value",
                    param=f"{path}.id",
                )
            if item_id in ids:
                raise Refusal(f"Duplicate item found with id {item_id}.", param="input")
            ids.add(item_id)
        if kind == "reasoning":
            following = items[index + 1] if index + 1 < len(items) else {}
            _check_reasoning(item, following, path, stored)
    _check_pairs(items)


def _check_reasoning(item: Json, following: Json, path: str, stored: bool) -> None:
    check_known(item, ("type", "id", "summary", "content", "encrypted_content", "status"), path)
    if "summary" not in item:
        raise Refusal(f"Missing required parameter: '{path}.summary'.", param=f"{path}.summary")
    item_id, content = item["id"], item.get("encrypted_content")
    if content and content != encrypted(item_id):
        raise Refusal(
            f"The encrypted content for item {item_id} could not be verified.",
            code="invalid_encrypted_content",
        )
    if not content and not stored:
        raise Refusal(
            f"Item with id '{item_id}' not found. "
            "Items are not persisted when `store` is set to false.",
            404,
            param="input",
        )
    if following.get("role") != "assistant" and kind_of(following) != "function_call":
        raise Refusal(
            f"Item '{item_id}' of type 'reasoning' was provided without its required "
            "following item.",
            param="input",
        )


def _check_pairs(items: list[Json]) -> None:
    waiting: list[str] = []
    for item in items:
        if kind_of(item) == "function_call":
            waiting.append(item["call_id"])
        elif kind_of(item) == "function_call_output":
            if (call := item["call_id"]) not in waiting:
                message = f"No tool call found for function call output with call_id {call}."
                raise Refusal(message, param="input")
            waiting.remove(call)
    if waiting:
        raise Refusal(f"No tool output found for function call {waiting[0]}.", param="input")
