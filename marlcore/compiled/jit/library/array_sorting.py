"""NumPy's functions that sort, search and count. Every sort is stable."""

import numpy as np

from marlcore.compiled.jit.library.array_shapes import at_least_1d, method_too, ravel
from marlcore.compiled.jit.library.ordering import bisected, sorted_order
from marlcore.compiled.jit.translator.arrays import resized
from marlcore.compiled.jit.translator.elementwise import mapped
from marlcore.compiled.jit.translator.emitter import methods_of, stands_for
from marlcore.compiled.jit.translator.operators import unsupported


def _lanes(a, axis):
    """Its views of one axis each."""
    moved = np.moveaxis(a, axis, -1)
    return (moved[index] for index in np.ndindex(moved.shape[:-1]))


@methods_of(np.ndarray)
class Array:
    def sort(self, axis=-1, kind=None, *, stable=None):
        for lane in _lanes(self, axis):
            lane[:] = lane[sorted_order(lane, False)]


@stands_for(np.sort)
def _sort(a, axis=-1, kind=None, *, stable=None):
    made = ravel(a).copy() if axis is None else np.array(a)
    made.sort(-1 if axis is None else axis)
    return made


@method_too(np.argsort)
def _argsort(a, axis=-1, kind=None, *, stable=None):
    values, own = (ravel(a), 0) if axis is None else (np.asarray(a), axis)
    made = np.empty(values.shape, np.int64)
    lanes, places = np.moveaxis(values, own, -1), np.moveaxis(made, own, -1)
    for index in np.ndindex(lanes.shape[:-1]):
        places[index][:] = sorted_order(lanes[index], False)
    return made


@stands_for(np.argwhere)
def _argwhere(a):
    values = at_least_1d(a)
    made, count = np.empty((np.count_nonzero(values), values.ndim), np.int64), 0
    for index in np.ndindex(values.shape):
        if values[index]:
            for axis, at in enumerate(index):
                made[count, axis] = at
            count += 1
    return resized(made)


@method_too(np.nonzero)
def _nonzero(a):
    places = _argwhere(a)
    return tuple(places[:, axis] for axis in range(places.shape[1]))


stands_for(np.flatnonzero)(lambda a: _nonzero(ravel(a))[0])


@stands_for(np.unique)
def _unique(ar, *, return_counts=False):
    ranked = _sort(ar, None)
    is_first = np.ones(len(ranked), bool)
    is_first[1:] = (ranked[1:] != ranked[:-1]) & (ranked[:-1] == ranked[:-1])
    if not return_counts:
        return ranked[is_first]
    return ranked[is_first], np.diff(np.append(np.flatnonzero(is_first), len(ranked)))


@stands_for(np.bincount)
def _bincount(x, weights=None, minlength=0):
    values = np.asarray(x)
    if len(values) and values.min() < 0:
        raise ValueError("bincount takes no negative numbers")
    if weights is not None and len(weights) != len(values):
        raise ValueError("bincount needs a weight for each number")
    size = max(int(values.max()) + 1 if len(values) else 0, minlength)
    counts = np.zeros(size, int if weights is None else float)
    for at, value in enumerate(values):
        counts[int(value)] += 1 if weights is None else weights[at]
    return counts


@method_too(np.searchsorted)
def _searchsorted(a, v, side="left"):
    ranked = np.asarray(a)
    place = lambda x: len(ranked) if x != x else bisected(ranked, x, 0, None, None, side == "right")
    return mapped(place, np.int64, v)


@stands_for(np.isin)
def _isin(element, test_elements, *, invert=False):
    others = ravel(test_elements)
    return mapped(lambda x: (x in others) != invert, bool, element)


@stands_for(np.interp)
def _interp(x, xp, fp):
    places, values = np.asarray(xp, float), np.asarray(fp, float)
    if len(places) != len(values):
        raise ValueError("fp and xp are not of the same length")

    def at_one(own):
        at = bisected(places, own, 0, None, None, True) - 1
        if own != own or at < 0 or at == len(places) - 1:
            return own if own != own else values[max(at, 0)]
        return (values[at + 1] - values[at]) / (places[at + 1] - places[at]) * (
            own - places[at]
        ) + values[at]

    return mapped(at_one, float, x)


@stands_for(np.add.at)
def _add_at(a, indices, b):
    if (
        a.ndim != 1
        or isinstance(indices, tuple)
        or np.ndim(indices) != 1
        or np.asarray(indices).dtype == np.bool_
    ):
        unsupported()
    for at, amount in zip(indices, np.full(len(indices), b), strict=True):
        a[at] += amount
