"""Turns values into what `values.py` describes, and the rows that go with it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any, cast

from langgraph.checkpoint.serde.base import SerializerProtocol

from tailrace.db.checkpoints.compression import compress
from tailrace.db.checkpoints.unpacker import Unpacker
from tailrace.db.checkpoints.values import (
    LEFT_OUT_IF_EMPTY,
    SERIALIZER,
    Blob,
    Entry,
    Fields,
    Inline,
    Item,
    KnownList,
    Leaf,
    ListEdit,
    LongDict,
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
INLINE_FIELDS_BYTES = 512
# A dict is stored in one piece, unless it has more keys than this, or a longer text.
FLAT_KEYS = 16
FLAT_CHARACTERS = 500
ITEMS_PER_PAGE = 16
BULKY_CHARACTERS = 500_000
_ADD_BLOB = Prepared(insert_if_absent(blobs))
_ADD_EDIT = Prepared(insert_if_absent(list_edits))

Keys = tuple[str, ...]  # lead to a value: its channel's name, and the keys of the dicts around it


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
        self._bases: dict[tuple[str, Keys], tuple[bytes, list[Item]]] = {}

    def pack(self, value: object, name: str = "", namespace: str = "") -> Packed:
        """Pack a value. What is long in it is stored as its difference from the channel `name`."""
        return self._pack(value, (name,), namespace, is_state=False)

    def pack_channel(self, value: object, name: str, namespace: str) -> Packed:
        """Pack a channel's value. What is long in it becomes the base for that channel's next."""
        return self._pack(value, (name,), namespace, is_state=True)

    def build_on(self, loaded: Unpacker, channels: dict[str, Packed], namespace: str) -> None:
        """Take note of what a loaded checkpoint holds, so that none of it is stored again."""
        self._stored.update(loaded.digests)
        self._size += loaded.size
        found: list[tuple[Keys, Packed]] = [((name,), each) for name, each in channels.items()]
        for keys, packed in found:
            if isinstance(packed, LongList | LongDict):
                self._bases[namespace, keys] = packed.digest, loaded.items(packed)
            if isinstance(packed, Fields | LongDict):
                found += (((*keys, key), each) for key, each in loaded.fields(packed).items())

    def as_known(self, values: Sequence[Any], name: str, namespace: str) -> KnownList:
        """Pair the channel's last packed list, which `values` must be, with its stored form."""
        return KnownList(*self._bases[namespace, (name,)], tuple(values), self._size)

    def assume_unchanging(self, values: list[Any], leaves: list[Item]) -> None:
        """Reuse these leaves for these objects from now on. Nobody may edit one in place."""
        pairs = zip(values, cast(list[Leaf], leaves), strict=True)
        self._unchanging = {id(value): (value, leaf) for value, leaf in pairs}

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

    def _pack(self, value: object, keys: Keys, namespace: str, *, is_state: bool) -> Packed:
        items: list[Item]
        node: type[LongDict | LongList]
        if type(value) is dict and _is_container(value):
            fields = {
                key: self._pack(item, (*keys, key), namespace, is_state=is_state)
                for key, item in value.items()
            }
            if len(encode(fields)) <= INLINE_FIELDS_BYTES:
                return Fields(fields)
            node, items = LongDict, [Entry(key, encode(each)) for key, each in fields.items()]
        elif type(value) is list and self._is_stored_by_item(value, keys, namespace, is_state):
            leaves = [self._leaf(item) for item in value]
            if len(leaves) <= INLINE_ITEMS:
                return ShortList(leaves)
            node, items = LongList, [*leaves]
        else:
            return self._leaf(value)
        digest = self._store_list(items, self._base_for(keys, namespace))
        if is_state:
            self._bases[namespace, keys] = digest, items
        return node(digest)

    def _is_stored_by_item(
        self, values: list[Any], keys: Keys, namespace: str, is_state: bool
    ) -> bool:
        """Numbers are smaller in one piece, unless they are a list in the state that may grow."""
        if not values or isinstance(values[0], float):
            return False
        if not isinstance(values[0], int):
            return True
        return len(values) > INLINE_ITEMS and (is_state or (namespace, keys) in self._bases)

    def _base_for(self, keys: Keys, namespace: str) -> tuple[bytes, list[Item]] | None:
        # A subgraph starts from its parent's state, and an input holds channels by their names.
        for candidate in keys, keys[1:], keys[-1:]:
            base = self._bases.get((namespace, candidate)) or self._bases.get(("", candidate))
            if base:
                return base
        return None

    def _store_list(self, items: list[Item], base: tuple[bytes, list[Item]] | None) -> bytes:
        if base is None:
            return self._store(_ADD_EDIT, encode(ListEdit(None, [*items])))
        base_digest, base_items = base
        if base_items == items:
            return base_digest
        edit = ListEdit(base_digest, _difference(base_items, items))
        # A model's input differs from the state in every answer, but begins as its last one did.
        slices = [part for part in edit.parts if isinstance(part, Slice)]
        if len(slices) > max(ITEMS_PER_PAGE, len(items) / ITEMS_PER_PAGE):
            return self._store_in_pages(items)
        return self._store(_ADD_EDIT, encode(edit))

    def _store_in_pages(self, items: list[Item]) -> bytes:
        """Store a list as a chain of pages, so lists that begin alike share their first rows."""
        digest = self._store(_ADD_EDIT, encode(ListEdit(None, [*items[:ITEMS_PER_PAGE]])))
        for start in range(ITEMS_PER_PAGE, len(items), ITEMS_PER_PAGE):
            page = ListEdit(digest, [Slice(0, start), *items[start : start + ITEMS_PER_PAGE]])
            digest = self._store(_ADD_EDIT, encode(page))
        return digest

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
    """Whether a dict is worth taking apart, because one part may change while others stay."""
    has_parts = len(value) > FLAT_KEYS or any(map(_is_part, value.values()))
    return has_parts and all(type(key) is str and key.isprintable() for key in value)


def _is_part(value: object) -> bool:
    if isinstance(value, str | bytes):
        return len(value) > FLAT_CHARACTERS
    return not isinstance(value, int | float | None)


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


def _difference(old: list[Item], new: list[Item]) -> list[Slice | Item]:
    """Describe `new` as slices of `old` and items that `old` lacks."""
    if new[: len(old)] == old:
        return [Slice(0, len(old)), *new[len(old) :]]
    positions = {item: position for position, item in reversed(list(enumerate(old)))}
    parts: list[Slice | Item] = []
    for item in new:
        last = parts[-1] if parts else None
        if isinstance(last, Slice) and last.stop < len(old) and old[last.stop] == item:
            parts[-1] = Slice(last.start, last.stop + 1)
        elif item in positions:
            parts.append(Slice(positions[item], positions[item] + 1))
        else:
            parts.append(item)
    return parts
