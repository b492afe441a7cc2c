"""Parses, validates and decodes a large body in a thread, and not on the event loop."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from tailrace.http.body_limits import has_large_body
from tailrace.pacing import in_thread_if

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread_if_large(
    request: Request, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Do work that goes through all of the request's body, in a thread if that is large."""
    return await in_thread_if(has_large_body(request), work, *args, **kwargs)


def parse_large_bodies_in_thread(router: APIRouter) -> None:
    """Change each route of the router that has a body.

    A class of route would be tidier, but FastAPI matches those slowly, and builds them all in one
    request.
    """
    for route in router.routes:
        if isinstance(route, APIRoute) and route.body_field:
            _give_own_request(route)


def _give_own_request(route: APIRoute) -> None:
    get_handler = route.get_route_handler

    def get_route_handler() -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = get_handler()

        async def handle_own(request: Request) -> Response:
            return await handle(_Request(request, route))

        return handle_own

    route.get_route_handler = get_route_handler  # type: ignore[method-assign]


class _Request(Request):
    def __init__(self, request: Request, route: APIRoute) -> None:
        super().__init__(request.scope, request.receive)
        self._field = route.body_field

    async def json(self) -> Any:
        if has_large_body(self):
            return await asyncio.to_thread(self._validated, await self.body())
        return await super().json()

    def _validated(self, body: bytes) -> Any:
        """Parse and validate a body. FastAPI then takes the model's instance as it is."""
        assert self._field
        value, mistakes = self._field.validate(json.loads(body), loc=("body",))
        if mistakes:
            raise RequestValidationError(mistakes)
        return value
