"""Tells reasoning from the answer, in a text that opens with `<think>`."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Splits one streamed text. A tag counts only at its start, so an answer may quote one."""

    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._held = ""  # what may yet prove to be a tag

    @property
    def in_answer(self) -> bool:
        """Whether all further text is the answer's."""
        return self._place == "answer"

    def split(self, piece: str) -> tuple[str, str]:
        """Return the reasoning and the answer that are certain once this piece has come."""
        text, self._held, reasoning = self._held + piece, "", ""
        if self._place == "start":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._place, text = "inside", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening):
                self._held = text
                return "", ""
            else:
                self._place = "answer"
        if self._place == "inside":
            reasoning, closed, text = text.partition(_CLOSE)
            if not closed:
                return self._hold_start_of_tag(reasoning), ""
            self._place = "after"
        if self._place == "after":
            text = text.lstrip()
            if text:
                self._place = "answer"
        return reasoning, text

    def rest(self) -> tuple[str, str]:
        """Return what was still held when the text ended."""
        return (self._held, "") if self._place == "inside" else ("", self._held)

    def _hold_start_of_tag(self, text: str) -> str:
        start = text.rfind("<")
        if start < 0 or not _CLOSE.startswith(text[start:]):
            return text
        self._held = text[start:]
        return text[:start]
