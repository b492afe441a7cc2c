"""Describes a JSON value as its difference from another. Edits are stored in logs."""

from typing import Any

import msgspec

# Values are compared as bytes, because to Python 1, 1.0 and True are equal.
_encode = msgspec.msgpack.Encoder().encode


class _Edit(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class New(_Edit, tag=0, frozen=True):
    value: Any


class Kept(_Edit, tag=1, frozen=True):
    """A slice of the old array."""

    start: int
    stop: int


class ArrayEdit(_Edit, tag=2, frozen=True):
    parts: list[New | Kept]


class ObjectEdit(_Edit, tag=3, frozen=True):
    keys: ArrayEdit
    changed: dict[str, "Edit"]


Edit = New | ArrayEdit | ObjectEdit


def difference(old: Any, new: Any) -> Edit:
    if type(old) is list and type(new) is list:
        return _array_difference(old, new)
    if type(old) is not dict or type(new) is not dict:
        return New(new)
    changed = {
        key: difference(old.get(key), value)
        for key, value in new.items()
        if key not in old or _encode(old[key]) != _encode(value)
    }
    return ObjectEdit(_array_difference([*old], [*new]), changed)


def edited(old: Any, edit: Edit) -> Any:
    """Return the new value. It shares what is unchanged with `old`, which stays as it is."""
    if isinstance(edit, New):
        return edit.value
    if isinstance(edit, ObjectEdit):
        values = old | {key: edited(old.get(key), each) for key, each in edit.changed.items()}
        return {key: values[key] for key in edited([*old], edit.keys)}
    items = []
    for part in edit.parts:
        if isinstance(part, Kept):
            items += old[part.start : part.stop]
        else:
            items.append(part.value)
    return items


def _array_difference(old: list[Any], new: list[Any]) -> ArrayEdit:
    if _encode(new[: len(old)]) == _encode(old):
        return ArrayEdit([Kept(0, len(old)), *map(New, new[len(old) :])])
    old_items = [_encode(item) for item in old]
    positions = {item: position for position, item in reversed([*enumerate(old_items)])}
    parts: list[New | Kept] = []
    for value in new:
        item, last = _encode(value), parts[-1] if parts else None
        if isinstance(last, Kept) and old_items[last.stop : last.stop + 1] == [item]:
            parts[-1] = Kept(last.start, last.stop + 1)
        elif item in positions:
            parts.append(Kept(positions[item], positions[item] + 1))
        else:
            parts.append(New(value))
    return ArrayEdit(parts)
