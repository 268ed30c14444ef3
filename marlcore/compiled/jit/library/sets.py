"""Sets. They grow and probe by CPython's rules, so that their items come in the same order."""

from marlcore.compiled.jit.library.hashes import tag_of
from marlcore.compiled.jit.objects.hashing import GONE, NEIGHBOURS
from marlcore.compiled.jit.translator.arithmetic import picked
from marlcore.compiled.jit.translator.containers import admit, forget, grown, new, touch
from marlcore.compiled.jit.translator.emitter import methods_of, shared, stands_for
from marlcore.compiled.jit.translator.operators import same

_SETS = (set, frozenset)


def _new(cls, items):
    made = new(cls)
    made._empty(8)
    made._put_all(items)
    return made


@stands_for(set)
def new_set(items=()):
    return _new(set, items)


@stands_for(frozenset)
def new_frozenset(items=()):
    return _new(frozenset, items)


def _probes(self, tag):
    """The places that a key with that tag may lie at, in order and without end."""
    rest, mask = ~tag, self._room - 1
    first = at = rest & mask
    while True:
        yield at
        if at < first + NEIGHBOURS <= mask:
            at += 1
        else:
            rest = rest >> 5 & 2**59 - 1
            first = at = 5 * first + 1 + rest & mask


@shared
def _find(self, key, tag):
    """The key's place, or else ~ the place that it would get."""
    reused = -1
    for at in _probes(self, tag):
        found = self._tags[at]
        if found == 0:
            return ~picked(reused < 0, at, reused)
        if found == tag and same(self._items[at], key):
            return at
        reused = picked(found == GONE, at, reused)


def _put_new(self, key, tag):
    """For a key that is not there, in a table without removals."""
    for at in _probes(self, tag):
        if self._tags[at] == 0:
            self._items[at], self._tags[at] = key, tag
            return


@shared
def _resize(self, least):
    items, tags, room, count = self._items, self._tags, self._room, self._count
    size = 8
    while size <= least:
        size *= 2
    self._empty(size)
    self._count = self._used = count
    for at in range(room):
        if tags[at] != 0 and tags[at] != GONE:
            _put_new(self, items[at], tags[at])


def _as_set(items):
    return items if isinstance(items, _SETS) else set(items)


