"""What LangChain's `HumanInTheLoopMiddleware` asks, and the decisions that it takes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from tailrace.errors import Unprocessable
from tailrace.jsontext import Json

REJECTED = "User rejected the tool call for "  # how the result of a rejected call begins
_EVERY_DECISION = ("approve", "edit", "reject", "respond")


class Review(NamedTuple):
    """One call that waits for a decision."""

    call_id: str
    tool: str
    arguments: Json
    allowed: Sequence[str]

    def decision_from(self, given: object) -> Json:
        """The middleware's form of true, false, AG-UI's `{"approved": ...}`, or its own."""
        if isinstance(given, bool):
            given = {"approved": given}
        if isinstance(given, dict) and "type" not in given:
            given = _from_approval(given)
        try:
            decision = msgspec.convert(given, _Decision)
        except msgspec.ValidationError:
            raise Unprocessable(
                "The decision on a tool call must be true, false, or one such as "
                '{"type": "edit", "edited_action": {"args": {...}}}.'
            ) from None
        if decision.__struct_config__.tag not in self.allowed:
            raise Unprocessable(
                f"The agent takes only these decisions on {self.tool}: {', '.join(self.allowed)}."
            )
        if isinstance(decision, _Edit):
            decision.edited_action.name = decision.edited_action.name or self.tool
        fields: Json = msgspec.to_builtins(decision)
        return fields


class _Action(msgspec.Struct):
    args: Json
    name: str = ""


class _Config(msgspec.Struct):
    allowed_decisions: list[str]


class _Batch(msgspec.Struct):
    """All of a step's calls in one interrupt. It does not give their ids."""

    action_requests: list[_Action]
    review_configs: list[_Config]


class _OneCall(msgspec.Struct):
    type: Literal["tool_approval"]
    tool_call_id: str
    name: str
    args: Json


class _Approve(msgspec.Struct, tag="approve"):
    pass


class _Edit(msgspec.Struct, tag="edit"):
    edited_action: _Action


class _Reject(msgspec.Struct, tag="reject", omit_defaults=True):
    message: str | None = None


class _Respond(msgspec.Struct, tag="respond"):
    message: str


_Decision: Any = _Approve | _Edit | _Reject | _Respond


def call_ids_for(value: object, asked: Sequence[Json]) -> tuple[str, ...]:
    """The ids of a batch's calls, found among those that have no result yet."""
    batch = _read(value, _Batch)
    left, ids = [*asked], list[str]()
    for action in reversed(batch.action_requests if batch else []):
        alike = [
            call for call in left if (call["name"], call["args"]) == (action.name, action.args)
        ]
        if not alike:
            return ()
        left.remove(alike[-1])
        ids.insert(0, alike[-1]["id"])
    return tuple(ids)


def reviews_in(value: object, call_ids: Sequence[str]) -> list[Review]:
    if call_ids:
        batch = msgspec.convert(value, _Batch)
        return [
            Review(call_id, action.name, action.args, config.allowed_decisions)
            for call_id, action, config in zip(
                call_ids, batch.action_requests, batch.review_configs, strict=False
            )
        ]
    call = _read(value, _OneCall)
    return [Review(call.tool_call_id, call.name, call.args, _EVERY_DECISION)] if call else []


def _read(value: object, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None


def _from_approval(given: Json) -> Json | None:
    approved = given.get("approved", given.get("approve"))
    if approved is False:
        return {"type": "reject", "message": given.get("reason")}
    if approved is not True:
        return None
    if given.get("editedArgs") is not None:
        return {"type": "edit", "edited_action": {"args": given["editedArgs"]}}
    return {"type": "approve"}
