"""What a waiting run waits for, and how each protocol's answers become LangGraph's.

A graph waits by calling `interrupt(value)`, and goes on with `Command(resume=answers)`, where the
answers are by interrupt id. Only this module knows the shapes of the values and the answers.
"""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal

import msgspec

from tailrace.errors import Conflict, InvalidRequest, Unprocessable
from tailrace.jsontext import Json

DENIAL = "denied"  # a key of a tool result's `response_metadata`
ALREADY_DECIDED = "That has been decided already, or a newer message has denied it."
# Stored messages never change, and in format 1 a denial had only these words to show for it.
_FORMAT_1_DENIAL = "The user did not approve this call, so it was not made."
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")


class InterruptKind(StrEnum):
    APPROVAL = "approval"  # may the agent make this call? The answer is true or false
    CLIENT_TOOL = "client_tool"  # the client makes this call. The answer is its result, or false
    QUESTION = "question"  # any other value. The answer is any JSON


class PendingCall(msgspec.Struct, frozen=True):
    """The value with which an agent waits at a tool call."""

    type: Literal["approval", "client_tool"]
    call_id: str
    tool: str
    arguments: Any


class Interrupt(msgspec.Struct, frozen=True):
    id: str
    value: Any  # as the graph gave it, which is also how clients see it

    @property
    def call(self) -> PendingCall | None:
        """The tool call that waits, unless this is a question."""
        try:
            return msgspec.convert(self.value, PendingCall)
        except msgspec.ValidationError:
            return None

    @property
    def kind(self) -> InterruptKind:
        call = self.call
        return InterruptKind(call.type) if call else InterruptKind.QUESTION

    @property
    def names(self) -> set[str]:
        """The ids by which a client may name it: its own, and its call's."""
        call = self.call
        return {self.id, call.call_id} if call else {self.id}


def answers_from_decisions(
    seen: Sequence[Interrupt], pending: Sequence[Interrupt], decisions: Json, others: bool | None
) -> Json:
    """The answers for explicit decisions, each of which must name something that is pending.

    `others` covers only the interrupts that the client has `seen`: a request that is sent twice
    must not approve a later call.
    """
    answers: Json = {}
    if others is not None:
        answers = {interrupt.id: others for interrupt in seen if interrupt in pending}
    for name, decision in decisions.items():
        named = next((each for each in [*seen, *pending] if name in each.names), None)
        if named is None:
            ids = ", ".join(interrupt.id for interrupt in pending)
            raise Conflict(f"Nothing called {name[:100]!r} is waiting. These are: {ids}.")
        if named not in pending:
            raise Conflict(ALREADY_DECIDED)
        answers[named.id] = decision
    for interrupt in pending:
        if interrupt.id in answers:
            _check_answer(interrupt.kind, answers[interrupt.id])
    return answers


def answers_from_history(
    pending: Sequence[Interrupt], decisions: Json, results: Mapping[str, str]
) -> Json:
    """The answers in a resent conversation, which also holds old ones that are passed over.

    `decisions` are by interrupt id, and `results` by call id.
    """
    answers: Json = {}
    for interrupt in pending:
        call = interrupt.call
        if call and interrupt.kind is InterruptKind.CLIENT_TOOL:
            if call.call_id in results:
                answers[interrupt.id] = results[call.call_id]
        elif interrupt.id in decisions:
            decision = decisions[interrupt.id]
            answers[interrupt.id] = _is_approved(decision) if call else decision
    return answers


def check_resume(pending: Sequence[Interrupt], resume: Any) -> None:
    """Check a `Command`'s own `resume`. LangGraph would drop a stray one, and report success."""
    ids = [interrupt.id for interrupt in pending]
    is_by_id = _is_by_id(resume)
    if is_by_id and not (resume and resume.keys() <= set(ids)):
        raise Conflict(f"`command.resume` must name interrupts that are waiting: {ids}.")
    if not is_by_id and len(ids) > 1:
        raise InvalidRequest(
            f"Several interrupts are waiting. Answer them by id in `command.resume`: {ids}."
        )


def repeats_answer(earlier: Any, resume: Any) -> bool:
    """Whether two `resume` values for one checkpoint give some interrupt the same answer."""
    if _is_by_id(earlier) and _is_by_id(resume):
        return any(earlier[key] == resume[key] for key in earlier.keys() & resume.keys())
    if _is_by_id(earlier):
        return resume in earlier.values()
    if _is_by_id(resume):
        return earlier in resume.values()
    return bool(earlier == resume)


def allows_nothing(pending: Sequence[Interrupt], resume: Any) -> bool:
    """Whether these answers only deny calls, or give the results of the client's own tools."""
    if not (isinstance(resume, dict) and resume):
        return False
    kinds = {interrupt.id: interrupt.kind for interrupt in pending}
    for interrupt_id, answer in resume.items():
        kind = kinds.get(interrupt_id)
        is_denial = kind is InterruptKind.APPROVAL and answer is False
        if not (is_denial or kind is InterruptKind.CLIENT_TOOL):
            return False
    return True


def was_denied(result: Json) -> bool:
    """Whether a tool's result, given as the fields of a ToolMessage, stands for a denial."""
    metadata = result.get("response_metadata") or {}
    return DENIAL in metadata or result["content"] == _FORMAT_1_DENIAL


def _is_by_id(resume: Any) -> bool:
    return isinstance(resume, dict) and all(map(_INTERRUPT_ID.fullmatch, resume))


def _check_answer(kind: InterruptKind, answer: object) -> None:
    if kind is InterruptKind.APPROVAL and not isinstance(answer, bool):
        raise Unprocessable("The decision on a tool call must be true or false.")
    if kind is InterruptKind.CLIENT_TOOL and not (answer is False or isinstance(answer, str)):
        raise Unprocessable("A tool that the client runs takes its result as a string, or false.")


def _is_approved(decision: object) -> bool:
    if isinstance(decision, dict):
        return decision.get("approved") is True
    return decision is True
