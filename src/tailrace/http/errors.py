"""Turns an error into an HTTP response, in the shape that the route's clients read."""

import math
from collections.abc import Callable, Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tailrace import errors
from tailrace.errors import TailraceError, Unprocessable, describe_mistakes
from tailrace.http.bodies import TOO_DEEP, json_response, route_path
from tailrace.http.body_limits import NOT_UTF_8
from tailrace.jsontext import Json, well_formed

ErrorBody = Callable[[TailraceError, int], Json]
# What Python's JSON parser raises, besides its own error.
_UNREADABLE: dict[type, str] = {
    RecursionError: f"{TOO_DEEP}.",
    UnicodeDecodeError: NOT_UTF_8,
    ValueError: "The body has a number that is too long to read. Send it as a string.",
}


_STATUSES: dict[type, int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Expired: 410,
    errors.TooLarge: 413,
    errors.Unprocessable: 422,
    errors.RateLimited: 429,
    errors.Unavailable: 503,
}


def status_of(error: TailraceError) -> int:
    return next((_STATUSES[cls] for cls in type(error).__mro__ if cls in _STATUSES), 500)


def detail_body(error: TailraceError, status: int) -> Json:
    return {"detail": well_formed(error.message), "code": error.code}


def unwrapped(error: Exception) -> Exception:
    """The error itself, since FastAPI wraps whatever goes wrong while it reads a body."""
    cause = error.__cause__ if isinstance(error, HTTPException) else None
    return cause if isinstance(cause, TailraceError | RequestValidationError) else error


class ErrorResponder:
    def __init__(self, bodies: Mapping[str, ErrorBody]) -> None:
        """`bodies` has the shapes other than `detail_body`, by the path that they serve under."""
        self._bodies = bodies

    def respond(
        self, request: Request, error: TailraceError, status: int | None = None
    ) -> Response:
        path = route_path(request.scope)
        status = status or status_of(error)
        body = next((b for p, b in self._bodies.items() if path.startswith(p)), detail_body)
        response = json_response(body(error, status), status)
        if error.retry_after is not None:
            response.headers["Retry-After"] = str(math.ceil(error.retry_after))
        return response

    def install(self, app: FastAPI) -> None:
        async def handle(request: Request, error: Exception) -> Response:
            if isinstance(error := unwrapped(error), TailraceError):
                return self.respond(request, error)
            if isinstance(error, RequestValidationError):
                return self.respond(request, Unprocessable(describe_mistakes(error.errors())))
            if isinstance(error, HTTPException):
                code = "not_found" if error.status_code == 404 else "invalid_request"
                message = _UNREADABLE.get(type(error.__cause__), error.detail)
                response = self.respond(
                    request, TailraceError(message, code=code), error.status_code
                )
                response.headers.update(error.headers or {})
                return response
            return self.respond(request, TailraceError("The server failed. Its log has the cause."))

        for kind in TailraceError, RequestValidationError, HTTPException, Exception:
            app.add_exception_handler(kind, handle)
