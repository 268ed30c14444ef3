"""NumPy's sums, extremes and products. Sums run from first to last."""

import math

import numpy as np

from marlcore.compiled.jit.library.array_shapes import (
    as_tuple,
    at_least_1d,
    axis_of,
    method_too,
    ravel,
    rows,
)
from marlcore.compiled.jit.translator.arithmetic import like
from marlcore.compiled.jit.translator.arrays import (
    common_dtype,
    permuted,
    root_of_squares,
    tabulated,
)
from marlcore.compiled.jit.translator.emitter import stands_for
from marlcore.compiled.jit.translator.operators import is_number, unsupported

_EMPTY = "an empty array has no least or greatest entry"


def reduced(function, a, axis, keepdims=False):
    """`function` takes an array, and gives one number for all of it."""
    values = at_least_1d(a)
    axes = (
        tuple(range(values.ndim))
        if axis is None
        else tuple(axis_of(values, own) for own in as_tuple(axis))
    )
    others = tuple(own for own in range(values.ndim) if own not in axes)
    moved = permuted(values, others + axes)
    result = tabulated(moved.shape[: len(others)], lambda index: function(moved[index]))
    if not keepdims:
        return result
    return np.reshape(
        result, tuple(1 if own in axes else values.shape[own] for own in range(values.ndim))
    )


def entries(a):
    if a.ndim == 1:
        yield from a
    else:
        for row in a:
            yield from entries(row)


def _start(number, a):
    """Sums of floats keep their type, and the others have 64 bits."""
    return a.dtype.type(number) if a.dtype.kind == "f" or a.dtype == np.uint64 else np.int64(number)


def _total(a):
    total = _start(0, a)
    for entry in entries(a):
        total = like(total + entry, total)
    return total


def _product(a):
    total = _start(1, a)
    for entry in entries(a):
        total = like(total * entry, total)
    return total


def _mean(a):
    total = _total(a) if a.dtype.kind == "f" else np.float64(_total(a))
    return like(np.divide(np.float64(total), a.size), total)


def _variance(a, ddof):
    mean, total = _mean(a), np.float64(0)
    for entry in entries(a):
        total += (entry - mean) * (entry - mean)
    return np.divide(total, max(a.size - ddof, 0))


def _extreme(a, choose):
    if a.size == 0:
        raise ValueError(_EMPTY)
    best = a[(0,) * a.ndim]
    for entry in entries(a):
        best = choose(best, entry)
    return best


def _place_of_extreme(a, is_max):
    if a.size == 0:
        raise ValueError(_EMPTY)
    best, place = a[(0,) * a.ndim], 0
    for at, entry in enumerate(entries(a)):
        if entry != entry:
            return np.int64(at)
        if entry > best if is_max else entry < best:
            best, place = entry, at
    return np.int64(place)


