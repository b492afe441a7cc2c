"""Decides whether two requests are the same request, so that a retry is never a second turn."""

from dataclasses import dataclass
from hashlib import sha256

from langchain_core.messages import LC_AUTO_PREFIX

from tailrace.errors import Conflict
from tailrace.jsontext import dumps, plain
from tailrace.records import Run, ThreadKey
from tailrace.runs.request import RunRequest, messages_in


@dataclass(frozen=True)
class Identity:
    fingerprint: bytes  # a digest of what was asked
    key: str | None  # the client's Idempotency-Key
    by_content: bool  # whether an equal fingerprint is enough, with no key
    retries: str | None  # a run that the request names as its earlier attempt
    continues: bool  # it goes on with a turn, and so is stored with that turn's fingerprint

    @staticmethod
    def of(request: RunRequest, model: str | None) -> "Identity":
        return Identity(
            _fingerprint(request, model),
            request.idempotency_key,
            by_content=request.same_content_is_retry
            and not (request.continues or request.checkpoint),
            retries=request.retries,
            continues=request.continues,
        )

    def check_key(self, keyed: Run, thread: ThreadKey) -> None:
        """Refuse a key that the run `keyed` took for a different request."""
        goes_on = self.continues and keyed.thread == thread
        if keyed.fingerprint != self.fingerprint and not goes_on:
            raise Conflict("This Idempotency-Key was used for a different request. Use a new key.")

    def has_content_of(self, run: Run) -> bool:
        """Whether the request asks what this run was asked, with nothing to say otherwise."""
        if not self.by_content:
            return False
        if self.key and run.idempotency_key:  # two keys say that these are two turns
            return False
        return run.fingerprint == self.fingerprint or run.id == self.retries


def _fingerprint(request: RunRequest, model: str | None) -> bytes:
    """Digest a request, without the ids that LangChain made up for its messages."""
    content = request.input if request.resent is None else request.resent
    asked = plain(content)
    if messages_in(content):
        for message in asked["messages"]:
            if isinstance(message, dict) and str(message.get("id")).startswith(LC_AUTO_PREFIX):
                message["id"] = None
    how = [model, request.options.agent.mode, request.options.capture]
    return sha256(dumps([request.agent, request.thread_id, asked, how])).digest()[:16]
