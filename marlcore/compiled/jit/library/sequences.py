"""Lists, deques, tuples, ranges and slices."""

from collections import deque

import numpy as np

from marlcore.compiled.jit.library.ordering import sorted_order
from marlcore.compiled.jit.translator import containers
from marlcore.compiled.jit.translator.arithmetic import picked, whole
from marlcore.compiled.jit.translator.containers import admit, forget, grown, new, touch
from marlcore.compiled.jit.translator.emitter import methods_of, stands_for
from marlcore.compiled.jit.translator.operators import is_number, same
from marlcore.compiled.jit.translator.tuples import checked_position, flattened

_FIRST_ROOM = 8
_CHANGED = "the deque has changed while it was gone through"


@stands_for(list)
def new_list(items=()):
    made = new(list)
    made._put_all(items)
    return made


@stands_for(tuple)
def new_tuple(items=()):
    flat = flattened(items)
    return _long_tuple(items) if flat is None else flat


def _long_tuple(items):
    made = new(tuple)
    made._put_all(items)
    return made


@stands_for(deque)
def new_deque(iterable=(), maxlen=None):
    made = new(deque)
    made._limit = -1 if maxlen is None else maxlen
    if maxlen is not None and maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    for item in iterable:
        made._put(item)
    return made


def _family(sequence):
    return tuple if isinstance(sequence, tuple) else type(sequence)


def _first_unlike(first, second):
    """The first position at which they differ, or the shorter one's length."""
    at = 0
    for item in first:
        if at >= len(second) or not same(item, second[at]):
            break
        at += 1
    return at


def _ordered(first, second, test):
    if not isinstance(second, _family(first)):
        return NotImplemented
    at = 0
    for item in first:
        if at >= len(second):
            break
        if not same(item, second[at]):
            return test(item, second[at])
        at += 1
    return test(len(first), len(second))


def contains(items, wanted):
    for item in items:
        if same(item, wanted):
            return True
    return False


def port_by_word(record, names, key):
    for name in names:
        if name == key:
            return record[name]
    raise KeyError(key)


def items_by_index(sequence):
    at = 0
    while at < len(sequence):
        yield sequence[at]
        at += 1


containers.LOOKUP += [port_by_word, contains, items_by_index]


def unpacked(iterable, count):
    items = iterable if isinstance(iterable, list | tuple | str | np.ndarray) else list(iterable)
    if len(items) != count:
        raise ValueError("there is not one item for each name")
    return tuple(items[at] for at in range(count))


def unpacked_around(iterable, before, after):
    """For `first, *rest, last = iterable`."""
    flat, items = flattened(iterable) if isinstance(iterable, tuple) else None, list(iterable)
    if len(items) < before + after:
        raise ValueError("there is not one item for each name")
    source = items if flat is None else flat
    first = tuple(source[at] for at in range(before))
    return (
        *first,
        items[before : len(items) - after],
        *(source[at - after] for at in range(after)),
    )


@methods_of(slice)
class Slice:
    def indices(self, length):
        step = 1 if self.step is None else whole(self.step)
        if step == 0:
            raise ValueError("slice step cannot be zero")
        low, high = (0, length) if step > 0 else (-1, length - 1)
        start = (
            (low if step > 0 else high)
            if self.start is None
            else _cut(self.start, length, low, high)
        )
        stop = (
            (high if step > 0 else low) if self.stop is None else _cut(self.stop, length, low, high)
        )
        return start, stop, step

    def _within(self, length):
        """Its start, count and step."""
        start, stop, step = self.indices(length)
        return start, len(range(start, stop, step)), step


def _cut(bound, length, low, high):
    at = whole(bound)
    at = picked(at < 0, at + length, at)
    return picked(at < low, low, picked(at > high, high, at))


