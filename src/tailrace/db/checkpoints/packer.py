"""Turns values into what `values.py` describes, and the rows that go with it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from tailrace.db.checkpoints.compression import compress
from tailrace.db.checkpoints.unpacker import Unpacker
from tailrace.db.checkpoints.values import (
    LEFT_OUT_IF_EMPTY,
    SERIALIZER,
    Blob,
    Fields,
    Inline,
    KnownList,
    Leaf,
    ListEdit,
    LongList,
    Packed,
    ShortList,
    Slice,
    encode,
    is_plain_message,
)
from tailrace.db.outbox import Outbox
from tailrace.db.prepared import Prepared
from tailrace.db.schema import blobs, list_edits
from tailrace.db.statements import insert_if_absent
from tailrace.pacing import MANY_MESSAGES, in_thread_if
from tailrace.records import ThreadKey

INLINE_BYTES = 40
INLINE_ITEMS = 4
ITEMS_PER_PAGE = 16
BULKY_CHARACTERS = 500_000
_ADD_BLOB = Prepared(insert_if_absent(blobs))
_ADD_EDIT = Prepared(insert_if_absent(list_edits))


class Packer:
    """Packs one thread's values, and puts the rows that they need in an outbox."""

    def __init__(
        self, thread: ThreadKey, outbox: Outbox, serializer: SerializerProtocol = SERIALIZER
    ) -> None:
        self._thread = thread
        self._outbox = outbox
        self._serializer = serializer
        self._stored: set[bytes] = set()
        self._size = 0  # of all that it has packed or built on
        self._unchanging: dict[int, tuple[object, Leaf]] = {}  # by the value's identity
        self._bases: dict[tuple[str, str], tuple[bytes, list[Leaf]]] = {}

    def pack(self, value: object, name: str = "", namespace: str = "") -> Packed:
        """A long list is compared with the last channel value of the same `name`."""
        if type(value) is dict and _is_container(value):
            return Fields({key: self.pack(item, key, namespace) for key, item in value.items()})
        if type(value) is list and value and not _holds_numbers(value):
            return self._list([self._leaf(item) for item in value], name, namespace)
        return self._leaf(value)

    def pack_channel(self, value: object, name: str, namespace: str) -> Packed:
        if type(value) is not list or len(value) <= INLINE_ITEMS or isinstance(value[0], float):
            return self.pack(value, name, namespace)
        items = [self._leaf(item) for item in value]
        packed = self._long_list(items, name, namespace)
        self._bases[namespace, name] = packed.digest, items
        return packed

    def build_on(self, loaded: Unpacker, channels: dict[str, Packed], namespace: str) -> None:
        self._stored.update(loaded.digests)
        self._size += loaded.size
        for name, packed in channels.items():
            if isinstance(packed, LongList):
                self._bases[namespace, name] = packed.digest, loaded.items(packed)

    def as_known(self, values: Sequence[Any], name: str, namespace: str) -> KnownList:
        """`values` is the long list that the channel was last packed with."""
        return KnownList(*self._bases[namespace, name], tuple(values), self._size)

    def assume_unchanging(self, values: list[Any], leaves: list[Leaf]) -> None:
        """Skip comparing these by content: whoever holds them never edits one in place."""
        self._unchanging = {id(v): (v, leaf) for v, leaf in zip(values, leaves, strict=True)}

    def pack_once(self, values: Iterable[object]) -> None:
        """The same, for values that are new."""
        self._unchanging |= self._leaves(values)

    @asynccontextmanager
    async def packed_ahead(self, values: Iterable[object], *, once: bool) -> AsyncIterator[None]:
        """Packs the items of lists, in a thread if that is long. Within, pack without awaiting.

        `once` is for messages that nobody will edit in place, other than to give one an id.
        """
        new = [item for item in _items_in(values) if id(item) not in self._unchanging]
        is_long = len(new) > MANY_MESSAGES or any(map(_is_bulky, new))
        try:
            ahead = await in_thread_if(is_long, self._leaves, new)
        except asyncio.CancelledError:
            yield  # a stop must not lose a finished step, so it is packed now after all
            raise
        self._unchanging |= ahead
        try:
            yield
        finally:
            for item in new:
                if not (once and is_plain_message(item) and item.id):
                    self._unchanging.pop(id(item), None)

    def _leaves(self, values: Iterable[object]) -> dict[int, tuple[object, Leaf]]:
        return {id(value): (value, self._leaf(value)) for value in values}

    def _list(self, items: list[Leaf], name: str, namespace: str) -> Packed:
        if len(items) <= INLINE_ITEMS:
            return ShortList(items)
        return self._long_list(items, name, namespace)

    def _long_list(self, items: list[Leaf], name: str, namespace: str) -> LongList:
        # A subgraph starts from its parent's messages.
        base = self._bases.get((namespace, name)) or self._bases.get(("", name))
        if base and base[1] == items:
            return LongList(base[0])
        edit = ListEdit(base[0], _difference(base[1], items)) if base else ListEdit(None, [*items])
        # A model's input differs from the state in every answer, but begins as its last one did.
        slices = sum(isinstance(part, Slice) for part in edit.parts)
        if slices > max(ITEMS_PER_PAGE, len(items) / ITEMS_PER_PAGE):
            return self._in_pages(items)
        return LongList(self._store(_ADD_EDIT, encode(edit)))

    def _in_pages(self, items: list[Leaf]) -> LongList:
        """Each page adds to the one before, so lists that begin alike share their first rows."""
        digest = self._store(_ADD_EDIT, encode(ListEdit(None, [*items[:ITEMS_PER_PAGE]])))
        for start in range(ITEMS_PER_PAGE, len(items), ITEMS_PER_PAGE):
            page = ListEdit(digest, [Slice(0, start), *items[start : start + ITEMS_PER_PAGE]])
            digest = self._store(_ADD_EDIT, encode(page))
        return LongList(digest)

    def _leaf(self, value: object) -> Leaf:
        if known := self._unchanging.get(id(value)):
            return known[1]
        kind = type(value).__name__
        if is_plain_message(value):
            # Several times quicker and smaller than the serializer's own form of a message.
            fields = {
                k: v
                for k, v in vars(value).items()
                if v is not None and (k not in LEFT_OUT_IF_EMPTY or v)
            }
            form, data = self._serializer.dumps_typed(fields | (value.model_extra or {}))
            if form != "msgpack":
                kind, data = self._serializer.dumps_typed(value)
        else:
            kind, data = self._serializer.dumps_typed(value)
        self._size += len(data)
        inline = Inline(kind, bytes(data))
        return inline if len(data) <= INLINE_BYTES else Blob(self._store(_ADD_BLOB, encode(inline)))

    def _store(self, statement: Prepared, data: bytes) -> bytes:
        digest = sha256(data).digest()[:16]
        if digest not in self._stored:
            row = {"digest": digest, "data": compress(data) if statement is _ADD_BLOB else data}
            self._outbox.add(statement, self._thread.columns | row)
            self._stored.add(digest)  # last, or another thread's row could be stored ahead of it
        return digest


