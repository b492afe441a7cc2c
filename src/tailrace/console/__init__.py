"""The browser pages: chat, runs, usage, agents, sign-in and the API reference."""

from fastapi import APIRouter

from tailrace.console import agents, assets, chat, messages, reference, runs, sign_in, usage
from tailrace.console.pages import page_router
from tailrace.http.gate import SIGN_IN
from tailrace.http.protocol import WireProtocol
from tailrace.services import Services


def routes(services: Services) -> APIRouter:
    router = page_router()
    assets.add_route(router)
    for section in chat, messages, runs, usage, agents, sign_in, reference:
        section.add_routes(router, services)
    return router


PROTOCOL = WireProtocol(
    routes,
    {messages.NAME: messages.encoder_for},
    public_paths=("/", SIGN_IN, "/console/sign-out", "/console/static/*"),
)
