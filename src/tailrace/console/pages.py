"""What all pages share: their headers, their links, and how they tell of an error."""

import asyncio
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from tailrace.console.templating import render
from tailrace.errors import InvalidRequest, TailraceError, describe_mistakes
from tailrace.http.errors import status_of
from tailrace.jsontext import well_formed

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def root_of(request: Request) -> str:
    """The prefix that Tailrace is mounted under."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def base_url(request: Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc}{root_of(request)}"


def is_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


async def page(request: Request, template: str, *, status: int = 200, **context: Any) -> Response:
    root = root_of(request)

    def url(path: str, /, **query: object) -> str:
        given = urlencode({name: v for name, v in query.items() if v not in (None, "")})
        return f"{root}{path}?{given}" if given else root + path

    principal = request.scope.get("tailrace.principal")
    html = await asyncio.to_thread(render, template, url=url, viewer=principal, **context)
    return HTMLResponse(well_formed(html), status, HEADERS)


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


class _PageRoute(APIRoute):
    """A browser gets an error as a page. A script gets the usual JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explaining(request: Request) -> Response:
            try:
                return await handle(request)
            except (TailraceError, RequestValidationError) as error:
                if not is_browser(request):
                    raise
                return await _error_page(request, error)

        return explaining


async def _error_page(request: Request, error: TailraceError | RequestValidationError) -> Response:
    if isinstance(error, RequestValidationError):
        error = InvalidRequest(describe_mistakes(error.errors()))
    status = status_of(error)
    heading = HTTPStatus(status).phrase.capitalize()
    return await page(request, "error.html", status=status, heading=heading, error=error)
