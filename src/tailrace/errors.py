"""Every failure that Tailrace explains to someone. `code` is stable; the text is for people."""


class TailraceError(Exception):
    code = "internal_error"

    def __init__(
        self, message: str, *, code: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retry_after = retry_after


class ConfigError(TailraceError):
    """The operator has to change a setting or a file."""

    code = "invalid_configuration"


class InvalidRequest(TailraceError):
    code = "invalid_request"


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