@methods_of(range)
class Range:
    def __len__(self):
        if self.step > 0:
            count = (self.stop - self.start + self.step - 1) // self.step
        else:
            count = (self.start - self.stop - self.step - 1) // -self.step
        return picked(count > 0, count, 0)

    def __getitem__(self, index):
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            return range(
                self.start + start * self.step, self.start + stop * self.step, step * self.step
            )
        return self.start + checked_position(index, len(self)) * self.step

    def __contains__(self, number):
        if not is_number(number):
            return False
        is_within = (
            self.start <= number < self.stop if self.step > 0 else self.stop < number <= self.start
        )
        return is_within and (number - self.start) % self.step == 0

    def __eq__(self, other):
        return list(self) == list(other) if isinstance(other, range) else NotImplemented


@methods_of(list, tuple, deque, range)
class Sequence:
    def count(self, wanted):
        found = 0
        for item in self:
            found += same(item, wanted)
        return found

    def index(self, wanted, start=None, stop=None):
        first, last, _ = slice(start, stop).indices(len(self))
        at = 0
        for item in self:
            if first <= at < last and same(item, wanted):
                return at
            at += 1
        raise ValueError("this item is not among them")


@methods_of(list, tuple, deque)
class Stored:
    def __len__(self):
        return self._count

    def __eq__(self, other):
        if not isinstance(other, _family(self)):
            return NotImplemented
        return len(self) == len(other) and _first_unlike(self, other) == len(self)

    def __lt__(self, other):
        return _ordered(self, other, lambda x, y: x < y)

    def __le__(self, other):
        return _ordered(self, other, lambda x, y: x <= y)

    def __gt__(self, other):
        return _ordered(self, other, lambda x, y: x > y)

    def __ge__(self, other):
        return _ordered(self, other, lambda x, y: x >= y)


@methods_of(list, tuple)
class Row:
    """The first `_count` of `_items`, which has `_room` for more. That never shrinks."""

    def _reserve(self, count):
        if count > self._room:
            self._room = picked(count > 2 * self._room, count, 2 * self._room)
            self._items = grown(self._items, self._room, self._count)

    def _put(self, item):
        admit(self._items, item)
        count = self._count
        if count == self._room:
            self._room = 2 * count + _FIRST_ROOM
            self._items = grown(self._items, self._room, count)
        self._items[count] = item
        self._count = count + 1

    def _put_all(self, items):
        if isinstance(items, list):  # which may be this one
            self._reserve(self._count + len(items))
            for at in range(len(items)):
                self._put(items._items[at])
        else:
            for item in items:
                self._put(item)

    def __iter__(self):
        at = 0
        while at < self._count:
            yield self._items[at]
            at += 1

    def __getitem__(self, index):
        if not isinstance(index, slice):
            return self._items[checked_position(index, self._count)]
        start, count, step = index._within(self._count)
        made = new(type(self))
        made._reserve(count)
        for at in range(count):
            made._put(self._items[start + at * step])
        return made

    def __add__(self, other):
        if not isinstance(other, _family(self)):
            return NotImplemented
        made = new(_family(self))
        made._put_all(self)
        made._put_all(other)
        return made

    def __mul__(self, times):
        if not is_number(times):
            return NotImplemented
        made = new(_family(self))
        made._reserve(len(self) * whole(times))
        for _ in range(times):
            made._put_all(self)
        return made

    __rmul__ = __mul__


