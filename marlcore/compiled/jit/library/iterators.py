"""The built-ins that go through items, and those of `itertools`, `functools` and `operator`."""

import functools
import itertools
import math
import operator
from collections import deque

import numpy as np

from marlcore.compiled.jit.library.ordering import Absent
from marlcore.compiled.jit.translator.arithmetic import whole
from marlcore.compiled.jit.translator.emitter import SPREAD_FORMS, stands_for
from marlcore.compiled.jit.translator.operators import is_generator, is_known, leader_of, refuse

_INDEXED = (list, tuple, str, range, deque, np.ndarray)


@stands_for(sum)
def _sum(items, /, start=0):
    for item in items:
        start = start + item
    return start


@stands_for(math.prod)
def _product_of(items, /, *, start=1):
    for item in items:
        start = start * item
    return start


@stands_for(any)
def _any(items):
    for item in items:
        if item:
            return True
    return False


@stands_for(all)
def _all(items):
    for item in items:
        if not item:
            return False
    return True


@stands_for(iter)
def _iter(items):
    yield from items


@stands_for(next)
def _next(items, default=Absent):
    if not is_generator(items):
        refuse("next() takes a generator expression or iter(...) here, not a {}.", items)
    for item in items:
        return item
    if default is Absent:
        raise StopIteration
    return default


@stands_for(enumerate)
def _enumerate(iterable, start=0):
    at = whole(start)
    for item in iterable:
        yield at, item
        at += 1


def indexed(items):
    return items if isinstance(items, _INDEXED) else list(items)


@stands_for(zip)
def _zip(*iterables, strict=False):
    """One of them leads, and the others are indexed."""
    leader = leader_of(*iterables)
    others = tuple(indexed(own) for own in iterables[:leader] + iterables[leader + 1 :])
    at = 0
    for item in iterables[leader]:
        if any(at >= len(own) for own in others):
            if strict:
                raise ValueError("zip() has arguments of unlike lengths")
            return
        rest = tuple(own[at] for own in others)
        yield (*rest[:leader], item, *rest[leader:])
        at += 1
    if strict and any(at != len(own) for own in others):
        raise ValueError("zip() has arguments of unlike lengths")


@stands_for(itertools.zip_longest)
def _zip_longest(*iterables, fillvalue=None):
    rows = tuple(indexed(own) for own in iterables)
    for at in range(max(len(row) for row in rows)):
        yield tuple(row[at] if at < len(row) else fillvalue for row in rows)


@stands_for(reversed)
def _reversed(sequence):
    if is_generator(sequence) or isinstance(sequence, set | frozenset):
        refuse("A {} cannot be reversed. Make it a list.", sequence)
    items = indexed(sequence)
    for at in range(len(items) - 1, -1, -1):
        if at >= len(items):
            return
        yield items[at]


@stands_for(map)
def _map(function, *iterables):
    for items in zip(*iterables):  # noqa: B905
        yield function(*items)


@stands_for(itertools.starmap)
def _starmap(function, iterable):
    for items in iterable:
        yield function(*items)


@stands_for(filter)
def _filter(function, items):
    for item in items:
        if item if function is None else function(item):
            yield item


@stands_for(itertools.takewhile)
def _takewhile(function, items):
    for item in items:
        if not function(item):
            return
        yield item


@stands_for(itertools.chain.from_iterable)
def _joined(iterables):
    for items in iterables:
        yield from items


@stands_for(itertools.chain)
def _chain(*iterables):
    return _joined(iterables)


def _transposed(rows, *, strict=False):
    lengths = [len(row) for row in rows]
    if strict and len(set(lengths)) > 1:
        raise ValueError("zip() has arguments of unlike lengths")
    for at in range(min(lengths, default=0)):
        yield tuple(row[at] for row in rows)


def _length(sides):
    return (
        math.hypot(sides[0], sides[1]) if len(sides) == 2 else math.sqrt(sum(x * x for x in sides))
    )


