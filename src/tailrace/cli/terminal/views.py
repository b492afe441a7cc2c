"""Two ways to show an answer as it arrives: live Markdown, and plain text for a pipe."""

import re
import sys

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.text import Text

# Control characters but for tab and line feed, direction overrides, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(`{3,}(?!.*`)|~{3,})")
_PREVIEW_TOKENS = 1500


def printable(text: str) -> str:
    """Text from a model, a tool or a server, without what could control the terminal."""
    return _UNSAFE.sub("", text)


class PlainView:
    """Prints the answer alone to standard output, and progress to standard error."""

    def __init__(self) -> None:
        self._line_open = False

    def text(self, text: str) -> None:
        if text:
            print(text, end="", flush=True)
            self._line_open = not text.endswith("\n")

    def note(self, note: str) -> None:
        self.close()
        print(note, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._line_open:
            self.text("\n")


class LiveView:
    """Prints each Markdown block once, when it is complete, and redraws only the open one."""

    def __init__(self, console: Console) -> None:
        self._console = console
        # With HTML on, Rich would drop the "<T>" of "List<T>".
        self._parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
        self._lines: list[str] = []
        self._pieces: list[str] = []
        self._fence = ""
        self._after_note = False
        self._spinner = Spinner("dots", style="dim")
        self._live = Live(self, console=console, transient=True, refresh_per_second=15)
        self._live.start(refresh=True)

    def text(self, text: str) -> None:
        for piece in re.findall(r"[^\n]*\n|[^\n]+", text):
            after_gap = self._lines and not self._pieces and self._lines[-1].isspace()
            # An indented line may still belong to the list item above it.
            if after_gap and not self._fence and not piece[0].isspace():
                self._print_block()
            self._pieces.append(piece)
            if piece.endswith("\n"):
                self._end_line()

    def note(self, note: str) -> None:
        self._print_block()
        self._console.print(Text(note, "dim"), no_wrap=True, overflow="ellipsis")
        self._after_note = True

    def close(self) -> None:
        try:
            self._print_block()
        finally:
            self._live.stop()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The last screenful of the open block. Its cost does not grow with the block."""
        rows = max(console.height - 2, 1)
        # The first two lines say what the block is: a code fence, or a table's heading.
        lines = self._lines[:2] + self._lines[max(2, len(self._lines) - rows) :]
        lines.append("".join(self._pieces[-_PREVIEW_TOKENS:]))
        source = "".join(line[-rows * options.max_width :] for line in lines)
        if not source.strip():
            yield self._spinner
            return
        for row in self._render(source)[-rows:]:
            yield from row

    def _end_line(self) -> None:
        line, self._pieces = "".join(self._pieces), []
        self._lines.append(line)
        if not self._fence:
            self._fence = opened[1] if (opened := _FENCE.match(line)) else ""
        elif self._fence in line and not line.strip().strip(self._fence[0]):
            self._fence = ""

    def _print_block(self) -> None:
        source = "".join(self._lines + self._pieces)
        self._lines, self._pieces, self._fence = [], [], ""
        if source.strip():
            gap = [Segment.line()]
            segments = [segment for row in self._render(source) for segment in row] + gap
            self._console.print(Segments(gap + segments if self._after_note else segments))
            self._after_note = False

    def _render(self, source: str) -> list[list[Segment]]:
        # Without hyperlinks, a link shows where it really leads.
        markdown = Markdown("", hyperlinks=False)
        markdown.parsed = self._parser.parse(source)
        rows = self._console.render_lines(markdown, pad=False, new_lines=True)
        # Rich puts an empty row before some kinds of block and not others.
        return rows[1:] if rows and not Segment.get_line_length(rows[0][:-1]) else rows
