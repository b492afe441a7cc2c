"""Stores graph values so that a thread's size grows with what is new in it.

A message or any other large value is stored once per thread, under the digest of its content.
A long list is stored as its difference from an earlier list. What is left of a value is a
small tree of references, `Packed`, which goes in the row that owns it.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from itertools import zip_longest
from typing import Any, NamedTuple, TypeGuard

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde._msgpack import STRICT_MSGPACK_ENABLED
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from sqlalchemy import Connection, bindparam, select

from tailrace.pacing import MANY_MESSAGES, aside_if
from tailrace.store.compression import compress, decompress
from tailrace.store.outbox import Outbox
from tailrace.store.prepared import Prepared
from tailrace.store.schema import blobs, list_edits
from tailrace.store.statements import ThreadKey, in_thread, insert_if_absent

# A graph that has never had a checkpointer may hold any object. Only the server writes these
# rows, and LangGraph's own format can name any class too, unless it is set to be strict.
SERIALIZER = JsonPlusSerializer(pickle_fallback=not STRICT_MSGPACK_ENABLED)
INLINE_BYTES = 40
INLINE_ITEMS = 4
ITEMS_PER_PAGE = 16
BULKY_CHARACTERS = 500_000
DIGESTS_PER_QUERY = 16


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


class ListEdit(_Node, frozen=True):
    """A list, as slices of the list `base` and new items."""

    base: bytes | None
    parts: list[Slice | Inline | Blob]


Leaf = Inline | Blob
Packed = Inline | Blob | ShortList | LongList | Fields


class KnownList(NamedTuple):
    """A long list, both as it is stored and rebuilt."""

    digest: bytes
    leaves: list[Leaf]
    values: Sequence[Any]
    size: int  # at least the values' bytes


encode = msgspec.msgpack.Encoder().encode
decode_packed = msgspec.msgpack.Decoder[Packed](Packed).decode
_decode_inline = msgspec.msgpack.Decoder(Inline).decode
_decode_edit = msgspec.msgpack.Decoder(ListEdit).decode

# Copying one of these is several times quicker than validating a stored message again.
_BLANK_MESSAGES: dict[str, BaseMessage] = {
    type(blank).__name__: blank
    for blank in (
        AIMessage("", id=None),
        HumanMessage("", id=None),
        SystemMessage("", id=None),
        ToolMessage("", id=None, tool_call_id=""),
    )
}
_DICTS = "additional_kwargs", "response_metadata"  # left out when empty, as is any None
_ADD_BLOB = Prepared(insert_if_absent(blobs))
_ADD_EDIT = Prepared(insert_if_absent(list_edits))
_EDITS = Prepared(select(list_edits.c.digest, list_edits.c.data).where(in_thread(list_edits)))
_DIGESTS = [f"digest_{number}" for number in range(DIGESTS_PER_QUERY)]
_BLOBS = Prepared(
    select(blobs.c.digest, blobs.c.data).where(
        in_thread(blobs),
        blobs.c.digest.in_([bindparam(name, None, blobs.c.digest.type) for name in _DIGESTS]),
    )
)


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

    def build_on(self, loaded: "Unpacker", channels: dict[str, Packed], namespace: str) -> None:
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
        ahead = await aside_if(is_long, self._leaves, new)
        self._unchanging |= ahead
        try:
            yield
        finally:
            for item in new:
                if not (once and _is_plain_message(item) and item.id):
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
        if _is_plain_message(value):
            # Several times quicker and smaller than the serializer's own form of a message.
            fields = {
                k: v for k, v in vars(value).items() if v is not None and (k not in _DICTS or v)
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


class Unpacker:
    """Fetches all that some packed values refer to, and rebuilds them."""

    def __init__(
        self,
        connection: Connection,
        thread: ThreadKey,
        values: Sequence[Packed],
        serializer: SerializerProtocol = SERIALIZER,
        known: KnownList | None = None,
    ) -> None:
        self._serializer = serializer
        self._lists: dict[bytes, list[Leaf]] = {known.digest: known.leaves} if known else {}
        self._known = known
        self.size = 0  # of all that it has rebuilt
        nodes = list(_walk(values))
        if long_lists := [n for n in nodes if type(n) is LongList and n.digest not in self._lists]:
            edits = dict(_EDITS.rows(connection, thread.where()))
            # Histories come newest first, and a newer list builds on an older one.
            for node in reversed(long_lists):
                self._lists[node.digest] = self._replay(node.digest, edits)
                nodes += self._lists[node.digest]
        self.digests = list({node.digest for node in nodes if isinstance(node, Blob)})
        self._blobs: dict[bytes, bytes] = {}
        for start in range(0, len(self.digests), DIGESTS_PER_QUERY):
            some = dict(zip_longest(_DIGESTS, self.digests[start : start + DIGESTS_PER_QUERY]))
            self._blobs.update(_BLOBS.rows(connection, thread.where(**some)))

    def items(self, packed: ShortList | LongList) -> list[Leaf]:
        return packed.items if isinstance(packed, ShortList) else self._lists[packed.digest]

    def unpack(self, packed: Packed) -> Any:
        if isinstance(packed, Blob):
            packed = _decode_inline(decompress(self._blobs[packed.digest]))
        elif isinstance(packed, Fields):
            return {key: self.unpack(item) for key, item in packed.fields.items()}
        elif (known := self._known) and packed == LongList(known.digest):
            self.size += known.size
            return [*known.values]
        elif not isinstance(packed, Inline):
            return [self.unpack(item) for item in self.items(packed)]
        self.size += len(packed.data)
        if blank := _BLANK_MESSAGES.get(packed.kind):
            fields = self._serializer.loads_typed(("msgpack", packed.data))
            return blank.model_copy(update={name: {} for name in _DICTS} | fields)
        return self._serializer.loads_typed((packed.kind, packed.data))

    def _replay(self, digest: bytes | None, edits: dict[bytes, bytes]) -> list[Leaf]:
        chain = []
        while digest and digest not in self._lists:
            chain.append(_decode_edit(edits[digest]))
            digest = chain[-1].base
        items = self._lists[digest].copy() if digest else []
        for edit in reversed(chain):
            items = _apply(items, edit.parts)
        return items


def is_stored_whole(value: object) -> bool:
    """Whether `value` is a message that is stored once, and comes back exactly as it went in."""
    return _is_plain_message(value) and getattr(value, "artifact", None) is None


def load_value(connection: Connection, thread: ThreadKey, data: bytes) -> Any:
    packed = decode_packed(data)
    return Unpacker(connection, thread, [packed]).unpack(packed)


def _is_plain_message(value: object) -> TypeGuard[BaseMessage]:
    blank = _BLANK_MESSAGES.get(type(value).__name__)
    return blank is not None and type(blank) is type(value)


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
    if not _is_plain_message(value):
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


def _walk(values: Iterable[Packed]) -> Iterator[Packed]:
    for value in values:
        if isinstance(value, Fields):
            yield from _walk(value.fields.values())
        elif isinstance(value, ShortList):
            yield from value.items
        else:
            yield value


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


def _apply(old: list[Leaf], parts: list[Slice | Leaf]) -> list[Leaf]:
    """May reuse `old`: growing it in place keeps a long chain of appends linear."""
    appends = parts[0] == Slice(0, len(old))
    added: list[Leaf] = []
    for part in parts[appends:]:
        added += old[part.start : part.stop] if isinstance(part, Slice) else [part]
    if not appends:
        return added
    old += added
    return old