@methods_of(set, frozenset)
class AnySet:
    """`_used` of the `_room` places in `_tags` are not 0: the items' and those that are `GONE`."""

    def _empty(self, room):
        items, tags = grown(self._items, room), grown(self._tags, room)
        self._items, self._tags, self._room, self._count, self._used = items, tags, room, 0, 0

    def _spread(self):
        _resize(self, self._count * picked(self._count > 50000, 2, 4))

    def _put(self, key):
        admit(self._items, key)
        tag = tag_of(key)
        at = ~_find(self, key, tag)
        if at >= 0:
            is_new = self._tags[at] == 0
            self._items[at], self._tags[at] = key, tag
            self._count, self._used = self._count + 1, self._used + is_new
            if is_new and 5 * self._used >= 3 * (self._room - 1):
                self._spread()

    def _put_all(self, items):
        if isinstance(items, _SETS) or type(items) is dict:
            if items is self or (isinstance(items, _SETS) and not items):
                return
            if 5 * (self._used + len(items)) >= 3 * (self._room - 1):
                _resize(self, 2 * (self._count + len(items)))
        if isinstance(items, _SETS) and self._used == 0:
            is_alike = items._room == self._room and items._used == items._count
            for at in items._places():
                if is_alike:
                    self._items[at], self._tags[at] = items._items[at], items._tags[at]
                else:
                    _put_new(self, items._items[at], items._tags[at])
            self._count = self._used = items._count
        else:
            for item in items:
                self._put(item)

    def _places(self):
        count, at = self._count, 0
        while at < self._room:
            if self._tags[at] != 0 and self._tags[at] != GONE:
                yield at
                if self._count != count:
                    raise RuntimeError("Set changed size during iteration")
            at += 1

    def _take(self, at):
        forget(self._items, at)
        self._tags[at] = GONE
        self._count -= 1

    def _drop(self, key):
        at = _find(self, key, tag_of(key))
        if at >= 0:
            self._take(at)
        return at >= 0

    def _drop_all(self, items):
        if items is self:
            self._empty(8)
            return
        for item in items:
            self._drop(item)
        if self._used - self._count > (self._room - 1) // 4:
            self._spread()

    def _toggle_all(self, items):
        if items is self:
            self._empty(8)
            return
        for item in items if type(items) is dict else _as_set(items):
            if not self._drop(item):
                self._put(item)

    def __len__(self):
        return self._count

    def __iter__(self):
        for at in self._places():
            yield self._items[at]

    def __contains__(self, key):
        return _find(self, key, tag_of(key)) >= 0

    def copy(self):
        return _new(type(self), self)

    def union(self, *others):
        made = self.copy()
        for other in others:
            if other is not self:
                made._put_all(other)
        return made

    def intersection(self, other, *more):
        made = _new(type(self), ())
        if other is self:
            made._put_all(self)
        elif isinstance(other, _SETS) and len(other) > len(self):
            made._put_all(item for item in self if item in other)
        else:
            made._put_all(item for item in other if item in self)
        return made.intersection(*more) if more else made

    def difference(self, other, *more):
        if (isinstance(other, _SETS) or type(other) is dict) and len(self) >> 2 <= len(other):
            made = _new(type(self), (item for item in self if item not in other))
        else:
            made = self.copy()
            made._drop_all(other)
        for items in more:
            made._drop_all(items)
        return made

    def symmetric_difference(self, other):
        made = _new(type(self), other)
        made._toggle_all(self)
        return made

    def isdisjoint(self, other):
        return not any(item in self for item in other)

    def issuperset(self, other):
        return all(item in self for item in other)

    def issubset(self, other):
        return _as_set(other).issuperset(self)

    def __or__(self, other):
        return self.union(other) if isinstance(other, _SETS) else NotImplemented

    def __and__(self, other):
        return self.intersection(other) if isinstance(other, _SETS) else NotImplemented

    def __sub__(self, other):
        return self.difference(other) if isinstance(other, _SETS) else NotImplemented

    def __xor__(self, other):
        return self.symmetric_difference(other) if isinstance(other, _SETS) else NotImplemented

    def __eq__(self, other):
        return (
            len(self) == len(other) and self <= other
            if isinstance(other, _SETS)
            else NotImplemented
        )

    def __le__(self, other):
        return self.issubset(other) if isinstance(other, _SETS) else NotImplemented

    def __lt__(self, other):
        return (
            len(self) < len(other) and self <= other if isinstance(other, _SETS) else NotImplemented
        )


@methods_of(set)
class Set:
    def add(self, key):
        touch(self)
        self._put(key)

    def discard(self, key):
        touch(self)
        self._drop(key)

    def remove(self, key):
        touch(self)
        if not self._drop(key):
            raise KeyError(key)

    def pop(self):
        touch(self)
        if self._count == 0:
            raise KeyError("pop from an empty set")
        at = self._finger & self._room - 1
        while self._tags[at] == 0 or self._tags[at] == GONE:
            at = at + 1 & self._room - 1
        item, self._finger = self._items[at], at + 1
        self._take(at)
        return item

    def clear(self):
        touch(self)
        self._empty(8)

    def update(self, *others):
        touch(self)
        for other in others:
            self._put_all(other)

    def difference_update(self, *others):
        touch(self)
        for other in others:
            self._drop_all(other)

    def symmetric_difference_update(self, other):
        touch(self)
        self._toggle_all(other)

    def intersection_update(self, *others):
        touch(self)
        kept = self.intersection(*others)
        self._empty(kept._room)
        self._count = self._used = kept._count
        for at in kept._places():
            self._items[at], self._tags[at] = kept._items[at], kept._tags[at]

    def __ior__(self, other):
        self.update(other)
        return self

    def __iand__(self, other):
        self.intersection_update(other)
        return self

    def __isub__(self, other):
        self.difference_update(other)
        return self

    def __ixor__(self, other):
        self.symmetric_difference_update(other)
        return self