def _median(a):
    ranked = np.sort(a, None)
    middle = _mean(ranked[max(len(ranked) - 1, 0) // 2 : len(ranked) // 2 + 1])
    return like(math.nan, middle) if len(ranked) and ranked[-1] != ranked[-1] else middle


def _as(result, dtype):
    return result if dtype is None else np.asarray(result, dtype)


@method_too(np.sum)
def _sum(a, axis=None, dtype=None, *, keepdims=False):
    return _as(reduced(_total, np.asarray(a, dtype), axis, keepdims), dtype)


@method_too(np.prod)
def _prod(a, axis=None, dtype=None, *, keepdims=False):
    return _as(reduced(_product, np.asarray(a, dtype), axis, keepdims), dtype)


@method_too(np.var)
def _var(a, axis=None, *, ddof=0, keepdims=False):
    return reduced(lambda own: _variance(own, ddof), a, axis, keepdims)


@method_too(np.std)
def _std(a, axis=None, *, ddof=0, keepdims=False):
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


def _register(function, of_whole, *other_names):
    def ours(a, axis=None, *, keepdims=False):
        return reduced(of_whole, a, axis, keepdims)

    (method_too if hasattr(np.ndarray, function.__name__) else stands_for)(function)(ours)
    stands_for(*other_names)(ours)


_register(np.mean, _mean, np.average)
_register(np.median, _median)
_register(np.max, lambda a: _extreme(a, np.maximum), np.amax)
_register(np.min, lambda a: _extreme(a, np.minimum), np.amin)
_register(np.nanmax, lambda a: _extreme(a, np.fmax))
_register(np.nanmin, lambda a: _extreme(a, np.fmin))
_register(np.ptp, lambda a: _extreme(a, np.maximum) - _extreme(a, np.minimum))
_register(np.argmax, lambda a: _place_of_extreme(a, True))
_register(np.argmin, lambda a: _place_of_extreme(a, False))
_register(np.any, lambda a: np.bool_(any(entries(a))))
_register(np.all, lambda a: np.bool_(all(entries(a))))
_register(np.count_nonzero, lambda a: np.int64(sum(bool(entry) for entry in entries(a))))


def _running(a, axis, start, combine):
    values = ravel(a) if axis is None else np.asarray(a)
    made = values.astype(_start(start, values).dtype)
    along = rows(made, axis or 0)
    for at in range(1, len(along)):
        along[at] = combine(along[at - 1], along[at])
    return made


method_too(np.cumsum)(lambda a, axis=None: _running(a, axis, 0, np.add))
method_too(np.cumprod)(lambda a, axis=None: _running(a, axis, 1, np.multiply))


@stands_for(np.array_equal)
def _array_equal(a1, a2):
    if a1 is None or a2 is None:
        return a1 is a2
    first, second = np.asarray(a1), np.asarray(a2)
    return first.shape == second.shape and bool(np.all(first == second))


@stands_for(np.allclose)
def _allclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


def _inner(x, y):
    """As in BLAS, products of 32 bits are summed in 64."""
    if len(x) != len(y):
        raise ValueError("the lengths of these arrays do not fit their product")
    total = np.float64(0) if x.dtype.kind == "f" or y.dtype.kind == "f" else np.int64(0)
    for at in range(len(x)):
        total += x[at] * y[at]
    return total


@stands_for(np.matmul)
def _matmul(x1, x2):
    x, y = np.asarray(x1), np.asarray(x2)
    if not (1 <= x.ndim <= 2 and 1 <= y.ndim <= 2):
        unsupported()
    if x.shape[-1] != y.shape[0]:
        raise ValueError("the lengths of these arrays do not fit their product")
    entry = lambda at: _inner(x[at[: x.ndim - 1]], y.T[at[x.ndim - 1 :]])
    return tabulated(x.shape[:-1] + y.shape[1:], entry, common_dtype((x, y)))


@method_too(np.dot)
def _dot(a, b):
    return np.multiply(a, b) if is_number(a) or is_number(b) else _matmul(a, b)


stands_for(np.vdot)(lambda a, b: _matmul(ravel(a), ravel(b)))
stands_for(np.outer)(lambda a, b: ravel(a)[:, None] * ravel(b))
method_too(np.trace)(lambda a, offset=0: np.diagonal(a, offset).sum())


@stands_for(np.cross)
def _cross(a, b):
    x, y = np.asarray(a), np.asarray(b)
    if x.ndim != 1 or y.ndim != 1 or len(x) != len(y):
        unsupported()
    if len(x) == 2:
        return x[0] * y[1] - x[1] * y[0]
    if len(x) != 3:
        raise ValueError("a cross product needs vectors of 2 or 3 numbers")
    entry = lambda at: x[at[0] - 2] * y[at[0] - 1] - x[at[0] - 1] * y[at[0] - 2]
    return tabulated(3, entry, common_dtype((x, y)))


@stands_for(np.linalg.norm)
def _norm(x, ord=None, axis=None, keepdims=False):
    given = at_least_1d(x)
    a = given if given.dtype.kind == "f" else given.astype(float)
    if ord is not None and (not is_number(ord) or not (is_number(axis) or a.ndim == 1)):
        unsupported()
    if ord is None or ord == 2:
        if axis is None:
            return reduced(
                lambda own: root_of_squares(own if own.ndim == 1 else own.ravel()),
                a,
                axis,
                keepdims,
            )
        return np.sqrt(reduced(_total, a * a, axis, keepdims))
    if ord == 1:
        return reduced(_total, abs(a), axis, keepdims)
    if abs(ord) == math.inf:
        return (np.max if ord > 0 else np.min)(abs(a), axis, keepdims=keepdims)
    if ord == 0:
        return reduced(_total, (a != 0).astype(a.dtype), axis, keepdims)
    return reduced(_total, abs(a) ** ord, axis, keepdims) ** (1 / ord)
