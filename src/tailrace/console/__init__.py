"""The browser pages: chat, runs, usage, agents, sign-in and the API reference."""

from fastapi import APIRouter

from tailrace.console import agents, assets, chat, messages, reference, runs, sign_in, usage
from tailrace.console.pages import page_router
from tailrace.http.gate import SIGN_IN
from tailrace.http.protocol import Protocol, Server


def routes(server: Server) -> APIRouter:
    router = page_router()
    assets.add_route(router)
    for section in chat, messages, runs, usage, agents, sign_in, reference:
        section.add_routes(router, server)
    return router


PROTOCOL = Protocol(
    routes,
    {messages.NAME: messages.encoder_for},
    public_paths=("/", SIGN_IN, "/console/sign-out", "/console/static/*"),
)
