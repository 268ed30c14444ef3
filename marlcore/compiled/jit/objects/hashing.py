"""The hashes and hash tables of compiled code, as Python builds and checks them.

Numbers and their tuples hash as in Python, so that a set of them has Python's order. Where Python's
hash differs between processes, as for words, ours does not.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from marlcore._ext.jit import set_tables
from marlcore.compiled.jit.objects.anatomy import is_number

NONE_HASH = 0xFCA86420
WORD_FACTOR, SPREAD = 1000003, 0x1E3779B97F4A7C15
NEIGHBOURS = 9  # the places after a taken one that a set tries, before it jumps
#: A table holds `~hash` for an item, so 0 is free. This marks one that was removed from a set.
GONE = -(2**63)


@dataclass(eq=False)
class _Hashed:
    code: int

    def __hash__(self) -> int:
        return self.code


def stable_hash(value: Any) -> int:
    if isinstance(value, str):
        code = len(value)
        for letter in str.__str__(value):
            code = (code ^ ord(letter)) * WORD_FACTOR % 2**64
        return code >> 2
    if isinstance(value, int) or is_number(value):
        return hash(value) if value == value else 0
    if isinstance(value, enum.Enum):
        return list(type(value)).index(value)
    if isinstance(own := type(value).__hash__, FunctionType):
        names = own.__globals__ | {"hash": stable_hash, "id": lambda _: 0}
        return hash(_Hashed(FunctionType(own.__code__, names, closure=own.__closure__)(value)))
    if isinstance(value, tuple | frozenset):
        cls = tuple if isinstance(value, tuple) else frozenset
        return hash(cls(_Hashed(stable_hash(item)) for item in value))
    return NONE_HASH if value is None else 0


def tag_of(code: int) -> int:
    return ~code + (~code == GONE)


def dict_index(codes: list[int], size: int) -> list[int]:
    """For each place, 0 or 1 + the position of an entry. `size` is a power of two."""
    index = [0] * size
    for position, code in enumerate(codes):
        at = (tag_of(code) * SPREAD >> 32) % size
        while index[at]:
            at = (at + 1) % size
        index[at] = position + 1
    return index


def _probes(code: int, size: int) -> Iterator[int]:
    rest = code % 2**64
    at = rest % size
    while True:
        yield from range(at, at + 1 + NEIGHBOURS * (at + NEIGHBOURS < size))
        rest >>= 5
        at = (5 * at + 1 + rest) % size


@dataclass
class SetTable:
    """Where a set's items lie, in their order. `finger` is where `pop` goes on."""

    items: list[Any]
    size: int
    places: list[int]
    gone: list[int]
    finger: int

    def suits(self, hasher: Callable[[Any], int]) -> bool:
        """Whether it is a sound table, in which every item is found by that hash."""
        taken = {*self.places, *self.gone}
        if self.size < 8 or self.size & (self.size - 1) or not 0 <= self.finger < 2**32:
            return False
        if len(taken) != len(self.items) + len(self.gone) or len(taken) >= self.size:
            return False
        return all(0 <= at < self.size for at in taken) and all(
            next(at for at in _probes(hasher(item), self.size) if at == place or at not in taken)
            == place
            for item, place in zip(self.items, self.places, strict=True)
        )

    def rebuilt(self) -> SetTable:
        """A table for `stable_hash`, which does not depend on this one's order."""
        size, taken = max(8, 1 << (2 * len(self.items)).bit_length()), {}
        for item in sorted(self.items, key=stable_hash):
            taken[next(at for at in _probes(stable_hash(item), size) if at not in taken)] = item
        return SetTable([taken[at] for at in sorted(taken)], size, sorted(taken), [], 0)


class SetTables:
    """Carries sets' tables through Python's form, which cannot hold those of `stable_hash`."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[Any, SetTable]] = {}

    def fill(self, empty: set[Any], table: SetTable) -> None:
        if len(set(table.items)) != len(table.items):
            raise ValueError("a set holds an item twice")
        if table.suits(hash):
            set_tables.write(empty, *vars(table).values())
        else:
            empty.update(table.items)
            self.keep(empty, table)

    def keep(self, items: Any, table: SetTable) -> Any:
        self._kept[id(items)] = items, table
        return items

    def of(self, items: Any) -> SetTable:
        _, table = self._kept.get(id(items), (None, None))
        if table and items == set(table.items) and len(items) == len(table.items):
            return table
        return SetTable(list(items), *set_tables.read(items))
