"""The request headers that mean the same on every protocol."""

from typing import Any

from fastapi import Request

from tailrace.errors import InvalidRequest
from tailrace.runs.request import OnDisconnect, RunExtras, check_id

KEY_HEADERS = {
    "anthropic": "X-Claude-Key",
    "openai": "X-OpenAI-Key",
    "groq": "X-Groq-Key",
    "tavily": "X-Tavily-Key",
}
_ON_DISCONNECT: dict[str, OnDisconnect] = {"continue": "continue", "cancel": "cancel"}


def header_in(request: Request, name: str) -> str:
    """Read a header as UTF-8. In Starlette's Latin-1, the last byte of "à" would be trimmed."""
    sent = request.headers.get(name, "")
    return sent.encode("latin-1").decode(errors="backslashreplace").strip()


def keys_in(request: Request) -> dict[str, str]:
    """The providers' keys that a request brings, by service. An empty header is no key."""
    keys = {}
    for service, header in KEY_HEADERS.items():
        if key := header_in(request, header):
            if not (key.isascii() and key.isprintable()) or "\\" in key:
                raise InvalidRequest(f"The {header} header has characters that no key has.")
            keys[service] = key
    return keys


def extras_in(request: Request) -> RunExtras:
    key = header_in(request, "idempotency-key")
    if key:
        check_id("Idempotency-Key", key)
    wish = header_in(request, "x-on-disconnect").lower()
    if wish and wish not in _ON_DISCONNECT:
        raise InvalidRequest("The X-On-Disconnect header must be `continue` or `cancel`.")
    return RunExtras(key or None, _ON_DISCONNECT.get(wish), keys_in(request))


def documented(descriptions: dict[str, str]) -> dict[str, Any]:
    """OpenAPI for the headers of a route that starts a run, with those given here."""
    common = {
        "Idempotency-Key": "A request with the key of an earlier one is a retry of it.",
        "X-On-Disconnect": "`continue` or `cancel`: what the run does when its last reader leaves.",
    }
    parameters = [
        {"name": name, "in": "header", "schema": {"type": "string"}, "description": description}
        for name, description in (descriptions | common).items()
    ]
    return {"parameters": parameters}
