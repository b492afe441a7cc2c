"""Rebuilds stored values."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, cast

from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import Connection, bindparam, select

from tailrace.db.checkpoints.compression import decompress
from tailrace.db.checkpoints.named_code import code_named_in
from tailrace.db.checkpoints.values import (
    BLANK_MESSAGES,
    LEFT_OUT_IF_EMPTY,
    SERIALIZER,
    Blob,
    Entry,
    Fields,
    Inline,
    Item,
    KnownList,
    Leaf,
    LongDict,
    LongList,
    Packed,
    ShortList,
    Slice,
    decode_edit,
    decode_inline,
    decode_packed,
    is_plain_message,
)
from tailrace.db.prepared import Prepared
from tailrace.db.schema import blobs, list_edits
from tailrace.db.statements import in_thread
from tailrace.errors import Conflict
from tailrace.jsontext import plain
from tailrace.records import ThreadKey

DIGESTS_PER_QUERY = 16

_EDITS = Prepared(select(list_edits.c.digest, list_edits.c.data).where(in_thread(list_edits)))
_DIGESTS = [f"digest_{number}" for number in range(DIGESTS_PER_QUERY)]
_BLOBS = Prepared(
    select(blobs.c.digest, blobs.c.data).where(
        in_thread(blobs),
        blobs.c.digest.in_([bindparam(name, None, blobs.c.digest.type) for name in _DIGESTS]),
    )
)


class UnreadableValue(Conflict):
    """A stored value cannot be rebuilt, most likely because its class was renamed or removed."""

    code = "unreadable_state"

    def __init__(self, key: str, value: Inline, cause: Exception) -> None:
        classes = ", ".join(sorted(code_named_in(value)))
        super().__init__(
            f"This conversation's {key!r} cannot be read ({type(cause).__name__}). It was stored "
            f"with {classes or 'another version of a library'}. Make that importable again, "
            "or delete the conversation."
        )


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
        self._lists: dict[bytes, list[Item]] = {known.digest: known.leaves} if known else {}
        self._known = known
        self.size = 0  # of all that it has rebuilt
        self.digests = self._follow(connection, thread, values)
        self._blobs: dict[bytes, bytes] = {}
        for start in range(0, len(self.digests), DIGESTS_PER_QUERY):
            some = dict(zip_longest(_DIGESTS, self.digests[start : start + DIGESTS_PER_QUERY]))
            self._blobs.update(_BLOBS.rows(connection, thread.where(**some)))

    def items(self, packed: ShortList | LongList | LongDict) -> list[Item]:
        if isinstance(packed, ShortList):
            return [*packed.items]
        return self._lists[packed.digest]

    def fields(self, packed: Fields | LongDict) -> dict[str, Packed]:
        if isinstance(packed, Fields):
            return packed.fields
        entries = cast(list[Entry], self._lists[packed.digest])
        return {entry.key: decode_packed(entry.value) for entry in entries}

    def unpack(self, packed: Packed, key: str = "messages") -> Any:
        """Rebuild a value. `key` is what an error calls it."""
        if isinstance(packed, Inline | Blob):
            return self._leaf(packed, key)
        if isinstance(packed, Fields | LongDict):
            fields = self.fields(packed).items()
            return {name: self.unpack(item, f"{key}.{name}") for name, item in fields}
        if self._known and packed == LongList(self._known.digest):
            self.size += self._known.size
            return [*self._known.values]
        return [self._leaf(leaf, key) for leaf in cast(list[Leaf], self.items(packed))]

    def _leaf(self, leaf: Leaf, key: str) -> Any:
        if isinstance(leaf, Blob):
            leaf = decode_inline(decompress(self._blobs[leaf.digest]))
        self.size += len(leaf.data)
        blank = BLANK_MESSAGES.get(leaf.kind)
        try:
            value = self._serializer.loads_typed(("msgpack" if blank else leaf.kind, leaf.data))
        except Exception as error:
            raise UnreadableValue(key, leaf, error) from error
        if blank:
            return blank.model_copy(update={name: {} for name in LEFT_OUT_IF_EMPTY} | value)
        return value

    def _follow(
        self, connection: Connection, thread: ThreadKey, values: Sequence[Packed]
    ) -> list[bytes]:
        """Replay each list that the values lead to, and return the digests of their blobs."""
        edits: dict[bytes, bytes] = {}
        digests: set[bytes] = set()
        # Taken from the end: histories come newest first, and a newer list builds on an older one.
        nodes: list[Packed | Entry] = [*values]
        while nodes:
            node = nodes.pop()
            if type(node) is Blob:
                digests.add(node.digest)
            elif type(node) is Fields:
                nodes += node.fields.values()
            elif type(node) is ShortList:
                nodes += node.items
            elif type(node) is Entry:
                nodes.append(decode_packed(node.value))
            elif isinstance(node, LongList | LongDict) and node.digest not in self._lists:
                edits = edits or dict(_EDITS.rows(connection, thread.where()))
                self._lists[node.digest] = self._replay(node.digest, edits)
                nodes += self._lists[node.digest]
        return [*digests]

    def _replay(self, digest: bytes | None, edits: dict[bytes, bytes]) -> list[Item]:
        chain = []
        while digest and digest not in self._lists:
            chain.append(decode_edit(edits[digest]))
            digest = chain[-1].base
        items = self._lists[digest].copy() if digest else []
        for edit in reversed(chain):
            items = _apply(items, edit.parts)
        return items


class HistoryUnpacker(Unpacker):
    """Rebuilds many states of one thread, which share the messages and texts that they repeat."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._shared: dict[Leaf, Any] = {}

    def _leaf(self, leaf: Leaf, key: str) -> Any:
        value = self._shared.get(leaf)
        if value is None:
            value = super()._leaf(leaf, key)
            if type(value) is str or (is_plain_message(value) and value.id):
                self._shared[leaf] = value
        return value


class JsonUnpacker(Unpacker):
    """Rebuilds values as JSON. They share all that they repeat, so nobody may edit them."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._shared: dict[Leaf, Any] = {}

    def _leaf(self, leaf: Leaf, key: str) -> Any:
        if leaf not in self._shared:
            self._shared[leaf] = plain(super()._leaf(leaf, key))
        return self._shared[leaf]


def load_value(connection: Connection, thread: ThreadKey, data: bytes) -> Any:
    packed = decode_packed(data)
    return Unpacker(connection, thread, [packed]).unpack(packed, "input")


def _apply(old: list[Item], parts: list[Slice | Item]) -> list[Item]:
    """Apply an edit. An append grows `old` in place, which keeps a long chain of them linear."""
    if parts[0] == Slice(0, len(old)):
        old += _expand(old, parts[1:])
        return old
    return _expand(old, parts)


def _expand(old: list[Item], parts: list[Slice | Item]) -> list[Item]:
    items: list[Item] = []
    for part in parts:
        if isinstance(part, Slice):
            items += old[part.start : part.stop]
        else:
            items.append(part)
    return items