def _is_container(value: dict[Any, Any]) -> bool:
    holds = any(isinstance(item, list | dict | BaseMessage) for item in value.values())
    return holds and all(type(key) is str and key.isprintable() for key in value)


def _items_in(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if type(value) is dict and _is_container(value):
            yield from _items_in(value.values())
        elif type(value) is list and value and not _holds_numbers(value):
            yield from value


def _is_bulky(value: object) -> bool:
    """A message with a very long text, or with a file inside."""
    if not is_plain_message(value):
        return False
    parts: list[Any] = [value.content]
    for part in parts:
        if type(part) is not str:
            parts += part if type(part) is list else part.values() if type(part) is dict else ()
        elif len(part) > BULKY_CHARACTERS:
            return True
    return False


def _holds_numbers(values: list[Any]) -> bool:
    return isinstance(values[0], int | float)


def _difference(old: list[Leaf], new: list[Leaf]) -> list[Slice | Leaf]:
    if new[: len(old)] == old:
        return [Slice(0, len(old)), *new[len(old) :]]
    positions = {item: position for position, item in reversed(list(enumerate(old)))}
    parts: list[Slice | Leaf] = []
    for item in new:
        last = parts[-1] if parts else None
        if isinstance(last, Slice) and last.stop < len(old) and old[last.stop] == item:
            parts[-1] = Slice(last.start, last.stop + 1)
        elif (position := positions.get(item)) is not None:
            parts.append(Slice(position, position + 1))
        else:
            parts.append(item)
    return parts
