"""Short tuples, whose items lie side by side and may each have a kind of their own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from marlcore.compiled.jit.kinds import LONGEST_FLAT_TUPLE, Kind, Number, Tuple, join, members_of
from marlcore.compiled.jit.translator.arithmetic import as_index
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import (
    Size,
    Value,
    convert,
    flag,
    from_regs,
    integer,
    items_of,
    tuple_of,
)


def is_flat(kind: Kind) -> bool:
    cls = kind.cls if isinstance(kind, Tuple) else None
    return cls is list or (isinstance(cls, type) and issubclass(cls, tuple))


def position(b: Emitter, index: Size, length: Size, what: str = "") -> Size:
    """An index, counted from the start and checked."""
    words = f"{what}index is out of bounds"
    if isinstance(index, int):
        at = index if index >= 0 else b.add(length, index)
    else:
        at = b.select(b.op(f"icmp slt i64 {index}, 0"), b.add(index, length), index)
    if isinstance(at, int) and isinstance(length, int):
        b.require(str(0 <= at < length).lower(), IndexError, words)
    else:
        b.check(b.op(f"icmp ult i64 {at}, {length}"), IndexError, words)
    return at


@emits()
def checked_position(b: Emitter, index: Value, length: Value) -> Value:
    return integer(position(b, as_index(b, index), length.size))


def item_at(b: Emitter, items: Sequence[Value], at: Size) -> Value:
    if isinstance(at, int):
        return items[at]
    kind = functools.reduce(join, (item.kind for item in items))
    regs = convert(b.op, items[0], kind).regs
    for place, item in enumerate(items[1:], 1):
        test, choices = (
            b.equal(at, place),
            zip(kind.slots, convert(b.op, item, kind).regs, regs, strict=True),
        )
        regs = tuple(
            b.op(f"select i1 {test}, {slot} {new}, {slot} {old}") for slot, new, old in choices
        )
    return from_regs(kind, regs)


def get(b: Emitter, flat: Value, index: Value) -> Value:
    items = items_of(flat)
    if not (isinstance(index.kind, Tuple) and index.kind.cls is slice):
        at = position(b, as_index(b, index), len(items))
        return item_at(b, items, at) if items else b.fail(IndexError, "the tuple is empty")
    if all(part.is_known for part in items_of(index)):
        return tuple_of(items[slice(*(part.known for part in items_of(index)))])
    return b.call(tuple, b.call(operator.getitem, b.call(list, flat), index))


def bounded(b: Emitter, value: Value) -> Value:
    """A tuple that has had several lengths may grow in play, and so gets memory as a list does."""
    is_plain = lambda kind: isinstance(kind, Tuple) and kind.cls is tuple
    if sum(map(is_plain, members_of(value.kind))) < 3:
        return value
    return b.dispatch(
        value, lambda own: b.call(tuple, b.call(list, own)) if is_plain(own.kind) else own
    )


def binary(b: Emitter, op: Any, x: Value, y: Value) -> Value | None:
    """The operators that keep tuples flat, and equality without branches."""
    if op is operator.mul and is_flat(y.kind):
        x, y = y, x
    if not is_flat(x.kind):
        return None
    items = items_of(x)
    if (
        op is operator.mul
        and isinstance(y.known, int)
        and y.known * len(items) <= LONGEST_FLAT_TUPLE
    ):
        return tuple_of(items * y.known)
    if is_flat(y.kind) and op is operator.add:
        return tuple_of(items + items_of(y))
    if is_flat(y.kind) and op is operator.eq:
        if len(items) != len(y.kind.items):
            return flag("false")
        if all(isinstance(kind, Number) for kind in x.kind.items + y.kind.items):
            pairs = zip(items, items_of(y), strict=True)
            return flag(functools.reduce(b.both, (b.call(op, *pair).reg for pair in pairs), "true"))
    return None


@emits()
def flattened(b: Emitter, iterable: Value) -> Value | None:
    """Its items as a flat tuple, or None if their number is not known."""
    items = b.items(iterable)
    return None if items is None else tuple_of(items)


@emits()
def is_flat_tuple(b: Emitter, value: Value) -> Value:
    return b.constant(is_flat(value.kind))


@emits(whole=True)
def made_of(b: Emitter, cls: Value, *parts: Value) -> Value:
    return tuple_of(parts, cls.known)


@emits()
def part(b: Emitter, value: Value) -> Value:
    """The first of the parts that it was `made_of`."""
    return items_of(value)[0]


@emits(range)
def _range(b: Emitter, first: Value, stop: Value | None = None, step: Value | None = None) -> Value:
    advice = "range() needs whole numbers. Divide with //, or use int()."
    sizes = [as_index(b, own, advice) for own in (first, stop, step) if own]
    sizes = [0, *sizes, 1] if len(sizes) == 1 else [*sizes, 1][:3]
    b.require(b.negate(b.equal(sizes[2], 0)), ValueError, "range() arg 3 must not be zero")
    return tuple_of([integer(size) for size in sizes], range)


@emits(slice)
def _slice(b: Emitter, *parts: Value) -> Value:
    none = b.constant(None)
    return tuple_of([none, parts[0], none] if len(parts) == 1 else [*parts, none][:3], slice)


@emits()
def keyword_pairs(b: Emitter, keywords: Value) -> Value:
    pairs = zip(keywords.kind.cls.names, items_of(keywords), strict=True)
    return tuple_of([tuple_of([b.constant(name), value]) for name, value in pairs])
