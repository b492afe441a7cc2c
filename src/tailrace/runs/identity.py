"""Decides whether two requests are the same request, so that a retry is never a second turn.

A fingerprint covers all that can change the answer. It leaves out how the answer is shown and
delivered, and the providers' keys, since a retry may need another to succeed.
"""

from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from langchain_core.messages import LC_AUTO_PREFIX
from msgspec.structs import replace

from tailrace.jsontext import Json, dumps, plain
from tailrace.records import Run
from tailrace.runs.request import RunOptions, RunRequest, messages_in

_FORMAT_1_BYTES = 16
_canonical = msgspec.json.Encoder(order="sorted").encode


class Fingerprint(NamedTuple):
    """A request's digests. Two parts stand alone, because a retry may differ in them by mistake."""

    question: bytes  # of all the rest
    overrides: bytes  # and the secrets in a graph's config
    state: bytes  # what a client sends beside a conversation that it resends

    @staticmethod
    def of(run: Run) -> "Fingerprint":
        stored = run.fingerprint
        return Fingerprint(stored[:16], stored[16:24], stored[24:])

    def as_stored(self) -> bytes:
        return b"".join(self)


class Identity:
    def __init__(self, request: RunRequest, model: str | None) -> None:
        self._request = request
        self._model = model
        self._content = _content(request)  # now, before its messages are given ids
        question, secrets = _digest(self._question(), 16), request.secrets
        self.fingerprint = Fingerprint(
            question,
            overrides=_digest([question, plain([secrets.environment, secrets.config])], 8),
            state=_digest(plain(_resent_state(request)), 8),
        )

    def is_that_of(self, run: Run) -> bool:
        """Whether this is the request that started the run."""
        if _is_format_1(run):
            return run.fingerprint in self._format_1_fingerprints(run)
        return Fingerprint.of(run) == self.fingerprint

    def may_use_key_of(self, run: Run) -> bool:
        """Whether the request may have this run's `Idempotency-Key`."""
        # Format 1 gave a resume the fingerprint of its turn's message.
        goes_on = self._request.continues and self._request.thread_id == run.thread_id
        return self.is_that_of(run) or (goes_on and _is_format_1(run))

    def may_repeat(self, run: Run) -> bool:
        """Whether equal content would make the request a retry of this run, whatever its key."""
        request = self._request
        if request.idempotency_key and run.idempotency_key:  # two keys say that these are two turns
            return False
        # Only its checkpoint says which question an answer is for.
        is_placed = request.checkpoint is not None or not request.continues
        return request.same_content_is_retry and is_placed

    def takes_up(self, unfinished: Run) -> bool:
        """Whether the request asks for this run's work again, though its state may differ.

        A client sends back the state that the unfinished run showed it.
        """
        is_equal = Fingerprint.of(unfinished)[:2] == self.fingerprint[:2]
        return is_equal or self.is_that_of(unfinished)

    def has_question_of(self, run: Run) -> bool:
        return Fingerprint.of(run).question == self.fingerprint.question

    def _question(self) -> Json:
        request, options = self._request, self._request.options
        question = {
            "owner": request.principal.owner,
            "user": plain(options.user),
            "sees_whole_state": options.shown_state is None,
            "agent": request.agent,
            "thread": [request.thread_id, options.stateless, request.checkpoint],
            "content": self._content,
            "model": self._model,
            "options": plain(msgspec.to_builtins(replace(options.agent, model=None))),
            "breakpoints": [options.interrupt_before, options.interrupt_after],
        }
        if options.stateless and request.resent is not None:
            # With no thread, the results of the client's own tools come as a new request.
            results = [m.content for m in request.new_messages if m.type == "tool"]
            question["results"] = plain(results)
        return question

    def _format_1_fingerprints(self, run: Run) -> list[bytes]:
        """What format 1 would have stored for this request, in its own mode and in the run's."""
        request, earlier = self._request, RunOptions.of(run)
        captures = [request.options.capture]
        if earlier.has_checkpoints:  # without them, a log cannot be shown in another mode
            captures.append(earlier.capture)
        what = [request.agent, request.thread_id, self._content]
        hows = ([self._model, request.options.agent.mode, capture] for capture in captures)
        return [sha256(dumps([*what, how])).digest()[:_FORMAT_1_BYTES] for how in hows]


def _is_format_1(run: Run) -> bool:
    return len(run.fingerprint) == _FORMAT_1_BYTES


def _content(request: RunRequest) -> Any:
    """What the client sent, without the ids that LangChain made up for its messages."""
    sent = request.input
    if request.resent is not None and not request.continues:
        sent = request.resent
    content = plain(sent)
    if messages_in(sent):
        for message in content["messages"]:
            if isinstance(message, dict) and str(message.get("id")).startswith(LC_AUTO_PREFIX):
                message["id"] = None
    return content


def _resent_state(request: RunRequest) -> Json:
    if request.resent is None or request.continues:
        return {}
    return {key: value for key, value in request.input.items() if key != "messages"}


def _digest(value: object, size: int) -> bytes:
    return sha256(_canonical(value)).digest()[:size]
