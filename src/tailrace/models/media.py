"""What kind of file some bytes are, and which kinds a model can read."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import filetype

from tailrace.config.providers import Provider
from tailrace.models.base import ProviderModel
from tailrace.models.catalog import ModelId

PDF = "application/pdf"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
TEXTS = ("text/plain", "text/csv", "text/markdown", "application/json")
MOST_BYTES_PER_TOKEN = 5  # so that only a text that surely cannot fit is refused

_TEXT_SUFFIXES = {".csv": "text/csv", ".md": "text/markdown", ".json": "application/json"}


def media_type_of(data: bytes, name: str) -> str:
    """By the content. The name only tells one kind of text from another."""
    if data.startswith(b"%PDF-"):
        return PDF
    # Text comes before signatures, to which "BMW,2024" is a bitmap and "GIFT,12" a GIF.
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            data.decode()
            return _TEXT_SUFFIXES.get(PurePosixPath(name).suffix.lower(), "text/plain")
    found: str = filetype.guess_mime(data) or "application/octet-stream"
    return "image/png" if found == "image/apng" else found


@dataclass(frozen=True)
class Intake:
    """The files that a model takes in one call."""

    model: ModelId
    media_types: tuple[str, ...]
    max_image_bytes: int
    max_text_bytes: int  # of all text files
    max_bytes: int  # of all files

    @staticmethod
    def of(
        model: ModelId, provider: Provider, chat: ProviderModel, context_window: int
    ) -> "Intake":
        """A model that LangChain has no profile of is taken to be like its provider's others."""
        profile = chat.profile or {}
        images = profile.get("image_inputs", provider.images)
        pdfs = provider.pdfs and profile.get("pdf_inputs", images)
        media_types = (*(IMAGES if images else ()), *([PDF] if pdfs else ()), *TEXTS)
        text_bytes = min(context_window * MOST_BYTES_PER_TOKEN, provider.max_bytes)
        return Intake(model, media_types, provider.max_image_bytes, text_bytes, provider.max_bytes)


class Room:
    """What is left of a model's intake, as one call's files are counted against it."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._text_bytes = intake.max_text_bytes
        self._bytes = intake.max_bytes

    def take(self, media_type: str, size: int) -> str | None:
        """Count a file in, or say why the model cannot have it."""
        intake, text_size = self._intake, size if media_type in TEXTS else 0
        if media_type not in intake.media_types:
            return f"{intake.model} cannot read {media_type}"
        if media_type in IMAGES and size > intake.max_image_bytes:
            return f"{intake.model} takes images of up to {intake.max_image_bytes:,} bytes"
        if text_size > self._text_bytes:
            return f"{intake.model} has room for {intake.max_text_bytes:,} bytes of text in all"
        if size > self._bytes:
            return f"{intake.model} takes {intake.max_bytes:,} bytes of files in all"
        self._text_bytes -= text_size
        self._bytes -= size
        return None
