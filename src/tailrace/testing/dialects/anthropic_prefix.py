"""The two Anthropic features that depend on all that came before: signatures and the cache."""

import hashlib
from typing import Any

import msgspec

from tailrace.testing.dialects.anthropic_rules import Message
from tailrace.testing.dialects.base import ATTACHMENT_TOKENS, Memory, blocks_of
from tailrace.testing.refusal import Refusal
from tailrace.testing.seen import Json

_canonical = msgspec.json.Encoder(order="sorted").encode


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _bare(block: Json) -> Json:
    """A block without what may change from one request to the next."""
    bare: dict[str, Any] = {name: block[name] for name in block if name != "cache_control"}
    if block.get("type") == "tool_result":
        bare["content"] = [_bare(inner) for inner in blocks_of(block.get("content"))]
    return bare


class Prefix:
    """A running hash of a prompt. Reading one refuses thinking that does not belong in it."""

    def __init__(self, body: Json, messages: list[Message], *, bound: bool, drop: bool) -> None:
        self._model = _digest(body["model"])
        self._hash = hashlib.sha256(self._model.encode())
        self._size = 0
        self._points: list[tuple[bytes, int]] = []
        self._breakpoints: list[int] = []
        for block in (*(body.get("tools") or []), *blocks_of(body.get("system") or None)):
            self._add("system", block)
        for index, (role, blocks) in enumerate(messages):
            before = self._here()
            for place, block in enumerate(blocks):
                if block["type"] == "thinking":
                    path = f"messages.{index}.content.{place}"
                    model, prefix = self._verify(block, path)
                    moved = bound and prefix != before
                    if model != self._model or (moved and drop):
                        continue
                    if moved:
                        raise Refusal(
                            f"{path}: Invalid `signature` in `thinking` block. "
                            "The block is bound to a different conversation."
                        )
                self._add(role, block)
        if body.get("cache_control"):
            self._breakpoints.append(len(self._points) - 1)

    def sign(self, thinking: str) -> str:
        place = self._model + self._here()
        return place + _digest(place + thinking)

    def use_cache(self, memory: Memory, tokens: int, minimum: int) -> tuple[int, int]:
        """How many of the prompt's `tokens` are read from the cache, and how many written to it."""
        points = [(digest, tokens * size // self._size) for digest, size in self._points]
        marked = [index for index in self._breakpoints if points[index][1] >= minimum]
        if not marked:
            return 0, 0
        reach = points[: marked[-1] + 1]
        read = max((count for digest, count in reach if memory.knows(digest)), default=0)
        for index in marked:
            memory.count(points[index][0])
        return read, reach[-1][1] - read

    def _here(self) -> str:
        return self._hash.hexdigest()[:16]

    def _add(self, role: str, block: Json) -> None:
        data = _canonical([role, _bare(block)])
        self._hash.update(data)
        attached = block.get("type") in ("image", "document")
        self._size += ATTACHMENT_TOKENS * 4 if attached else len(data)
        if block.get("cache_control"):
            self._breakpoints.append(len(self._points))
        self._points.append((self._hash.digest(), self._size))

    @staticmethod
    def _verify(block: Json, path: str) -> tuple[str, str]:
        place, seal = block["signature"][:32], block["signature"][32:]
        if seal != _digest(place + block["thinking"]):
            raise Refusal(f"{path}: Invalid `signature` in `thinking` block")
        return place[:16], place[16:]
