"""NumPy's functions that make an array, from nothing or from others."""

import math

import numpy as np

from marlcore.compiled.jit.library.array_shapes import (
    as_tuple,
    at_least_1d,
    axis_of,
    method_too,
    ravel,
    rows,
    with_entry,
)
from marlcore.compiled.jit.translator.arithmetic import is_float
from marlcore.compiled.jit.translator.arrays import common_dtype, converted, resized, tabulated
from marlcore.compiled.jit.translator.emitter import stands_for
from marlcore.compiled.jit.translator.operators import is_number, per_kind, refuse, unsupported
from marlcore.compiled.jit.translator.tuples import is_flat_tuple


@stands_for(np.array, np.copy)
def _array(object, dtype=None, *, copy=True):
    return converted(object, dtype) if copy else np.asarray(object, dtype)


@stands_for(np.fromiter)
def _fromiter(iter, dtype):
    return np.array(list(iter), dtype)


@stands_for(np.full)
def _full(shape, fill_value, dtype=None):
    made = np.empty(shape, common_dtype(np.asarray(fill_value)) if dtype is None else dtype)
    made[...] = fill_value
    return made


@stands_for(np.ones)
def _ones(shape, dtype=float):
    return _full(shape, 1, dtype)


@stands_for(np.zeros_like, np.empty_like)
def _zeros_like(a, dtype=None):
    model = np.asarray(a)
    return np.zeros(model.shape, model.dtype if dtype is None else dtype)


@stands_for(np.full_like)
def _full_like(a, fill_value, dtype=None):
    model = np.asarray(a)
    return _full(model.shape, fill_value, model.dtype if dtype is None else dtype)


@stands_for(np.ones_like)
def _ones_like(a, dtype=None):
    return _full_like(a, 1, dtype)


@stands_for(np.arange)
def _arange(start, stop=None, step=1, dtype=None):
    first, last = (0, start) if stop is None else (start, stop)
    if is_float(first) or is_float(last) or is_float(step):
        count = max(math.ceil((last - first) / step), 0)
        return tabulated(count, lambda at: float(first + at[0] * step), dtype)
    return tabulated(len(range(first, last, step)), lambda at: int(first + at[0] * step), dtype)


@stands_for(np.linspace)
def _linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    if not (is_number(start) and is_number(stop)) or np.dtype(dtype).kind != "f":
        unsupported()
    step = (float(stop) - start) / max(num - endpoint, 1)
    entry = lambda at: stop if endpoint and at[0] == num - 1 > 0 else start + at[0] * step
    return tabulated(num, entry, np.dtype(dtype))


@stands_for(np.eye)
def _eye(N, M=None, k=0, dtype=float):
    return tabulated((N, N if M is None else M), lambda at: at[1] - at[0] == k, dtype)


stands_for(np.identity)(lambda n, dtype=float: _eye(n, dtype=dtype))


@stands_for(np.diag)
def _diag(v, k=0):
    a = np.asarray(v)
    if a.ndim == 2:
        return np.diagonal(a, k)
    size = len(a) + abs(k)
    return tabulated((size, size), lambda at: a[min(at)] if at[1] - at[0] == k else 0, a.dtype)


stands_for(np.triu)(
    lambda m, k=0: tabulated(m.shape, lambda at: m[at] if at[-1] - at[-2] >= k else 0, m.dtype)
)
stands_for(np.tril)(
    lambda m, k=0: tabulated(m.shape, lambda at: m[at] if at[-1] - at[-2] <= k else 0, m.dtype)
)


def _each(function, arrays):
    """A tuple if they are few and known, so that the lengths stay known."""
    return (
        tuple(function(a) for a in arrays)
        if is_flat_tuple(arrays)
        else [function(a) for a in arrays]
    )


@stands_for(np.concatenate)
def concatenate(arrays, axis=0, *, dtype=None):
    parts = _each(ravel if axis is None else np.asarray, arrays)
    if len(parts) == 0:
        raise ValueError("need at least one array to concatenate")
    own = axis_of(parts[0], axis or 0)
    shape = with_entry(parts[0].shape, own, sum(part.shape[own] for part in parts))
    made, start = np.empty(shape, common_dtype(parts) if dtype is None else dtype), 0
    for part in parts:
        if with_entry(part.shape, own, 0) != with_entry(shape, own, 0):
            raise ValueError("these arrays differ in the length of another axis")
        rows(made, own)[start : start + part.shape[own]] = rows(part, own)
        start += part.shape[own]
    return made


