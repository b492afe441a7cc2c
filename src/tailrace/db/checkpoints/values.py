"""How graph values are stored, so that a thread's size grows with what is new in it.

A message or any other large value is stored once per thread, under the digest of its content.
A long list is stored as its difference from an earlier list, and a large dict as a long list of
entries. What is left of a value is a small tree of references, `Packed`, which goes in the row
that owns it.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

# A graph that has never had a checkpointer may hold any object. Only the server writes these
# rows, and LangGraph's own format can name any class too, unless it is set to be strict.
_IS_STRICT = os.environ.get("LANGGRAPH_STRICT_MSGPACK", "").lower() in ("1", "true", "yes")
SERIALIZER = JsonPlusSerializer(pickle_fallback=not _IS_STRICT)


class _Node(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Inline(_Node, tag=0, frozen=True):
    kind: str
    data: bytes


class Blob(_Node, tag=1, frozen=True):
    digest: bytes


class ShortList(_Node, tag=2, frozen=True):
    items: list[Inline | Blob]


class LongList(_Node, tag=3, frozen=True):
    digest: bytes


class Fields(_Node, tag=4, frozen=True):
    fields: dict[str, "Packed"]


class Slice(_Node, tag=5, frozen=True):
    start: int
    stop: int


class LongDict(_Node, tag=6, frozen=True):
    digest: bytes  # of its list of entries


class Entry(_Node, tag=7, frozen=True):
    key: str
    value: bytes  # an encoded `Packed`, so that entries are quick to hash and compare


class ListEdit(_Node, frozen=True):
    """A list, as slices of the list `base` and new items."""

    base: bytes | None
    parts: list[Slice | Inline | Blob | Entry]


Leaf = Inline | Blob
Item = Inline | Blob | Entry
Packed = Inline | Blob | ShortList | LongList | Fields | LongDict


class KnownList(NamedTuple):
    """A long list, both as it is stored and rebuilt."""

    digest: bytes
    leaves: list[Item]
    values: Sequence[Any]
    size: int  # at least the values' bytes


encode = msgspec.msgpack.Encoder().encode
decode_packed = msgspec.msgpack.Decoder[Packed](Packed).decode
decode_inline = msgspec.msgpack.Decoder(Inline).decode
decode_edit = msgspec.msgpack.Decoder(ListEdit).decode

# Copying one of these is several times quicker than validating a stored message again.
BLANK_MESSAGES: dict[str, BaseMessage] = {
    type(blank).__name__: blank
    for blank in (
        AIMessage("", id=None),
        HumanMessage("", id=None),
        SystemMessage("", id=None),
        ToolMessage("", id=None, tool_call_id=""),
    )
}
LEFT_OUT_IF_EMPTY = "additional_kwargs", "response_metadata"  # as is any field that is None


def is_stored_whole(value: object) -> bool:
    """Whether `value` is a message that is stored once, and comes back exactly as it went in."""
    return is_plain_message(value) and getattr(value, "artifact", None) is None


def is_plain_message(value: object) -> TypeGuard[BaseMessage]:
    blank = BLANK_MESSAGES.get(type(value).__name__)
    return blank is not None and type(blank) is type(value)
