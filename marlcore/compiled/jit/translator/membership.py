"""`in` on a constant collection of small ints or cells, such as a map's walls, without a search."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore.compiled.jit.kinds import Number
from marlcore.compiled.jit.translator import arrays, tuples
from marlcore.compiled.jit.translator.emitter import Emitter
from marlcore.compiled.jit.translator.values import Size, Value, flag, items_of

_LARGEST_TABLE = 1 << 16  # entries


def _table(items: Any, length: int | None) -> tuple[Any, list[int], np.ndarray] | None:
    """The items, their least corner, and a mask from there. They are ints, or tuples that long."""
    rows = [(item,) if length is None else item for item in items]
    if not all(type(row) is tuple and len(row) == (length or 1) for row in rows):
        return None
    numbers = [own for row in rows for own in row]
    if not all(isinstance(own, int | np.integer) and abs(int(own)) < 2**31 for own in numbers):
        return None
    cells = np.array(rows, np.int64)
    low, shape = cells.min(0), np.ptp(cells, axis=0) + 1
    if shape.prod(dtype=float) > _LARGEST_TABLE:
        return None
    mask = np.zeros(shape, bool)
    mask[tuple((cells - low).T)] = True
    return items, low.tolist(), mask


def looked_up(b: Emitter, owner: Value, item: Value) -> Value | None:
    """`item in owner`, or None if they are of another form."""
    if type(owner.known) not in (set, frozenset, dict, list) or not owner.known:
        return None
    length = len(item.kind.items) if tuples.is_flat(item.kind) else None
    parts = items_of(item) if length else (item,)
    if not all(isinstance(own.kind, Number) and own.kind.code == "int" for own in parts):
        return None
    key = "members", id(owner.known), length
    if not (found := b.program.remembered(key, lambda: _table(owner.known, length))):
        return None
    _, lows, mask = found
    is_within, places = "true", list[Size]()
    for part, low, size in zip(parts, lows, mask.shape, strict=True):
        places.append(b.sub(part.reg, low))
        is_within = b.both(is_within, b.op(f"icmp ult i64 {places[-1]}, {size}"))
    offset = b.select(is_within, arrays.offset_at(b, mask.strides, places), 0)
    return flag(b.both(is_within, arrays.load_entry(b, b.constant(mask), offset).reg))
