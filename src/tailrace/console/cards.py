"""A tool call, as its card shows it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from tailrace.console.formats import indented, shortened
from tailrace.interrupts import was_denied
from tailrace.jsontext import Json
from tailrace.threads.repair import STAND_IN
from tailrace.tools.web import CRAWL, EXTRACT, SEARCH

SHOWN_LENGTH = 6000
MAX_SOURCES = 20
_WEB_TITLES = {SEARCH: "Search", EXTRACT: "Read", CRAWL: "Crawl"}


class Source(NamedTuple):
    url: str
    host: str
    title: str


@dataclass
class Card:
    call_id: str
    name: str
    arguments: Json
    sub_agent: bool = False
    state: Literal["running", "waiting", "done", "failed", "denied", "skipped"] = "running"
    result: str = ""
    sources: list[Source] = field(default_factory=list)

    @property
    def title(self) -> str:
        return _WEB_TITLES.get(self.name, self.name)

    @property
    def subject(self) -> str:
        """The first argument, which mostly says what the call is about."""
        first = next(iter(self.arguments.values()), "")
        return (", ".join(map(str, first)) if isinstance(first, list) else str(first))[:200]

    def finish(self, message: Json) -> None:
        """`message` has the fields of a ToolMessage."""
        content = message["content"]
        self.state = "failed" if message.get("status") == "error" else "done"
        if (message.get("response_metadata") or {}).get(STAND_IN):
            self.state = "skipped"
        if was_denied(message):
            self.state = "denied"
        text = content if isinstance(content, str) else indented(content)
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                self.sources = _sources_in(msgspec.json.decode(text))
                text = msgspec.json.format(text, indent=2)
        self.result = shortened(text, SHOWN_LENGTH)


def _sources_in(result: object) -> list[Source]:
    """The pages of a list of `{url, title}`, or of an object's `results` or `urls`."""
    listed = (result.get("results") or result.get("urls")) if isinstance(result, dict) else result
    sources = {}
    for item in listed[:MAX_SOURCES] if isinstance(listed, list) else ():
        page = item if isinstance(item, dict) else {"url": item}
        url = str(page.get("url"))
        with suppress(ValueError):
            if url.startswith(("http://", "https://")) and (host := urlsplit(url).hostname):
                title = str(page.get("title") or url.partition("://")[2])
                sources[url] = Source(url, host.removeprefix("www."), title[:200])
    return [*sources.values()]
