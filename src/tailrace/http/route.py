"""The class of every route. FastAPI would parse and validate a large body on the event loop."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from tailrace.http.body_limits import has_large_body

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class Route(APIRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def validating_aside(request: Request) -> Response:
            try:
                return await handle(_Request(request, self._validated))
            except HTTPException as error:  # FastAPI wraps whatever `json` raises
                if isinstance(error.__cause__, RequestValidationError):
                    raise error.__cause__ from None
                raise

        return validating_aside if self.body_field else handle

    def _validated(self, body: bytes) -> Any:
        """FastAPI takes a model's instance as it is."""
        assert self.body_field
        value, mistakes = self.body_field.validate(json.loads(body), loc=("body",))
        if mistakes:
            raise RequestValidationError(mistakes)
        return value


class _Request(Request):
    def __init__(self, request: Request, validated: Callable[[bytes], Any]) -> None:
        super().__init__(request.scope, request.receive)
        self._validated = validated

    async def json(self) -> Any:
        if has_large_body(self):
            return await asyncio.to_thread(self._validated, await self.body())
        return await super().json()
