"""The `config_hash`: a JSON object after lz-string's `compressToEncodedURIComponent`.

The libraries for that format cannot stop at a size, and a short hash can hold a huge text.
"""

from collections.abc import Iterator
from itertools import islice

import msgspec

from tailrace.errors import InvalidRequest
from tailrace.jsontext import Json, well_formed

MAX_CONFIG_LENGTH = 65_536
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-$"
_LITERAL_BITS = 8, 16  # after the codes 0 and 1
_END = 2


def decode_config(config_hash: str) -> Json:
    if not config_hash:
        return {}
    try:
        return msgspec.json.decode(well_formed(_decompress(config_hash)), type=Json)
    except (ValueError, IndexError, RecursionError):
        raise InvalidRequest("Invalid config hash", code="invalid_config_hash") from None


def _decompress(compressed: str) -> str:
    """LZW over UTF-16 code units, with a table that gains each character at its first use."""
    bits = _bits(compressed.replace(" ", "+"))  # a query string turns one into the other
    table = ["", "", ""]
    text = previous = ""
    while True:
        # After the first phrase, a code may name the entry that is about to be added.
        largest_code = len(table) if previous else len(table) - 1
        code = _number(bits, max(2, largest_code.bit_length()))
        if code == _END:
            break
        if code < _END:
            table.append(chr(_number(bits, _LITERAL_BITS[code])))
            code = len(table) - 1
        phrase = previous + previous[0] if code == len(table) else table[code]
        if previous:
            table.append(previous + phrase[0])
        text, previous = text + phrase, phrase
        if len(text) > MAX_CONFIG_LENGTH:
            raise InvalidRequest(
                f"The config hash holds over {MAX_CONFIG_LENGTH} characters. "
                "Send the config in the body.",
                code="invalid_config_hash",
            )
    return text


def _bits(compressed: str) -> Iterator[int]:
    for digit in map(_ALPHABET.index, compressed):
        yield from (digit >> shift & 1 for shift in range(5, -1, -1))


def _number(bits: Iterator[int], width: int) -> int:
    taken = [*islice(bits, width)]
    if len(taken) < width:
        raise ValueError("the text is cut short")
    return sum(bit << position for position, bit in enumerate(taken))
