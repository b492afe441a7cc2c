"""Renders Markdown while it streams, in time that is linear in its length.

A block that is followed by another is settled: it is rendered for the last time and forgotten.
The open block is drawn again only after some markup, and only as often as new text has paid for.
In between, the browser appends the plain text itself.
"""

import re
from typing import NamedTuple

from markdown_it.token import Token

from tailrace.console.markdown import parse, render

CREDIT_PER_CHARACTER = 8  # how often, on average, a character may be rendered
COST_OF_A_DRAWING = 40  # beyond its length, in characters
LONGEST_OPEN_BLOCK = 4000  # bounds the time for which one drawing holds the event loop
_MARKUP = re.compile(r"[\n*_`|)>~\\;]")
_LINE_START = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")
_LONGEST_LINE_MARKER = 6  # "   10." or "######": only then is a line's kind known


class Drawing(NamedTuple):
    settled: str  # HTML that follows what was settled before
    open: str  # HTML that takes the place of the open block


class LiveMarkdown:
    def __init__(self) -> None:
        self._open = ""
        self._trimmed = ""  # the white space at the end, which the last drawing left out
        self._credit = 1000
        self._stale = True
        self._gave_up = False

    def add(self, text: str) -> Drawing | str:
        """A new drawing, or plain text to append to the last one."""
        if self._gave_up or len(text) > LONGEST_OPEN_BLOCK:
            self._gave_up = True  # it is rendered off the event loop, when the turn has ended
            return text
        self._open += text
        self._credit = min(self._credit + CREDIT_PER_CHARACTER * len(text), 2 * LONGEST_OPEN_BLOCK)
        self._stale = self._stale or _MARKUP.search(text) is not None
        cost = len(self._open) + COST_OF_A_DRAWING
        if (self._stale and cost <= self._credit) or len(self._open) > LONGEST_OPEN_BLOCK:
            self._credit -= cost
            return self._draw()
        text, self._trimmed = self._trimmed + text, ""
        return text

    def finish(self) -> Drawing | None:
        return None if self._gave_up else Drawing(render(parse(self._open)), "")

    def _draw(self) -> Drawing:
        tokens, lines = parse(self._open), _LINE_START.split(self._open)
        self._stale = len(lines[-1]) <= _LONGEST_LINE_MARKER
        in_code = any(token.type == "fence" for token in tokens[-1:])
        self._trimmed = "" if in_code else self._open[len(self._open.rstrip()) :]
        position, line = _start_of_open_block(tokens, whole_lines=len(lines) - 1)
        self._open = "".join(lines[line:])
        if len(self._open) > LONGEST_OPEN_BLOCK * 0.9:
            position, self._open = len(tokens), _continuation(tokens[position:], lines[line:])
        return Drawing(render(tokens[:position]), render(tokens[position:]))


def _start_of_open_block(tokens: list[Token], whole_lines: int) -> tuple[int, int]:
    """The open block's token and line. One on an unfinished line may yet join the one before."""
    starts = [
        (position, token.map[0])
        for position, token in enumerate(tokens)
        if token.level == 0 and token.map and token.map[0] < whole_lines
    ]
    return starts[-1] if starts else (0, 0)


def _continuation(block: list[Token], lines: list[str]) -> str:
    """What the rest of a block must start with, when the block is cut for being too long."""
    first = block[0] if block else None
    if first and first.type == "fence" and len(block) == 1:
        closed = len(lines) > 1 and "".join(lines[-2:]).strip().endswith(first.markup)
        return "" if closed else f"{lines[0][:100].rstrip()}\n"
    if first and first.type == "table_open" and len(head := "".join(lines[:2])) < 1000:
        return head + lines[-1]  # the unfinished row comes again, rather than as two halves
    return ""