@stands_for(np.append)
def _append(arr, values, axis=None):
    return resized(concatenate((arr, values), axis))


@stands_for(np.stack)
def _stack(arrays, axis=0, *, dtype=None):
    return concatenate(_each(lambda a: np.expand_dims(a, axis), arrays), axis, dtype=dtype)


@stands_for(np.vstack)
def _vstack(tup, *, dtype=None):
    return resized(concatenate(_each(np.atleast_2d, tup), dtype=dtype))


@stands_for(np.hstack)
def _hstack(tup, *, dtype=None):
    parts = _each(at_least_1d, tup)
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@stands_for(np.column_stack)
def _column_stack(tup):
    return concatenate(_each(_as_columns, tup), 1)


@stands_for(type(np.r_).__getitem__)
def _joined(joiner, key):
    """`np.r_[key]` and `np.c_[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    parts = _each(lambda item: per_kind(_spelled_out, item), items)
    return concatenate(parts) if joiner.axis == 0 else concatenate(_each(_as_columns, parts), -1)


def _spelled_out(item):
    if isinstance(item, str):
        refuse("Compiled np.r_ and np.c_ take no words. Use np.concatenate.")
    if isinstance(item, slice):
        return np.arange(item.start or 0, item.stop, 1 if item.step is None else item.step)
    return at_least_1d(item)


def _as_columns(a):
    return np.atleast_2d(a).T if np.ndim(a) < 2 else a


@stands_for(np.tile)
def _tile(A, reps):
    values, times = at_least_1d(A), as_tuple(reps)
    a = values[(None,) * (len(times) - values.ndim)]
    counts = (1,) * (a.ndim - len(times)) + times
    shape = tuple(length * count for length, count in zip(a.shape, counts, strict=True))
    source = lambda at: tuple(own % length for own, length in zip(at, a.shape, strict=True))
    return tabulated(shape, lambda at: a[source(at)], a.dtype)


@method_too(np.repeat)
def _repeat(a, repeats, axis=None):
    values = ravel(a) if axis is None else np.asarray(a)
    own = axis_of(values, axis or 0)
    if is_number(repeats):
        shape = with_entry(values.shape, own, values.shape[own] * repeats)
        return tabulated(
            shape, lambda at: values[with_entry(at, own, at[own] // repeats)], values.dtype
        )
    counts = np.full(values.shape[own], np.asarray(repeats))
    if (counts < 0).any():
        raise ValueError("repeats may not contain negative values")
    sources = [at for at, count in enumerate(counts) for _ in range(count)]
    return np.take(values, np.array(sources, int), own)


@stands_for(np.pad)
def _pad(array, pad_width, mode="constant", *, constant_values=0):
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap") or not is_number(constant_values):
        unsupported()
    given = as_tuple(pad_width)
    listed = (given,) if is_number(given[0]) else given
    widths = tuple((own[0], own[-1]) for own in (listed * a.ndim if len(listed) == 1 else listed))
    if len(widths) != a.ndim or any(min(own) < 0 for own in widths):
        raise ValueError("these are no widths for this array")
    sides = tuple(zip(a.shape, widths, strict=True))
    shape = tuple(length + sum(own) for length, own in sides)
    if mode == "constant":
        made = np.full(shape, constant_values, a.dtype)
        made[tuple(slice(own[0], own[0] + length) for length, own in sides)] = a
        return made
    inside = lambda at, length: at % length if mode == "wrap" else min(max(at, 0), length - 1)
    source = lambda index: tuple(
        inside(at - own[0], length) for at, (length, own) in zip(index, sides, strict=True)
    )
    return tabulated(shape, lambda index: a[source(index)], a.dtype)


@stands_for(np.meshgrid)
def _meshgrid(x, y, *, indexing="xy"):
    first, second = ravel(x), ravel(y)
    axis = int(indexing == "xy")
    shape = (len(second), len(first)) if axis else (len(first), len(second))
    return tabulated(shape, lambda at: first[at[axis]]), tabulated(
        shape, lambda at: second[at[1 - axis]]
    )


@stands_for(np.diff)
def _diff(a, n=1, axis=-1):
    if n != 1:
        unsupported()
    values = np.asarray(a)
    before = (slice(None),) * axis_of(values, axis)
    later, earlier = values[(*before, slice(1, None))], values[(*before, slice(-1))]
    return later != earlier if values.dtype == np.bool_ else later - earlier
