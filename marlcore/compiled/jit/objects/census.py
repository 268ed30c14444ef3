"""Lists the objects that `setup` and the modules made, and tells the constants among them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marlcore.compiled.jit import kinds
from marlcore.compiled.jit.kinds import MAPPINGS, SETS, Array, Clock, Container, Instance, Kind
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.objects.hashing import stable_hash


@dataclass(eq=False)
class Entry:
    """Attributes:
    path: The way to it, such as `self.ships[2].crew`, by which snapshots name a constant.
    is_global: Whether a module or a class holds it, so that it must never change.
    is_written: Whether it is known to change by another way than its kind's.
    """

    value: Any
    path: str
    number: int
    children: list[Entry] = field(default_factory=list)
    holders: list[Entry] = field(default_factory=list)
    kind: Any = None
    is_global: bool = False
    is_written: bool = False
    varies: bool = False


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if anatomy.is_array(value):
        if (buffer := anatomy.buffer_of(value)) is not value:
            yield ".base", buffer
    elif (parts := anatomy.flat_parts(value)) is not None:
        yield from ((f"[{at}]", part) for at, part in enumerate(parts))
    elif type(value) in MAPPINGS:
        for at, (key, item) in enumerate(value.items()):
            yield from ((f".keys()[{at}]", key), (f".values()[{at}]", item))
        if isinstance(value, collections.defaultdict):
            yield ".default_factory", value.default_factory
    elif type(value) in anatomy.CONTAINERS:
        items = sorted(value, key=stable_hash) if type(value) in SETS else value
        yield from ((f"[{at}]", item) for at, item in enumerate(items) if not is_atom(item))
    elif anatomy.is_plain_class(type(value)):
        yield from ((f".{name}", item) for name, item in anatomy.fields_of(value).items())


def is_atom(value: Any) -> bool:
    if type(value) is tuple and len(value) <= kinds.LONGEST_FLAT_TUPLE:
        return all(map(is_atom, value))
    return value is None or anatomy.is_number(value) or anatomy.is_word(value)


class Census:
    """Attributes:
    entries: By the objects' ids.
    by_path: The same entries.
    """

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.entries: dict[int, Entry] = {}
        self.by_path: dict[str, Entry] = {}
        self.by_number: list[Entry] = []
        self._instances: dict[type, Instance] = {}
        self._untyped: collections.deque[Entry] = collections.deque()

    def add(self, value: Any, path: str) -> Entry:
        """List it and all that it holds."""
        if id(value) in self.entries:
            return self.entries[id(value)]
        waiting = [self._new_entry(value, path)]
        for entry in waiting:
            for step, child in _children(entry.value):
                if is_atom(child):
                    continue
                if id(child) not in self.entries:
                    waiting.append(self._new_entry(child, entry.path[-200:] + step))
                entry.children.append(self.entries[id(child)])
                entry.children[-1].holders.append(entry)
        return waiting[0]

    def _new_entry(self, value: Any, path: str) -> Entry:
        if anatomy.is_static(value):
            path = str(getattr(value, "__qualname__", type(value).__qualname__))
        twins = (f"{path}#{count}" for count in itertools.count(2))
        path = next(own for own in itertools.chain([path], twins) if own not in self.by_path)
        entry = self.entries[id(value)] = self.by_path[path] = Entry(value, path, len(self.entries))
        self.by_number.append(entry)
        if not anatomy.is_static(value) and type(value).__module__ != "builtins":
            self.add(type(value), "")
        return entry

    def within(self, value: Any) -> list[Entry]:
        """Its entry, and those of all that it can reach."""
        found = [self.entries[id(value)]] if id(value) in self.entries else []
        seen = set(found)
        for entry in found:
            found += (new := [own for own in dict.fromkeys(entry.children) if own not in seen])
            seen.update(new)
        return found

    def add_global(self, value: Any, name: str) -> None:
        if not is_atom(value) and not self.add(value, name).is_global:
            for entry in self.within(value):
                self.clock.is_outdated |= entry.varies or entry.kind is not None
                entry.is_global, entry.varies = True, False
                if isinstance(entry.kind, kinds.Mutable):
                    entry.kind.root.is_global.set()

    def note_write(self, entry: Entry) -> None:
        self.clock.is_outdated |= not entry.is_written
        entry.is_written = True

    def settle(self) -> None:
        """Find what varies: whatever may change, and whatever leads to that."""
        waiting = [entry for entry in self.by_number if entry.is_written or self._changes(entry)]
        for entry in waiting:
            if not entry.varies and not entry.is_global:
                entry.varies = True
                waiting += entry.holders

    def _changes(self, entry: Entry) -> bool:
        kind = entry.kind or self._instances.get(type(entry.value))
        return isinstance(kind, kinds.Mutable) and kind.root.changed.kind is not None

    def is_behind(self) -> bool:
        return any(self._changes(e) and not (e.varies or e.is_global) for e in self.by_number)

    def varies(self, value: Any) -> bool:
        return id(value) in self.entries and self.entries[id(value)].varies

    def is_constant(self, value: Any) -> bool:
        return id(value) in self.entries and not self.entries[id(value)].varies

    def instance(self, cls: type) -> Instance:
        if cls not in self._instances:
            self.add(cls, "")
            self._instances[cls] = Instance(cls, self.clock)
        return self._instances[cls]

    def kind_of(self, value: Any) -> Any:
        """Its kind, whose cells then allow for all that it holds. It must have been listed."""
        kind = self._kind_of(value)
        while self._untyped:
            self._widen(self._untyped.popleft())
        return kind

    def _kind_of(self, value: Any) -> Kind:
        if anatomy.is_number(value):
            return kinds.number_kind(value)
        if anatomy.is_word(value):
            return kinds.WORD
        if anatomy.is_member(value):
            return kinds.Member(type(value))
        if (parts := anatomy.flat_parts(value)) is not None:
            return kinds.Tuple(tuple(map(self._kind_of, parts)), type(value))
        if anatomy.is_static(value):
            return kinds.NONE if value is None else kinds.Static(value)
        entry = self.entries[id(value)]
        if entry.kind is None:
            entry.kind = self._new_kind(value)
            if isinstance(entry.kind, kinds.Mutable):
                self._untyped.append(entry)
        return entry.kind

    def _new_kind(self, value: Any) -> Kind:
        if anatomy.is_array(value):
            if not value.ndim:
                return kinds.FOREIGN
            return Array(value.dtype, value.shape, value.strides, frozenset([self.origin(value)]))
        if type(value) in anatomy.CONTAINERS:
            return Container(type(value), self.clock)
        return self.instance(type(value)) if anatomy.is_plain_class(type(value)) else kinds.FOREIGN

    def _widen(self, entry: Entry) -> None:
        value, kind = entry.value, entry.kind
        if entry.is_global:
            kind.root.is_global.set()
        if isinstance(kind, Instance):
            for name, item in anatomy.fields_of(value).items():
                kind.cell(name).widen(self._kind_of(item))
            return
        held = {"items": value, "values": value.values() if kind.cls in MAPPINGS else ()}
        if kind.cls in SETS:
            held["items"] = sorted(value, key=stable_hash)
        if kind.cls is collections.defaultdict:
            held["factory"] = [value.default_factory]
        for name, items in held.items():
            for item in {own.key: own for own in map(self._kind_of, items)}.values():
                getattr(kind.root, name).widen(item)

    def origin(self, array: np.ndarray) -> str:
        return f"buffer {self.entries[id(anatomy.buffer_of(array))].number}"

    def buffer(self, origin: str) -> Entry | None:
        """The entry behind one of an array's origins, if it is a listed buffer."""
        return self.by_number[int(origin[7:])] if origin.startswith("buffer ") else None
