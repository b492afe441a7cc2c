"""A message's content parts, in the spelling of any client that is served."""

import re
from base64 import b64decode
from functools import partial
from urllib.parse import unquote_to_bytes

from tailrace.errors import Unprocessable
from tailrace.jsontext import Json, squashed
from tailrace.services.attachments import Enclosed, FilePart, Linked, Uploaded

_TEXT_TYPES = ("text", "input_text")
_FILE_TYPES = (
    *("image", "file", "audio", "video", "text-plain"),  # LangChain, AI SDK, AG-UI
    *("image_url", "input_image", "input_file", "input_audio"),  # OpenAI
    *("document", "binary", "attachment"),  # Anthropic, AG-UI, Tailrace's own stored messages
)
_SLICE = 2**18
_NESTED = ("source", "file", "image_url", "input_audio")


Part = str | FilePart


def parse_parts(content: object, where: str) -> list[Part]:
    if isinstance(content, str):
        return [content]
    if not isinstance(content, list):
        raise Unprocessable(f"`{where}` must be a string, or a list of content parts.")
    return [_part(part, f"{where}.{index}") for index, part in enumerate(content)]


def parse_url(url: str, where: str, name: str = "") -> Linked | Enclosed:
    if url[:5].lower() != "data:":
        return Linked(url, name)
    return Enclosed(url, partial(_data_url, where), name)


def _part(part: object, where: str) -> Part:
    if isinstance(part, str):
        return part
    if isinstance(part, dict) and part.get("type") in _FILE_TYPES:
        return _file(part, where)
    if isinstance(part, dict) and part.get("type") in _TEXT_TYPES:
        if isinstance(text := part.get("text"), str):
            return text
        raise Unprocessable(f"`{where}.text` must be a string.")
    raise Unprocessable(
        f'`{where}` must be a content part, such as {{"type": "text", "text": "Hi"}}. '
        "Its `type` may be text, image, image_url or file."
    )


def _file(part: Json, where: str) -> FilePart:
    fields = next((part | part[key] for key in _NESTED if isinstance(part.get(key), dict)), part)

    def first(*names: str) -> str:
        values = (fields.get(name) for name in names)
        return next((value for value in values if value and isinstance(value, str)), "")

    name, form = first("filename", "name", "title"), first("source_type", "type")
    if file_id := first("file_id"):
        return Uploaded(file_id)
    if form in ("text", "text-plain") and (text := first("text", "data")):
        return Enclosed(text, str.encode, name)
    if data := first("base64", "data", "file_data", "value", "url", "image_url", "file_url"):
        if ":" in data[:32] or data == first("url", "image_url", "file_url"):
            return parse_url(data, where, name)
        return Enclosed(data, partial(_base64, where), name)
    if file_id := first("id"):
        return Uploaded(file_id)
    raise Unprocessable(f"`{where}` needs a `file_id`, a `url`, or the content in `base64`.")


def _data_url(where: str, url: str) -> bytes:
    start = url.find(",") + 1 or len(url)
    is_base64 = url[:start].lower().endswith(";base64,")
    return _base64(where, url, start) if is_base64 else _unquoted(url[start:])


def _unquoted(text: str) -> bytes:
    """Unquote in pieces that cut no escape. All at once takes 50 times the text's memory."""
    return b"".join(map(unquote_to_bytes, re.findall(r"(?s).{1,65536}[^%]*", text)))


def _base64(where: str, text: str, start: int = 0) -> bytes:
    """Decode in slices, between which other threads get the interpreter."""
    decoded, rest = [], ""
    try:
        for position in range(start, len(text), _SLICE):
            piece = rest + squashed(text[position : position + _SLICE])
            whole = max(len(piece) - 1, 0) // 4 * 4
            if "=" in piece[:whole]:
                raise ValueError
            decoded.append(b64decode(piece[:whole], validate=True))
            rest = piece[whole:]
        return b"".join([*decoded, b64decode(rest, validate=True)])
    except ValueError:
        raise Unprocessable(f"`{where}` is not valid base64.") from None
