"""Indexing an array and assigning to it: by numbers, slices, masks and arrays of indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.compiled.jit.kinds import Array, Container, Member, Number, Tuple, members_of
from marlcore.compiled.jit.translator import arrays, elementwise, tuples
from marlcore.compiled.jit.translator.arithmetic import as_index, as_number
from marlcore.compiled.jit.translator.arrays import Index
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import (
    Mismatch,
    Refusal,
    Size,
    Value,
    geometry,
    integer,
    items_of,
)

_SHAPES = "the value does not have the shape of the place that it is assigned to"


@dataclass
class _Selection:
    """`offset(index)` leads from the first entry of `array` to the entry at an index of `shape`."""

    array: Value
    shape: Index
    offset: Callable[[Index], Size]
    picks: Sequence[Value] = ()  # the arrays of indices, if it is no view


def _whole(b: Emitter, array: Value) -> _Selection:
    shape, strides = geometry(array)
    return _Selection(array, shape, lambda index: arrays.offset_at(b, strides, index))


def _parts(b: Emitter, array: Value, index: Value) -> Sequence[Value]:
    if tuples.is_flat(index.kind) and index.kind.cls is not list:
        return items_of(index)
    if isinstance(index.kind, Container) and index.kind.cls is tuple:
        count, words = len(array.kind.shape), "a tuple of unknown length must index every axis"
        b.require(b.equal(b.call(len, index).size, count), IndexError, words)
        return [b.call(operator.getitem, index, at) for at in range(count)]
    return [index]


def _is_slice(part: Value) -> bool:
    return isinstance(part.kind, Tuple) and part.kind.cls is slice


def _as_picks(b: Emitter, part: Value) -> Value:
    if not arrays.is_array_like(part.kind):
        return part
    picks = arrays.as_array(b, part)
    if picks.kind.dtype.kind == "f" and not isinstance(part.kind, Array) and _is_empty(part):
        return arrays.copied(b, picks, np.dtype(int))
    if picks.kind.dtype.kind not in "biu":
        raise Mismatch(
            "An array of indices holds floats. Convert it with .astype(int).", IndexError
        )
    return picks


def _is_empty(part: Value) -> bool:
    return isinstance(part.kind, Container) and part.kind.root.items.read() is None


def _sliced(b: Emitter, part: Value, length: Size) -> tuple[Size, Size, Size]:
    """A slice's start, count and step."""
    given = items_of(part)
    if all(own.is_none for own in given):
        return 0, length, 1
    if isinstance(length, int) and all(own.is_known for own in given):
        numbers: Any = [None if own.is_none else as_index(b, own) for own in given]
        if numbers[2] != 0:
            chosen = range(length)[slice(*numbers)]
            return chosen.start if chosen else 0, len(chosen), chosen.step
    start, count, step = items_of(b.call(b.call(getattr, part, "_within"), integer(length)))
    return start.size, count.size, step.size


def _select(b: Emitter, array: Value, given: Sequence[Value]) -> _Selection:
    parts = [_as_picks(b, part) for part in given]
    is_mask = lambda own: isinstance(own.kind, Array) and own.kind.dtype == bool
    used = sum(
        len(p.kind.shape) if is_mask(p) else not (p.is_none or p.known is ...) for p in parts
    )
    axes = list(zip(*geometry(array), strict=True))
    if used > len(axes) or sum(part.known is ... for part in parts) > 1:
        raise Mismatch(f"These indices do not fit an {array.kind}. Count them.", IndexError)
    spare, offset = len(axes) - used, arrays.offset_of(array)
    kept: list[tuple[Size, Size]] = []
    picks: list[tuple[Value, Size, Size]] = []
    pick_places = []  # for each index that is a number or an array, the axes kept before it
    for part in parts:
        if part.is_none:
            kept.append((1, 0))
        elif part.known is ...:
            kept, axes = kept + axes[:spare], axes[spare:]
        elif _is_slice(part):
            length, stride = axes.pop(0)
            start, count, step = _sliced(b, part, length)
            offset = b.add(offset, b.mul(start, stride))
            kept.append((count, b.mul(stride, step)))
        elif is_mask(part):
            for length, (wanted, _) in zip(geometry(part)[0], axes, strict=False):
                b.require(
                    b.equal(length, wanted), IndexError, "the mask does not have the array's shape"
                )
            picks += [(own, *axes.pop(0)) for own in items_of(b.call(np.nonzero, part))]
            pick_places.append(len(kept))
        elif isinstance(part.kind, Array):
            picks.append((part, *axes.pop(0)))
            pick_places.append(len(kept))
        else:
            if getattr(part.kind, "code", "") == "bool":
                raise Refusal("NumPy takes a bool as an index for a mask. Convert it with int().")
            length, stride = axes.pop(0)
            offset = b.add(offset, b.mul(tuples.position(b, as_index(b, part), length), stride))
            pick_places.append(len(kept))
    shape, strides = ([pair[at] for pair in kept + axes] for at in (0, 1))
    view = arrays.view(array, offset, shape, strides)
    if not picks:
        return _whole(b, view)
    common = elementwise.broadcast(b, [geometry(own)[0] for own, _, _ in picks])
    first = pick_places[0] if len(set(pick_places)) == 1 else 0
    last = first + len(common)

    def offset_at(index: Index) -> Size:
        found = arrays.offset_at(b, strides, [*index[:first], *index[last:]])
        for own, length, stride in picks:
            at = elementwise.entry(b, own, common, index[first:last]).size
            found = b.add(found, b.mul(tuples.position(b, at, length), stride))
        return found

    return _Selection(
        view, [*shape[:first], *common, *shape[first:]], offset_at, [own for own, _, _ in picks]
    )


