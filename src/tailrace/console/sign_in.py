"""The ways in: `/`, and the form that trades a token for a cookie."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from tailrace.console.pages import is_browser, page, root_of
from tailrace.errors import Forbidden, RateLimited, Unauthorized
from tailrace.http.auth import COOKIE, is_first_party
from tailrace.http.bodies import HEALTHY, json_response
from tailrace.http.errors import status_of
from tailrace.http.gate import CONSOLE, SIGN_IN
from tailrace.services import Services

COOKIE_SECONDS = 30 * 24 * 3600
_OUR_PAGE = re.compile(r"(/console(/[\w-]+)*|/docs)(\?[!-~]*)?", re.ASCII)


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/")
    async def home(request: Request) -> Response:
        if not is_browser(request):
            return json_response(HEALTHY)
        return _go_to(request, f"{CONSOLE}?{request.url.query}".removesuffix("?"))

    @router.get(SIGN_IN)
    async def form(request: Request, next: str = "") -> Response:
        return await page(request, "sign_in.html", next=next, problem=None)

    @router.post(SIGN_IN)
    async def sign_in(
        request: Request, token: Annotated[str, Form()] = "", next: str = ""
    ) -> Response:
        _refuse_other_sites(request)
        try:
            principal = await services.tokens.authenticate(token)
            await services.server.require(principal, "open_console")
        except (Unauthorized, Forbidden, RateLimited) as error:
            status = status_of(error)
            return await page(request, "sign_in.html", status=status, next=next, problem=error)
        response = _go_to(request, next if _OUR_PAGE.fullmatch(next) else CONSOLE)
        _set_cookie(request, response, token.strip(), COOKIE_SECONDS)
        return response

    @router.post("/console/sign-out")
    async def sign_out(request: Request) -> Response:
        _refuse_other_sites(request)
        response = _go_to(request, SIGN_IN)
        _set_cookie(request, response, "", 0)
        return response


def _go_to(request: Request, path: str) -> Response:
    return RedirectResponse(root_of(request) + path, 303)


def _refuse_other_sites(request: Request) -> None:
    """Another site could sign a visitor in as itself, and then read what they ask."""
    if not is_first_party(request):
        raise Forbidden("Sign in and out on this server's own page.")


def _set_cookie(request: Request, response: Response, token: str, seconds: int) -> None:
    response.set_cookie(
        COOKIE,
        token,
        max_age=seconds,
        path=root_of(request) or "/",
        secure=request.headers.get("origin", "").startswith("https:"),  # also behind a proxy
        httponly=True,
        samesite="strict",
    )
