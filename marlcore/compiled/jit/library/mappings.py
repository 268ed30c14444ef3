"""Dicts, and their relatives in `collections`."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import ItemsView, KeysView, ValuesView

from marlcore.compiled.jit.library.hashes import tag_of
from marlcore.compiled.jit.objects.hashing import SPREAD
from marlcore.compiled.jit.translator.arithmetic import picked
from marlcore.compiled.jit.translator.containers import admit, forget, grown, new, touch
from marlcore.compiled.jit.translator.emitter import methods_of, shared, stands_for
from marlcore.compiled.jit.translator.operators import same
from marlcore.compiled.jit.translator.tuples import keyword_pairs, made_of, part


class Absent:
    """The default of an argument that may be None."""


def _filled(made, source, keywords):
    made._put_all(source)
    for name, value in keyword_pairs(keywords):
        made._put(name, value)
    return made


@stands_for(dict)
def new_dict(source=(), /, **keywords):
    return _filled(new(dict), source, keywords)


@stands_for(OrderedDict)
def new_ordered_dict(source=(), /, **keywords):
    return _filled(new(OrderedDict), source, keywords)


@stands_for(defaultdict)
def new_defaultdict(factory=None, source=(), /, **keywords):
    made = new(defaultdict)
    admit(made._factory, factory)
    made._factory = grown(made._factory, 1)
    made._factory[0] = factory
    return _filled(made, source, keywords)


@stands_for(Counter)
def new_counter(source=(), /, **keywords):
    made = new(Counter)
    made._add_all(source, 1)
    return _filled(made, (), keywords)


@stands_for(dict.fromkeys)
def from_keys(keys, value=None):
    return {key: value for key in keys}


def _first_place(self, tag):
    return tag * SPREAD >> 32 & 2 * self._room - 1


@shared
def _find(self, key, tag):
    """The position of the key's entry, or -1."""
    if self._count == 0:
        return -1
    at = _first_place(self, tag)
    while self._index[at]:
        position = self._index[at] - 1
        if self._tags[position] == tag and same(self._items[position], key):
            return position
        at = at + 1 & 2 * self._room - 1
    return -1


def _enter(self, tag, position):
    at = _first_place(self, tag)
    while self._index[at]:
        at = at + 1 & 2 * self._room - 1
    self._index[at], self._tags[position] = position + 1, tag


@shared
def _grow(self):
    """Make room, and drop the entries that were deleted."""
    keys, values, tags, used, room = self._items, self._values, self._tags, self._used, 16
    while room < picked(self._count < 64, 3, 2) * self._count:
        room *= 2
    made = grown(keys, room), grown(values, room), grown(tags, room), grown(self._index, 2 * room)
    self._items, self._values, self._tags, self._index = made
    self._room, self._used = room, 0
    for at in range(used):
        if tags[at]:
            self._items[self._used], self._values[self._used] = keys[at], values[at]
            _enter(self, tags[at], self._used)
            self._used += 1


@methods_of(dict)
class Dict:
    """Entries in their order: `_used` of them so far, with the tag 0 if deleted.

    `_index` has twice their `_room`, and holds 0 or 1 + the position of an entry.
    """

    def _put(self, key, value):
        admit(self._items, key)
        admit(self._values, value)
        tag = tag_of(key)
        position = _find(self, key, tag)
        if position < 0:
            if self._used == self._room:
                _grow(self)
            position = self._used
            self._items[position] = key
            _enter(self, tag, position)
            self._used, self._count = position + 1, self._count + 1
        self._values[position] = value

    def _put_all(self, source):
        for key, value in source.items() if isinstance(source, dict) else source:
            self._put(key, value)

    def _positions(self):
        count, at = self._count, 0
        while at < self._used:
            if self._tags[at]:
                yield at
                if self._count != count:
                    raise RuntimeError("dictionary changed size during iteration")
            at += 1

    def _take(self, position):
        touch(self)
        value = self._values[position]
        forget(self._items, position)
        forget(self._values, position)
        self._tags[position] = 0
        self._count -= 1
        return value

    def _missing(self, key):
        raise KeyError(key)

    def __len__(self):
        return self._count

    def __iter__(self):
        for at in self._positions():
            yield self._items[at]

    def __contains__(self, key):
        return _find(self, key, tag_of(key)) >= 0

    def __getitem__(self, key):
        position = _find(self, key, tag_of(key))
        return self._missing(key) if position < 0 else self._values[position]

    def __setitem__(self, key, value):
        touch(self)
        self._put(key, value)

    def __delitem__(self, key):
        self.pop(key)

    def __eq__(self, other):
        if not isinstance(other, dict):
            return NotImplemented
        if isinstance(self, Counter) and isinstance(other, Counter):
            return all(self[key] == other[key] for key in (*self, *other))
        if isinstance(self, OrderedDict) and isinstance(other, OrderedDict):
            return list(self.items()) == list(other.items())
        return len(self) == len(other) and all(pair in other.items() for pair in self.items())

    def __or__(self, other):
        made = self.copy()
        made._put_all(other)
        return made

    def __ior__(self, other):
        self.update(other)
        return self

    def get(self, key, default=None):
        position = _find(self, key, tag_of(key))
        return default if position < 0 else self._values[position]

    def setdefault(self, key, default=None):
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key, default=Absent):
        position = _find(self, key, tag_of(key))
        if position >= 0:
            return self._take(position)
        if default is Absent:
            raise KeyError(key)
        return default

    def popitem(self, last=True):
        if self._count == 0:
            raise KeyError("popitem(): dictionary is empty")
        at = self._used - 1 if last else 0
        while not self._tags[at]:
            at += -1 if last else 1
        return self._items[at], self._take(at)

    def clear(self):
        touch(self)
        for at in range(self._used):
            forget(self._items, at)
            forget(self._values, at)
        for at in range(2 * self._room):
            self._index[at] = 0
        self._count = self._used = 0

    def update(self, source=(), /, **keywords):
        touch(self)
        _filled(self, source, keywords)

    def copy(self):
        return (
            defaultdict(self._factory[0], self)
            if isinstance(self, defaultdict)
            else type(self)(self)
        )

    def keys(self):
        return made_of(KeysView, self)

    def values(self):
        return made_of(ValuesView, self)

    def items(self):
        return made_of(ItemsView, self)


