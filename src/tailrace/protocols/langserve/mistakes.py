"""Errors as LangServe's clients read them."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from tailrace.errors import MAX_MISTAKES, NOT_AN_OBJECT, Unprocessable
from tailrace.events import RunFinished
from tailrace.http.bodies import json_response
from tailrace.http.errors import unwrapped
from tailrace.interrupts import Interrupt
from tailrace.jsontext import Json, plain


class ListsMistakes(APIRoute):
    """A route whose 422 has FastAPI's list as its `detail`, less any quote of the input."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(request)
            except (HTTPException, RequestValidationError) as error:
                if not isinstance(invalid := unwrapped(error), RequestValidationError):
                    raise
                return _listing(invalid.errors()[:MAX_MISTAKES])
            except Unprocessable as error:
                return _listing([{"type": "value_error", "loc": ["body"], "msg": error.message}])

        return handle


def _listing(mistakes: Iterable[Mapping[str, Any]]) -> Response:
    detail = [{key: mistake[key] for key in ("type", "loc", "msg")} for mistake in mistakes]
    if [(each["type"], *each["loc"]) for each in detail] == [("model_attributes_type", "body")]:
        detail[0]["msg"] = NOT_AN_OBJECT
    return json_response({"detail": plain(detail), "code": Unprocessable.code}, 422)


def failure_body(run_id: str, finished: RunFinished, interrupts: list[Interrupt]) -> Json:
    """The error's body for a run that failed, was stopped or is waiting."""
    assert finished.error
    body: Json = {
        "status_code": 500 if finished.status == "failed" else 409,
        "message": finished.error.message,
        "code": finished.error.code,
        "run_id": run_id,
    }
    if finished.status == "waiting":
        body["interrupts"] = interrupts
    return body
