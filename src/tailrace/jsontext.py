"""Text and JSON that every client and both databases can take."""

import dataclasses
import math
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from pydantic import BaseModel

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode
# JSON allows these raw, but httpx's `iter_lines` and `str.splitlines` end a line at them.
_LINE_BREAKS = [(mark.encode(), b"\\u%04x" % ord(mark)) for mark in "\x85\u2028\u2029"]
_SLICE = 65_536
_LONE_SURROGATE = re.compile(
    "[\\ud800-\\udbff](?![\\udc00-\\udfff])|(?<![\\ud800-\\udbff])[\\udc00-\\udfff]"
)


def dumps(value: object) -> bytes:
    """One line of JSON."""
    line = _encode(value)
    if not line.isascii():
        for mark, escaped in _LINE_BREAKS:
            line = line.replace(mark, escaped)
    return line


def well_formed(text: str) -> str:
    """`text` with each lone surrogate, which UTF-8 cannot hold, replaced by U+FFFD."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        # The codec's own "replace" takes ten times as long for each.
        paired = _LONE_SURROGATE.sub("\ufffd", text)
        return paired.encode("utf-16", "surrogatepass").decode("utf-16")
    return text


def squashed(text: str) -> str:
    """`text` without its white space. In slices: a list of all its words is 20 times its size."""
    slices = (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
    return "".join("".join(piece.split()) for piece in slices)


def plain(value: object, keep: Callable[[object], bool] | None = None) -> Any:
    """A copy of anything, made only of what strict JSON has, and of the objects to `keep`."""
    if isinstance(value, str):
        return well_formed(str.__str__(value))
    if value is None or type(value) is bool:
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item, keep) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {str(plain(key)): plain(item, keep) for key, item in value.items()}
    if keep and keep(value):
        return value
    if isinstance(value, BaseModel):
        return plain(vars(value) | (value.model_extra or {}), keep)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name), keep) for f in dataclasses.fields(value)}
    if isinstance(value, (bytes, bytearray)):
        return b64encode(value).decode()
    return plain(msgspec.to_builtins(value, enc_hook=repr))


def contains(whole: Any, part: Any) -> bool:
    """Whether one JSON value contains another: objects and arrays may hold more than is asked."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and contains(whole[key], value) for key, value in part.items()
        )
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(w, p) for w in whole) for p in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)


def levels(data: object) -> Iterator[list[Any]]:
    """The lists and objects at each depth."""
    values: Any = [data]
    while level := [value for value in values if isinstance(value, (dict, list))]:
        yield level
        values = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