@methods_of(KeysView, ValuesView, ItemsView)
class View:
    def __len__(self):
        return len(part(self))

    def __iter__(self):
        mapping = part(self)
        for at in mapping._positions():
            if isinstance(self, ItemsView):
                yield mapping._items[at], mapping._values[at]
            else:
                yield mapping._items[at] if isinstance(self, KeysView) else mapping._values[at]

    def __contains__(self, item):
        mapping = part(self)
        if isinstance(self, ItemsView):
            return item[0] in mapping and same(mapping[item[0]], item[1])
        return (
            item in mapping if isinstance(self, KeysView) else any(same(own, item) for own in self)
        )


@methods_of(KeysView, ItemsView)
class SetLikeView:
    def __eq__(self, other):
        if not isinstance(other, set | frozenset | KeysView | ItemsView):
            return NotImplemented
        return len(self) == len(other) and all(item in other for item in self)


@methods_of(KeysView)
class Keys:
    def __and__(self, other):
        if isinstance(other, set) and len(self) <= len(other):
            return other.intersection(self)
        if isinstance(other, KeysView) and len(other) > len(self):
            return {key for key in self if key in other}
        return {key for key in other if key in self}

    def __or__(self, other):
        made = set(part(self))
        made.update(other)
        return made

    def __sub__(self, other):
        made = set(part(self))
        made.difference_update(other)
        return made

    def __rsub__(self, other):
        made = set(other)
        made.difference_update(self)
        return made

    __rand__ = __and__


@methods_of(OrderedDict)
class Ordered:
    def move_to_end(self, key):
        self[key] = self.pop(key)


@methods_of(defaultdict)
class DefaultDict:
    def _missing(self, key):
        factory = self._factory[0]
        if factory is None:
            raise KeyError(key)
        touch(self, False)
        self._put(key, value := factory())
        return value


@methods_of(Counter)
class Counts:
    def _missing(self, key):
        return 0

    def _add_all(self, source, sign):
        if isinstance(source, dict):
            for key, count in source.items():
                self._put(key, self[key] + sign * count)
        else:
            for key in source:
                self._put(key, self[key] + sign)

    def _combined(self, other, combine):
        made = Counter()
        for key in (*self, *other):
            if combine(self[key], other[key]) > 0:
                made._put(key, combine(self[key], other[key]))
        return made

    def __add__(self, other):
        return self._combined(other, lambda x, y: x + y)

    def __sub__(self, other):
        return self._combined(other, lambda x, y: x - y)

    def __or__(self, other):
        return self._combined(other, max)

    def __and__(self, other):
        return self._combined(other, min)

    def _become(self, other):
        self.clear()
        self._put_all(other)
        return self

    def __iadd__(self, other):
        return self._become(self + other)

    def __isub__(self, other):
        return self._become(self - other)

    def __ior__(self, other):
        return self._become(self | other)

    def __iand__(self, other):
        return self._become(self & other)

    def __delitem__(self, key):
        self.pop(key, None)

    def update(self, source):
        touch(self)
        self._add_all(source, 1)

    def subtract(self, source):
        touch(self)
        self._add_all(source, -1)

    def total(self):
        return sum(self.values())

    def elements(self):
        return (key for key, count in self.items() for _ in range(count))

    def most_common(self, n=None):
        ranked = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]
