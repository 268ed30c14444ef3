"""Builds a graph of Python objects that may have cycles and long chains."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from marlcore.compiled.jit.objects.anatomy import fields_of, set_field
from marlcore.compiled.jit.objects.hashing import SetTable, SetTables

Later = Callable[[], Any]


class Builder:
    """Each object is made empty at once, and filled by `finish`, from what its function returns."""

    def __init__(self, tables: SetTables) -> None:
        self._tables = tables
        self._unfilled: dict[int, Callable[[], None]] = {}

    def finish(self, value: Any) -> Any:
        while self._unfilled:
            self._unfilled.popitem()[1]()
        return value

    def _later(self, empty: Any, fill: Callable[[Any], Any]) -> Any:
        self._unfilled[id(empty)] = lambda: fill(empty)
        return empty

    def _hashable(self, keys: Iterable[Any]) -> None:
        """An object that hashes by its fields needs them before it can be a key."""
        for key in keys:
            if isinstance(key, tuple):
                self._hashable(key)
            elif isinstance(type(key).__hash__, FunctionType) and id(key) in self._unfilled:
                self._unfilled.pop(id(key))()
                self._hashable(fields_of(key).values())

    def instance(self, cls: Any, fields: Later) -> Any:
        def fill(empty: Any) -> None:
            for name, value in fields().items():
                set_field(empty, name, value)

        return self._later(cls.__new__(cls), fill)

    def sequence(self, cls: type, items: Later, limit: int | None = None) -> Any:
        if cls is tuple:
            return tuple(items())
        empty = [] if cls is list else collections.deque(maxlen=limit)  # type: ignore[var-annotated]
        return self._later(empty, lambda empty: empty.extend(items()))

    def mapping(self, cls: type, pairs: Later, factory: Any = None) -> Any:
        def fill(empty: Any) -> None:
            for key, value in pairs():
                self._hashable([key])
                empty[key] = value

        return self._later(cls(factory) if cls is collections.defaultdict else cls(), fill)

    def set(self, cls: type, table: Callable[[], SetTable]) -> Any:
        def ready() -> SetTable:
            self._hashable((found := table()).items)
            return found

        if cls is frozenset:
            return self._tables.keep(frozenset((found := ready()).items), found)
        return self._later(set(), lambda empty: self._tables.fill(empty, ready()))
