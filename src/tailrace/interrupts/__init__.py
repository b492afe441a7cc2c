"""What a waiting run waits for, and how each protocol's answers become LangGraph's.

A graph waits by calling `interrupt(value)`, and goes on with `Command(resume=answers)`, where the
answers are by interrupt id. Only this module and `reviews` know the shapes of values and answers.
"""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal

import msgspec

from tailrace.errors import Conflict, InvalidRequest, Unprocessable
from tailrace.interrupts.reviews import REJECTED, Review, reviews_in
from tailrace.jsontext import Json

DENIAL = "denied"  # a key of a tool result's `response_metadata`
ALREADY_DECIDED = "That has been decided already, or a newer message has denied it."
# Stored messages never change, and in format 1 a denial had only these words to show for it.
_FORMAT_1_DENIAL = "The user did not approve this call, so it was not made."
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")


class InterruptKind(StrEnum):
    APPROVAL = "approval"  # may the agent make these calls? The answer is true, false or an edit
    CLIENT_TOOL = "client_tool"  # the client makes this call. The answer is its result, or false
    QUESTION = "question"  # any other value. The answer is any JSON


class PendingCall(msgspec.Struct, frozen=True):
    """The value with which an agent waits at a tool call."""

    type: Literal["approval", "client_tool"]
    call_id: str
    tool: str
    arguments: Any


class Interrupt(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    value: Any  # as the graph gave it, which is also how clients see it
    call_ids: tuple[str, ...] = ()  # of the calls that it asks about, if `value` names none

    @property
    def reviews(self) -> list[Review]:
        """The calls that wait, if `HumanInTheLoopMiddleware` is asking."""
        return reviews_in(self.value, self.call_ids)

    @property
    def calls(self) -> dict[str, PendingCall]:
        """The tool calls that wait, by the id under which a client is asked about each."""
        try:
            return {self.id: msgspec.convert(self.value, PendingCall)}
        except msgspec.ValidationError:
            calls = [PendingCall("approval", r.call_id, r.tool, r.arguments) for r in self.reviews]
        if len(calls) == 1:
            return {self.id: calls[0]}
        return {f"{self.id}-{number}": call for number, call in enumerate(calls, 1)}

    @property
    def kind(self) -> InterruptKind:
        kinds = (InterruptKind(call.type) for call in self.calls.values())
        return next(kinds, InterruptKind.QUESTION)

    @property
    def names(self) -> set[str]:
        """The ids by which a client may name it, or one of its calls."""
        calls = self.calls
        return {self.id, *calls, *(call.call_id for call in calls.values())}


def answers_from_decisions(
    seen: Sequence[Interrupt], pending: Sequence[Interrupt], decisions: Json, others: bool | None
) -> Json:
    """The answers for explicit decisions, each of which must name something that is pending.

    `others` covers only the interrupts that the client has `seen`: a request that is sent twice
    must not approve a later call.
    """
    for name in decisions:
        named = next((each for each in [*seen, *pending] if name in each.names), None)
        if named is None:
            ids = ", ".join(interrupt.id for interrupt in pending)
            raise Conflict(f"Nothing called {name[:100]!r} is waiting. These are: {ids}.")
        if named not in pending:
            raise Conflict(ALREADY_DECIDED)
    answers: Json = {}
    for interrupt in pending:
        given = {interrupt.id: others} if others is not None and interrupt in seen else {}
        given |= {name: decisions[name] for name in decisions if name in interrupt.names}
        if given and interrupt.reviews:
            answers[interrupt.id] = _answer_to_reviews(interrupt, given)
        elif given:
            *_, answers[interrupt.id] = given.values()
            _check_answer(interrupt.kind, answers[interrupt.id])
    return answers


def answers_from_history(
    pending: Sequence[Interrupt], decisions: Json, results: Mapping[str, str]
) -> Json:
    """The answers in a resent conversation, which also holds old ones that are passed over.

    `decisions` are by the ids that the client was asked under, and `results` by call id.
    """
    answers: Json = {}
    for interrupt in pending:
        call = interrupt.calls.get(interrupt.id)
        if interrupt.reviews:
            given = {name: decisions[name] or False for name in interrupt.names & decisions.keys()}
            if given:
                answers[interrupt.id] = _answer_to_reviews(interrupt, given)
        elif call and interrupt.kind is InterruptKind.CLIENT_TOOL:
            if call.call_id in results:
                answers[interrupt.id] = results[call.call_id]
        elif interrupt.id in decisions:
            decision = decisions[interrupt.id]
            answers[interrupt.id] = _is_approved(decision) if call else decision
    return answers


def answers_from_resume(pending: Sequence[Interrupt], resume: Any) -> Any:
    """A `Command`'s own `resume`, checked, with each approval in the form that its graph takes."""
    _check_resume(pending, resume)
    if not any(interrupt.reviews for interrupt in pending):
        return resume
    answers = resume if _is_by_id(resume) else {pending[0].id: resume}
    return answers | {
        interrupt.id: _answer_to_reviews(interrupt, {interrupt.id: answers[interrupt.id]})
        for interrupt in pending
        if interrupt.reviews and interrupt.id in answers
    }


def _check_resume(pending: Sequence[Interrupt], resume: Any) -> None:
    """LangGraph would drop a stray answer, and report success."""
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
        is_denial = kind is InterruptKind.APPROVAL and _denies(answer)
        if not (is_denial or kind is InterruptKind.CLIENT_TOOL):
            return False
    return True


def was_denied(result: Json) -> bool:
    """Whether a tool's result, given as the fields of a ToolMessage, stands for a denial."""
    metadata = result.get("response_metadata") or {}
    if DENIAL in metadata or result["content"] == _FORMAT_1_DENIAL:
        return True
    return result.get("status") == "error" and str(result["content"]).startswith(REJECTED)


def _answer_to_reviews(interrupt: Interrupt, given: Json) -> Json:
    """A call's decision is `given` under one of its ids, or under the interrupt's for them all."""
    reviews, for_all = interrupt.reviews, given.get(interrupt.id)
    defaults = [for_all] * len(reviews)
    if isinstance(for_all, dict) and "decisions" in for_all:
        defaults = for_all["decisions"]
        if not (isinstance(defaults, list) and len(defaults) == len(reviews)):
            raise Unprocessable(f"`decisions` must be a list of {len(reviews)}, one for each call.")
    decisions = []
    for name, review, default in zip(interrupt.calls, reviews, defaults, strict=True):
        decision = given.get(review.call_id, default)
        if name != interrupt.id:
            decision = given.get(name, decision)
        if decision is None:
            ids = ", ".join(each.call_id for each in reviews)
            raise Unprocessable(f"These calls wait together, so decide them all at once: {ids}.")
        decisions.append(review.decision_from(decision))
    return {"decisions": decisions} if interrupt.call_ids else decisions[0]


def _denies(answer: object) -> bool:
    if isinstance(answer, dict):
        return all(each.get("type") == "reject" for each in answer.get("decisions", [answer]))
    return answer is False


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
