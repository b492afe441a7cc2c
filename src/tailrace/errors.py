"""Every failure that Tailrace explains to someone. `code` is stable; the text is for people."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

MAX_MISTAKES = 20
NOT_AN_OBJECT = "Send a JSON object, with the header `Content-Type: application/json`."


class TailraceError(Exception):
    code = "internal_error"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        retry_after: float | None = None,
        summary: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retry_after = retry_after
        self.summary = summary  # the message without a provider's own words, if it quotes them


class ConfigError(TailraceError):
    """The operator has to change a setting or a file."""

    code = "invalid_configuration"


class InvalidRequest(TailraceError):
    code = "invalid_request"


class Unprocessable(InvalidRequest):
    """The request does not have the shape that the route takes."""


class TooLarge(InvalidRequest):
    code = "too_large"


class Unauthorized(TailraceError):
    code = "unauthorized"


class Forbidden(TailraceError):
    code = "forbidden"


class NotFound(TailraceError):
    code = "not_found"


class Conflict(TailraceError):
    code = "conflict"


class Expired(TailraceError):
    code = "log_expired"


class RateLimited(TailraceError):
    code = "rate_limited"


class Unavailable(TailraceError):
    """The same request should work later."""

    code = "unavailable"


class StorageError(Unavailable):
    code = "storage_unavailable"

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after=5)

    @staticmethod
    def from_disk(cause: object) -> "StorageError":
        return StorageError(
            f"The server cannot use its storage ({cause}). Check the free space on its disk."
        )


class ModelError(TailraceError):
    """A model could not be built, or its provider did not answer."""

    code = "provider_error"


class ToolError(TailraceError):
    """A tool failed in a way that the model should hear about."""

    code = "tool_failed"


def describe_mistakes(mistakes: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one sentence each. They never quote the input, which may hold a key."""

    def describe(mistake: Mapping[str, Any]) -> str:
        # Pydantic names a union's members there too, as `list[str]`.
        where = ".".join(p for p in map(str, mistake["loc"]) if p != "body" and "[" not in p)
        if mistake["type"] == "json_invalid":
            return f"This is not valid JSON: {mistake['ctx']['error']}."
        if not where and mistake["type"] != "value_error":
            return NOT_AN_OBJECT
        cause = mistake["msg"].removeprefix("Value error, ").rstrip(".")
        return f"`{where[:200]}`: {cause}." if where else f"{cause}."

    return " ".join(dict.fromkeys(map(describe, islice(mistakes, MAX_MISTAKES))))


def no_such_thread(thread_id: str) -> NotFound:
    """The error for a thread that is missing or out of reach, so that the two look the same."""
    return NotFound(f"There is no conversation with the id {thread_id!r}.")


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run with the id {run_id!r}.")
