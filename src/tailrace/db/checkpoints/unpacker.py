"""Rebuilds stored values."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import msgspec
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import Connection, bindparam, select

from tailrace.db.checkpoints.compression import decompress
from tailrace.db.checkpoints.values import (
    BLANK_MESSAGES,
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
    decode_packed,
)
from tailrace.db.prepared import Prepared
from tailrace.db.schema import blobs, list_edits
from tailrace.db.statements import in_thread
from tailrace.records import ThreadKey

DIGESTS_PER_QUERY = 16

_decode_inline = msgspec.msgpack.Decoder(Inline).decode
_decode_edit = msgspec.msgpack.Decoder(ListEdit).decode
_EDITS = Prepared(select(list_edits.c.digest, list_edits.c.data).where(in_thread(list_edits)))
_DIGESTS = [f"digest_{number}" for number in range(DIGESTS_PER_QUERY)]
_BLOBS = Prepared(
    select(blobs.c.digest, blobs.c.data).where(
        in_thread(blobs),
        blobs.c.digest.in_([bindparam(name, None, blobs.c.digest.type) for name in _DIGESTS]),
    )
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
        self._lists: dict[bytes, list[Leaf]] = {known.digest: known.leaves} if known else {}
        self._known = known
        self.size = 0  # of all that it has rebuilt
        nodes = list(_walk(values))
        long_lists = [n for n in nodes if type(n) is LongList and n.digest not in self._lists]
        if long_lists:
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
        if isinstance(packed, ShortList):
            return packed.items
        return self._lists[packed.digest]

    def unpack(self, packed: Packed) -> Any:
        if isinstance(packed, Blob):
            packed = _decode_inline(decompress(self._blobs[packed.digest]))
        elif isinstance(packed, Fields):
            return {key: self.unpack(item) for key, item in packed.fields.items()}
        elif self._known and packed == LongList(self._known.digest):
            self.size += self._known.size
            return [*self._known.values]
        elif not isinstance(packed, Inline):
            return [self.unpack(item) for item in self.items(packed)]
        self.size += len(packed.data)
        blank = BLANK_MESSAGES.get(packed.kind)
        if blank:
            fields = self._serializer.loads_typed(("msgpack", packed.data))
            return blank.model_copy(update={name: {} for name in LEFT_OUT_IF_EMPTY} | fields)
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


def load_value(connection: Connection, thread: ThreadKey, data: bytes) -> Any:
    packed = decode_packed(data)
    return Unpacker(connection, thread, [packed]).unpack(packed)


def _walk(values: Iterable[Packed]) -> Iterator[Packed]:
    for value in values:
        if isinstance(value, Fields):
            yield from _walk(value.fields.values())
        elif isinstance(value, ShortList):
            yield from value.items
        else:
            yield value


def _apply(old: list[Leaf], parts: list[Slice | Leaf]) -> list[Leaf]:
    """Apply an edit. An append grows `old` in place, which keeps a long chain of them linear."""
    if parts[0] == Slice(0, len(old)):
        old += _expand(old, parts[1:])
        return old
    return _expand(old, parts)


def _expand(old: list[Leaf], parts: list[Slice | Leaf]) -> list[Leaf]:
    items: list[Leaf] = []
    for part in parts:
        if isinstance(part, Slice):
            items += old[part.start : part.stop]
        else:
            items.append(part)
    return items
