"""Finds the credentials among a graph's config, by their names, so that none is stored."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from tailrace.jsontext import levels

LONGEST_NAME = 128  # of what is read, and so cached
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ANYWHERE = re.compile(r"secret|passw(or)?d|passphrase|credential|apikey|(access|auth)(key|token)")
_AT_THE_END = re.compile(r"(key|token|cookie)s?|auth(orization)?|bearer|jwt|pass|pat|pwd")
# In front of "key" or "token", these make it the name of a field or a mark in a text.
_HARMLESS = re.compile(
    r"(cache|eos|filter|foreign|group|idempotency|input|max|memory|messages?|output|page|partition"
    r"|primary|public|sort|state|stop) (key|token)s?$"
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")


def credentials_in(entries: Mapping[str, Any]) -> Iterator[str]:
    """Each text, at any depth, that is under a credential's name or is a URL's password."""
    for level in levels(entries):
        for each in level:
            for name, value in _items(each):
                if _names_credential(name):
                    yield from _texts_in(value)
                elif isinstance(value, str):
                    yield from _URL_PASSWORD.findall(value)


def holds_credential(name: str, value: object) -> bool:
    return any(credentials_in({name: value}))


def without_credentials(config: Mapping[str, Any]) -> Any:
    """A config's `configurable` and `metadata`, from which LangGraph describes a checkpoint."""
    return {
        part: {k: v for k, v in (config.get(part) or {}).items() if not _is_credential(k, v)}
        for part in ("configurable", "metadata")
    }


def _is_credential(name: str, value: object) -> bool:
    """Only text counts here: LangGraph copies no list or object, and this runs at every step."""
    if not isinstance(value, str):
        return False
    return _names_credential(name) or _URL_PASSWORD.search(value) is not None


def _names_credential(name: object) -> bool:
    return isinstance(name, str) and _ends_like_credential(name[-LONGEST_NAME:])


@lru_cache(maxsize=1024)
def _ends_like_credential(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or _HARMLESS.fullmatch(" ".join(words[-2:])):
        return False
    return bool(_ANYWHERE.search("".join(words)) or _AT_THE_END.fullmatch(words[-1]))


def _items(container: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(container, dict):
        return iter(container.items())
    return (("", item) for item in container)


def _texts_in(value: object) -> Iterator[str]:
    for level in levels([value]):
        for each in level:
            yield from (item for _, item in _items(each) if isinstance(item, str))
