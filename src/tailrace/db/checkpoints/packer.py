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
        """Pack a value. A long list is stored as its difference from the channel called `name`."""
        if type(value) is dict and _is_container(value):
            return Fields({key: self.pack(item, key, namespace) for key, item in value.items()})
        if type(value) is list and value and not _holds_numbers(value):
            return self._list([self._leaf(item) for item in value], name, namespace)
        return self._leaf(value)

    def pack_channel(self, value: object, name: str, namespace: str) -> Packed:
        """Pack a channel's value. A long list becomes the base for that channel's next one."""
        if type(value) is not list or len(value) <= INLINE_ITEMS or isinstance(value[0], float):
            return self.pack(value, name, namespace)
        items = [self._leaf(item) for item in value]
        packed = self._long_list(items, name, namespace)
        self._bases[namespace, name] = packed.digest, items
        return packed

    def build_on(self, loaded: Unpacker, channels: dict[str, Packed], namespace: str) -> None:
        """Take note of what a loaded checkpoint holds, so that none of it is stored again."""
        self._stored.update(loaded.digests)
        self._size += loaded.size
        for name, packed in channels.items():
            if isinstance(packed, LongList):
                self._bases[namespace, name] = packed.digest, loaded.items(packed)

    def as_known(self, values: Sequence[Any], name: str, namespace: str) -> KnownList:
        """Pair the channel's last packed list, which `values` must be, with its stored form."""
        return KnownList(*self._bases[namespace, name], tuple(values), self._size)

    def assume_unchanging(self, values: list[Any], leaves: list[Leaf]) -> None:
        """Reuse these leaves for these objects from now on. Nobody may edit one in place."""
        self._unchanging = {id(v): (v, leaf) for v, leaf in zip(values, leaves, strict=True)}

    def pack_once(self, values: Iterable[object]) -> None:
        """Pack values that no checkpoint holds yet, and reuse the results. Nobody may edit them."""
        self._unchanging |= self._leaves(values)

    @asynccontextmanager
    async def packed_ahead(self, values: Iterable[object], *, once: bool) -> AsyncIterator[None]:
        """Pack the items of lists beforehand, in the thread pool if there is much to pack.

        The block then packs `values` cheaply, and must not await. `once` keeps the results after
        it, for messages that nobody will edit in place, other than to give one an id.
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
        if base is None:
            return LongList(self._store(_ADD_EDIT, encode(ListEdit(None, [*items]))))
        base_digest, base_items = base
        if base_items == items:
            return LongList(base_digest)
        edit = ListEdit(base_digest, _difference(base_items, items))
        # A model's input differs from the state in every answer, but begins as its last one did.
        slices = [part for part in edit.parts if isinstance(part, Slice)]
        if len(slices) > max(ITEMS_PER_PAGE, len(items) / ITEMS_PER_PAGE):
            return self._in_pages(items)
        return LongList(self._store(_ADD_EDIT, encode(edit)))

    def _in_pages(self, items: list[Leaf]) -> LongList:
        """Store a list as a chain of pages, so lists that begin alike share their first rows."""
        digest = self._store(_ADD_EDIT, encode(ListEdit(None, [*items[:ITEMS_PER_PAGE]])))
        for start in range(ITEMS_PER_PAGE, len(items), ITEMS_PER_PAGE):
            page = ListEdit(digest, [Slice(0, start), *items[start : start + ITEMS_PER_PAGE]])
            digest = self._store(_ADD_EDIT, encode(page))
        return LongList(digest)

    def _leaf(self, value: object) -> Leaf:
        known = self._unchanging.get(id(value))
        if known:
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
        if len(data) <= INLINE_BYTES:
            return inline
        return Blob(self._store(_ADD_BLOB, encode(inline)))

    def _store(self, statement: Prepared, data: bytes) -> bytes:
        digest = sha256(data).digest()[:16]
        if digest not in self._stored:
            if statement is _ADD_BLOB:
                data = compress(data)
            row = {"digest": digest, "data": data}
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
    """Whether `value` is a message with a very long text, or with a file inside."""
    if not is_plain_message(value):
        return False
    parts: list[Any] = [value.content]
    for part in parts:
        if type(part) is list:
            parts += part
        elif type(part) is dict:
            parts += part.values()
        elif type(part) is str and len(part) > BULKY_CHARACTERS:
            return True
    return False


def _holds_numbers(values: list[Any]) -> bool:
    return isinstance(values[0], int | float)


def _difference(old: list[Leaf], new: list[Leaf]) -> list[Slice | Leaf]:
    """Describe `new` as slices of `old` and items that `old` lacks."""
    if new[: len(old)] == old:
        return [Slice(0, len(old)), *new[len(old) :]]
    positions = {item: position for position, item in reversed(list(enumerate(old)))}
    parts: list[Slice | Leaf] = []
    for item in new:
        last = parts[-1] if parts else None
        if isinstance(last, Slice) and last.stop < len(old) and old[last.stop] == item:
            parts[-1] = Slice(last.start, last.stop + 1)
        elif item in positions:
            parts.append(Slice(positions[item], positions[item] + 1))
        else:
            parts.append(item)
    return parts
