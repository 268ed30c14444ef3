"""Sorting, extremes, heaps and bisection."""

import bisect
import heapq

import numpy as np

from marlcore.compiled.jit.translator.arithmetic import is_float
from marlcore.compiled.jit.translator.emitter import shared, stands_for
from marlcore.compiled.jit.translator.operators import refuse

_RUN = 8  # items that are sorted by insertion, before runs are merged


class Absent:
    """The default of an argument that may be None."""


def _goes_before(keys, first, second, reverse):
    x, y = (keys[second], keys[first]) if reverse else (keys[first], keys[second])
    if isinstance(keys, np.ndarray) and is_float(x):
        return x < y or (y != y and x == x)  # NumPy puts NaN last
    return bool(x < y)


@shared
def sorted_order(keys, reverse):
    """The positions of the keys in their order. Equal ones keep theirs."""
    count = len(keys)
    order, spare = np.empty(count, np.int64), np.empty(count if count > _RUN else 0, np.int64)
    for item in range(count):
        at = item
        while at % _RUN and _goes_before(keys, item, order[at - 1], reverse):
            order[at] = order[at - 1]
            at -= 1
        order[at] = item
    width = _RUN
    while width < count:
        for start in range(0, count, 2 * width):
            left, middle, stop = start, min(start + width, count), min(start + 2 * width, count)
            right = middle
            for at in range(start, stop):
                if left == middle or (
                    right < stop and _goes_before(keys, order[right], order[left], reverse)
                ):
                    spare[at], right = order[right], right + 1
                else:
                    spare[at], left = order[left], left + 1
        order, spare, width = spare, order, 2 * width
    return order


@stands_for(sorted)
def _sorted(iterable, /, *, key=None, reverse=False):
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    return [items[at] for at in sorted_order(keys, bool(reverse))]


def _extreme(given, key, default, is_max):
    if len(given) > 1 and any(isinstance(own, np.ndarray) for own in given):
        refuse("min() and max() compare single numbers. For arrays, use np.minimum or np.maximum.")
    if len(given) == 2 and key is None:
        first, second = given
        return second if (second > first if is_max else second < first) else first
    is_first = True
    for item in given[0] if len(given) == 1 else given:
        rank = item if key is None else key(item)
        if is_first or (rank > best_rank if is_max else rank < best_rank):  # noqa: F821
            best, best_rank, is_first = item, rank, False  # noqa: F841
    if not is_first:
        return best
    if default is Absent:
        raise ValueError("min() and max() need at least one item, or a default")
    return default


@stands_for(min)
def _min(*given, key=None, default=Absent):
    return _extreme(given, key, default, False)


@stands_for(max)
def _max(*given, key=None, default=Absent):
    return _extreme(given, key, default, True)


@shared
def _rise(heap, at, top):
    item = heap[at]
    while at > top and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


@shared
def _sink(heap, top):
    """As in `heapq`, the item goes down to a leaf and then rises, which decides how ties fall."""
    at, item = top, heap[top]
    while (child := 2 * at + 1) < len(heap):
        child += child + 1 < len(heap) and not heap[child] < heap[child + 1]
        heap[at], at = heap[child], child
    heap[at] = item
    _rise(heap, at, top)


@stands_for(heapq.heappush)
def _push(heap, item):
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


@stands_for(heapq.heapreplace)
def _replace(heap, item):
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@stands_for(heapq.heappop)
def _pop(heap):
    last = heap.pop()
    return _replace(heap, last) if heap else last


@stands_for(heapq.heappushpop)
def _push_and_pop(heap, item):
    return _replace(heap, item) if heap and heap[0] < item else item


@stands_for(heapq.heapify)
def _heapify(heap):
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top)


@stands_for(heapq.nsmallest)
def _smallest(n, iterable, key=None):
    return sorted(iterable, key=key)[: max(n, 0)]


@stands_for(heapq.nlargest)
def _largest(n, iterable, key=None):
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def bisected(items, wanted, low, high, key, is_right):
    if low < 0:
        raise ValueError("lo must be non-negative")
    stop = len(items) if high is None else high
    while low < stop:
        middle = (low + stop) // 2
        rank = items[middle] if key is None else key(items[middle])
        if not wanted < rank if is_right else rank < wanted:
            low = middle + 1
        else:
            stop = middle
    return low


@stands_for(bisect.bisect_left)
def _bisect_left(a, x, lo=0, hi=None, *, key=None):
    return bisected(a, x, lo, hi, key, False)


@stands_for(bisect.bisect_right)
def _bisect_right(a, x, lo=0, hi=None, *, key=None):
    return bisected(a, x, lo, hi, key, True)


@stands_for(bisect.insort_left)
def _insort_left(a, x, lo=0, hi=None, *, key=None):
    a.insert(bisected(a, x if key is None else key(x), lo, hi, key, False), x)


@stands_for(bisect.insort_right)
def _insort_right(a, x, lo=0, hi=None, *, key=None):
    a.insert(bisected(a, x if key is None else key(x), lo, hi, key, True), x)
