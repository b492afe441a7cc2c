"""A client of `/stream_agent`. It blocks, so that Ctrl-C is an ordinary exception."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

Event = dict[str, Any]

_CONNECT_SECONDS = 10
_SCHEMES: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}


class ChatError(Exception):
    """A turn failed. The text is meant for the user."""


@dataclass(frozen=True, kw_only=True)
class Conversation:
    url: str
    thread: str
    deep: bool
    provider: str | None
    model: str | None
    token: str | None = field(repr=False)

    def ask(self, message: str) -> Generator[Event, None, None]:
        """The events of one turn. Closing the generator stops the run."""
        with closing(self._connect()) as connection:
            try:
                with self._send(connection, message) as response:
                    if response.status != 200:
                        raise ChatError(_describe(response))
                    for line in _lines(response):
                        # Blank lines are heartbeats.
                        if line.strip():
                            yield self._parse(line)
            except (OSError, HTTPException) as error:
                raise ChatError(
                    "The connection was lost before the answer was complete."
                ) from error

    def _connect(self) -> HTTPConnection:
        try:
            address = urlsplit(self.url)
            kind = _SCHEMES[address.scheme]
            if not address.hostname:
                raise ValueError(self.url)
            port = address.port or kind.default_port
            connection = kind(address.hostname, port, timeout=_CONNECT_SECONDS)
            connection.connect()
        except OSError as error:
            raise ChatError(
                f"Cannot reach {self.url}: {error.strerror or error}. Is `tailrace serve` running?"
            ) from error
        except (KeyError, ValueError, HTTPException) as error:
            raise ChatError(f"--url must look like http://HOST:PORT, not {self.url}") from error
        # A run may be silent for long, and the server has its own limit on that.
        connection.sock.settimeout(None)
        return connection

    def _send(self, connection: HTTPConnection, message: str) -> HTTPResponse:
        body = {
            "input": message,
            "thread_id": self.thread,
            "agent_type": "deep" if self.deep else "fast",
            "llm_provider": self.provider,
            "llm_model": self.model,
        }
        headers = {"Content-Type": "application/json", "X-On-Disconnect": "cancel"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token.strip()}"
        path = urlsplit(self.url).path.rstrip("/") + "/stream_agent"
        given = {name: value for name, value in body.items() if value is not None}
        try:
            connection.request("POST", path, json.dumps(given).encode(), headers)
        except ValueError:
            raise ChatError("The token or the URL has a character that HTTP forbids.") from None
        return connection.getresponse()

    def _parse(self, line: bytes) -> Event:
        try:
            event = json.loads(line)
        except ValueError:
            event = None
        if not isinstance(event, dict):
            raise ChatError(f"{self.url} did not answer like a Tailrace server.")
        if event.get("type") == "error":
            raise ChatError(str(event.get("content") or "The run failed."))
        return event


def _lines(response: HTTPResponse) -> Iterator[bytes]:
    # Iterating over the response itself would take a dropped connection for the end of the body.
    pending: list[bytes] = []
    while data := response.read1(65_536):
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*pending, end])
            pending.clear()
        pending.append(rest)
    yield b"".join(pending)


def _describe(response: HTTPResponse) -> str:
    status = f"The server answered {response.status} {response.reason}".rstrip()
    try:
        detail = json.loads(response.read(65_536))["detail"]
        if isinstance(detail, list):
            detail = "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in detail)
    except (ValueError, LookupError, TypeError):
        return f"{status}."
    return f"{status}: {detail}"