SPREAD_FORMS.update(
    {zip: _transposed, itertools.chain: _joined, min: min, max: max, math.hypot: _length}
)


@stands_for(itertools.count)
def _count(start=0, step=1):
    while True:
        yield start
        start += step


_count.is_endless = True  # so that a signal can end it


@stands_for(itertools.repeat)
def _repeat(item, times=None):
    for _ in _count() if times is None else range(times):
        yield item


@stands_for(itertools.cycle)
def _cycle(iterable):
    items = list(iterable)
    for at in _count():
        if not items:
            return
        yield items[at % len(items)]


@stands_for(itertools.islice)
def _islice(items, *bounds):
    chosen = slice(*bounds)
    start, step = chosen.start or 0, chosen.step or 1
    if start < 0 or step < 0 or (chosen.stop or 0) < 0:
        raise ValueError("islice() takes no negative numbers")
    if chosen.stop == 0:
        return
    for at, item in enumerate(items):
        if at >= start and (at - start) % step == 0:
            yield item
        if at + 1 == chosen.stop:
            return


@stands_for(itertools.pairwise)
def _pairwise(iterable):
    items = indexed(iterable)
    for at in range(len(items) - 1):
        yield items[at], items[at + 1]


@stands_for(itertools.accumulate)
def _accumulate(iterable, func=operator.add, *, initial=None):
    is_first = True
    for item in iterable if initial is None else _chain((initial,), iterable):
        total, is_first = item if is_first else func(total, item), False  # noqa: F821
        yield total


@stands_for(functools.reduce)
def _reduce(function, iterable, initial=Absent):
    is_first = True
    for item in iterable if initial is Absent else _chain((initial,), iterable):
        total, is_first = item if is_first else function(total, item), False  # noqa: F821
    if is_first:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@stands_for(itertools.groupby)
def _groupby(iterable, key=None):
    groups = []
    for item in iterable:
        rank = item if key is None else key(item)
        if not groups or groups[-1][0] != rank:
            groups.append((rank, []))
        groups[-1][1].append(item)
    for rank, items in groups:
        yield rank, items


def _nested(pools, chosen):
    if not pools:
        yield chosen
    else:
        for item in pools[0]:
            yield from _nested(pools[1:], (*chosen, item))


@stands_for(itertools.product)
def _product(*iterables, repeat=1):
    if not is_known(repeat):
        refuse("The `repeat` of this product is not known while compiling.")
    pools = tuple(own if isinstance(own, range) else list(own) for own in iterables)
    return _nested(pools * repeat, ())


def _selections(iterable, r, gap, is_ordered):
    """Tuples of r items by rising positions, which lie at least `gap` apart unless `is_ordered`."""
    pool = list(iterable)
    count = len(pool) if r is None else r
    places, level = np.full(count + 1, -1), 0
    while level >= 0:
        if level == count:
            yield tuple(pool[places[at]] for at in range(count))
            level -= 1
            continue
        places[level] += 1
        if places[level] >= len(pool) - (0 if is_ordered else gap * (count - level - 1)):
            level -= 1
        elif not (is_ordered and places[level] in places[:level]):
            level += 1
            places[level] = -1 if is_ordered else places[level - 1] + gap - 1


@stands_for(itertools.combinations)
def _combinations(iterable, r):
    return _selections(iterable, r, 1, False)


@stands_for(itertools.combinations_with_replacement)
def _combinations_with_replacement(iterable, r):
    return _selections(iterable, r, 0, False)


@stands_for(itertools.permutations)
def _permutations(iterable, r=None):
    return _selections(iterable, r, 0, True)


@stands_for(functools.partial)
def _partial(function, *first, **keywords):
    return lambda *rest: function(*first, *rest, **keywords)


@stands_for(operator.itemgetter)
def _itemgetter(*keys):
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple(owner[key] for key in keys)


@stands_for(operator.attrgetter)
def _attrgetter(*names):
    return lambda owner: (
        getattr(owner, names[0])
        if len(names) == 1
        else tuple(getattr(owner, name) for name in names)
    )