def get(b: Emitter, array: Value, index: Value) -> Value:
    def emit(*parts: Value) -> Value:
        found = _select(b, array, parts)
        entry = lambda at: arrays.load_entry(b, found.array, found.offset(at))
        if not found.picks:
            return found.array if found.shape else entry([])
        made = arrays.filled(b, array.kind.dtype, found.shape, entry)
        return (
            arrays.resized(b, made)
            if any("resized" in own.kind.origins for own in found.picks)
            else made
        )

    return b.dispatch_all([not_none(b, own) for own in _parts(b, array, index)], emit)


def not_none(b: Emitter, part: Value) -> Value:
    """Where an index is a number or None, None means that it is missing, and not a new axis."""
    if not any(isinstance(own, Number | Member) for own in members_of(part.kind)):
        return part
    missing = lambda: b.fail(TypeError, "this index is None")
    return b.dispatch(part, lambda own: missing() if own.is_none else own)


def put(b: Emitter, array: Value, index: Value, value: Value) -> None:
    def emit(*parts: Value) -> None:
        parts = tuple(
            arrays.copied(b, own) if _may_overlap(own, array) and own.kind.dtype != bool else own
            for own in parts
        )
        _assign(b, _select(b, array, parts), value)

    arrays.note_write(b, array)
    b.dispatch_all(_parts(b, array, index), emit)


def assign(b: Emitter, target: Value, value: Value) -> None:
    """`target[...] = value`."""
    arrays.note_write(b, target)
    b.dispatch(value, lambda own: _assign(b, _whole(b, target), own))


@emits(lazy=True)
def update(b: Emitter, target: Value, result: Value) -> Value:
    """Store what `+=` or a ufunc has computed."""
    if not isinstance(target.kind, Array):
        b.mismatch(f"A result cannot be stored in a {target.kind}.", target)
    arrays.note_write(b, target)
    ours, theirs = target.kind.dtype, result.kind.dtype
    if (theirs.kind == "f" and ours.kind != "f") or (ours.kind == "b" and theirs.kind != "b"):
        lost = (
            "the fractions. Make it of floats"
            if theirs.kind == "f"
            else "the count. Make it of ints"
        )
        raise Mismatch(f"This array is of {ours}, and would lose {lost}.")
    if len(elementwise.shape_of(result)) > len(target.kind.shape):
        raise Mismatch(f"The result has more axes than this {target.kind}.", ValueError)
    _assign(b, _whole(b, target), result)
    return target


elementwise.STORE.append(update)


def _may_overlap(value: Value, target: Value) -> bool:
    return isinstance(value.kind, Array) and bool(arrays.places(value) & arrays.places(target))


def _assign(b: Emitter, place: _Selection, value: Value) -> None:
    target, shape = place.array, place.shape
    items = items_of(value) if tuples.is_flat(value.kind) else ()
    is_numbers = len(items) > 1 and all(isinstance(as_number(own).kind, Number) for own in items)
    if is_numbers and len(shape) == 1 and not place.picks:
        b.require(b.equal(shape[0], len(items)), ValueError, _SHAPES)
        for at, item in enumerate(items):
            arrays.put_number(b, target, place.offset([at]), item)
        return
    if shape and not place.picks and arrays.has_unlike_rows(value.kind):
        b.require(b.equal(b.call(len, value).size, shape[0]), ValueError, _SHAPES)
        row = lambda at: b.call(operator.getitem, value, integer(at))
        b.count(shape[0], lambda at: b.call(operator.setitem, target, integer(at), row(at)))
        return
    if not isinstance(value.kind, Array | elementwise.Expression) and arrays.is_array_like(
        value.kind
    ):
        value = arrays.as_array(b, value, b.constant(target.kind.dtype))
        overlaps = False
    else:
        is_itself = lambda own: (
            not place.picks and (own.regs, own.kind) == (target.regs, target.kind)
        )
        overlaps = any(
            _may_overlap(own, target) and not is_itself(own) for own in elementwise.leaves(value)
        )
    if not (given := elementwise.shape_of(value)):
        arrays.loops(
            b, shape, lambda index: arrays.put_number(b, target, place.offset(index), value)
        )
        return
    if not shape:
        raise Mismatch(
            "One entry cannot take a whole array or list. Count the indices.", ValueError
        )
    for length, wanted in zip(given[::-1], [*shape[::-1], *[1] * len(given)], strict=False):
        b.require(b.either(b.equal(length, wanted), b.equal(length, 1)), ValueError, _SHAPES)
    is_alike = (
        isinstance(value.kind, Array)
        and value.kind.dtype == target.kind.dtype
        and list(given) == list(shape)
    )
    if (
        is_alike
        and not place.picks
        and arrays.is_packed(b, value) == arrays.is_packed(b, target) == "true"
    ):
        size = b.mul(arrays.size_of(b, shape), target.kind.dtype.itemsize)
        to, source = arrays.first_entry(b, target), arrays.first_entry(b, value)
        b.copy(to, source, size)
        return
    if overlaps:
        value = arrays.copied(b, value) if isinstance(value.kind, Array) else b.settled(value)
    entry = lambda index: elementwise.entry(b, value, shape, index)
    arrays.loops(
        b, shape, lambda index: arrays.store_entry(b, target, place.offset(index), entry(index))
    )