@methods_of(list, deque)
class Changing:
    def append(self, item):
        touch(self)
        self._put(item)

    def __iadd__(self, items):
        self.extend(items)
        return self

    def remove(self, wanted):
        del self[self.index(wanted)]

    def reverse(self):
        for at in range(len(self) // 2):
            self[at], self[-1 - at] = self[-1 - at], self[at]


@methods_of(list)
class List:
    def _cut_to(self, count):
        for at in range(count, self._count):
            forget(self._items, at)
        self._count = count

    def extend(self, items):
        touch(self)
        self._put_all(items)

    def copy(self):
        return list(self)

    def clear(self):
        touch(self)
        self._cut_to(0)

    def __imul__(self, times):
        self[:] = self * times
        return self

    def __setitem__(self, index, value):
        touch(self)
        if not isinstance(index, slice):
            self._items[checked_position(index, self._count)] = value
            return
        items = list(value)
        start, count, step = index._within(self._count)
        if step == 1:
            items._put_all(self[start + count :])
            self._cut_to(start)
            self._put_all(items)
        elif count != len(items):
            raise ValueError("an extended slice needs as many items as it has")
        else:
            for at in range(count):
                self._items[start + at * step] = items[at]

    def __delitem__(self, index):
        if not isinstance(index, slice):
            self.pop(index)
            return
        touch(self)
        gone, kept = range(self._count)[index], 0
        for at in range(self._count):
            if at not in gone:
                self._items[kept] = self._items[at]
                kept += 1
        self._cut_to(kept)

    def pop(self, index=-1):
        touch(self)
        if self._count == 0:
            raise IndexError("pop from empty list")
        first, last, items = checked_position(index, self._count), self._count - 1, self._items
        item = items[first]
        for at in range(first, last):
            items[at] = items[at + 1]
        forget(items, last)
        self._count = last
        return item

    def insert(self, index, item):
        place = _cut(index, self._count, 0, self._count)
        self.append(item)
        for at in range(self._count - 1, place, -1):
            self._items[at] = self._items[at - 1]
        self._items[place] = item

    def sort(self, *, key=None, reverse=False):
        touch(self)
        items = list(self)
        keys = items if key is None else [key(item) for item in items]
        order = sorted_order(keys, bool(reverse))
        if self._count != len(items):
            raise ValueError("list modified during sort")
        for at in range(len(items)):
            self._items[at] = items[order[at]]


@methods_of(deque)
class Deque:
    """A ring in `_items`, whose `_room` is a power of two. `_limit` is -1 if there is none."""

    def _place(self, at):
        return self._start + at & self._room - 1

    def _make_room(self, item):
        admit(self._items, item)
        if self._count == self._room:
            room = picked(self._room < _FIRST_ROOM, 2 * _FIRST_ROOM, 2 * self._room)
            items = grown(self._items, room)
            for at in range(self._count):
                items[at] = self._items[self._place(at)]
            self._items, self._room, self._start = items, room, 0

    def _take(self, at):
        """Remove the first item or the last."""
        if self._count == 0:
            raise IndexError("pop from an empty deque")
        place = self._place(0 if at == 0 else self._count - 1)
        item = self._items[place]
        forget(self._items, place)
        if at == 0:
            self._start = self._place(1)
        self._count -= 1
        return item

    def _put(self, item):
        self._make_room(item)
        self._items[self._place(self._count)] = item
        self._count += 1
        if self._count - 1 == self._limit:
            self._take(0)

    @property
    def maxlen(self):
        return None if self._limit < 0 else self._limit

    def __iter__(self):
        start, count = self._start, self._count
        for at in range(count):
            yield self._items[self._place(at)]
            if self._count != count or self._start != start:
                raise RuntimeError(_CHANGED)

    def __getitem__(self, index):
        return self._items[self._place(checked_position(index, self._count))]

    def __setitem__(self, index, item):
        touch(self)
        self._items[self._place(checked_position(index, self._count))] = item

    def __delitem__(self, index):
        for at in range(checked_position(index, self._count), self._count - 1):
            self[at] = self[at + 1]
        self.pop()

    def appendleft(self, item):
        touch(self)
        self._make_room(item)
        self._start = self._place(-1)
        self._items[self._start] = item
        self._count += 1
        if self._count - 1 == self._limit:
            self._take(-1)

    def insert(self, index, item):
        if self._count == self._limit:
            raise IndexError("deque already at its maximum size")
        place = _cut(index, self._count, 0, self._count)
        self.append(item)
        for at in range(self._count - 1, place, -1):
            self[at] = self[at - 1]
        self[place] = item

    def extend(self, items):
        for item in list(items):
            self.append(item)

    def extendleft(self, items):
        for item in list(items):
            self.appendleft(item)

    def pop(self):
        touch(self)
        return self._take(-1)

    def popleft(self):
        touch(self)
        return self._take(0)

    def rotate(self, steps=1):
        for _ in range(steps % self._count if self._count else 0):
            self.appendleft(self.pop())

    def clear(self):
        touch(self)
        while self._count:
            self._take(-1)

    def copy(self):
        return deque(self, self.maxlen)
