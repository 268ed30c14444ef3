"""An env's objects as JSON, which does not depend on how they were compiled.

It is a list of nodes, of which the first holds the attributes of `self`. A node is a list that
starts with its form. Within one, `["@", n]` is the node n, and `["=", path]` is a constant of the
census. So loading can make no object of a class that the game does not know.
"""

from __future__ import annotations

import base64
import collections
import enum
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.kinds import MAPPINGS, SETS
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.objects.building import Builder
from marlcore.compiled.jit.objects.census import Census
from marlcore.compiled.jit.objects.hashing import SetTable, SetTables
from marlcore.compiled.jit.stream import Stream

_BUILT_IN = {cls.__name__: cls for cls in (*anatomy.CONTAINERS, range, slice, complex, MethodType)}
_LARGEST_TABLE = 1 << 24


def dump(attributes: dict[str, Any], census: Census, tables: SetTables) -> list[Any]:
    objects: list[Any] = [None]
    numbers: dict[int, int] = {}

    def named(value: Any) -> list[str]:
        if isinstance(value, FunctionType) and id(value) not in census.entries:
            twins = (
                e for e in census.by_number if getattr(e.value, "__code__", 0) is value.__code__
            )
            if not value.__closure__ and (twin := next(twins, None)):  # a lambda from play
                return ["=", twin.path]
        return ["=", census.add(value, "?").path]

    def class_name(cls: type) -> Any:
        return cls.__name__ if cls in _BUILT_IN.values() else named(cls)

    def inline(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, JitGame):
            return ["self"]
        if isinstance(value, Stream):
            return ["rng"]
        if anatomy.is_number(value) or anatomy.is_word(value):
            return ["scalar", value.dtype.str, value.item()]
        if anatomy.is_member(value):
            is_int = isinstance(value, int)
            return ["member", named(type(value)), int(value) if is_int else value.name]
        if (parts := anatomy.flat_parts(value)) is not None:
            return ["parts", class_name(type(value)), [inline(part) for part in parts]]
        is_plain = type(value) in anatomy.CONTAINERS or anatomy.is_plain_class(type(value))
        if (
            census.is_constant(value)
            or anatomy.is_static(value)
            or not (is_plain or anatomy.is_array(value))
        ):
            return named(value)
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return ["@", numbers[id(value)]]

    def node(value: Any) -> list[Any]:
        cls = type(value)
        if isinstance(value, np.ndarray):
            layout = [value.dtype.str, anatomy.offset_of(value), value.shape, value.strides]
            if (buffer := anatomy.buffer_of(value)) is not value and buffer.dtype.kind != "O":
                return ["view", *layout, inline(buffer)]
            return ["array", *layout, base64.b64encode(value.tobytes("A")).decode()]
        if cls in SETS:
            items, *table = vars(tables.of(value)).values()
            return ["set", cls.__name__, [inline(item) for item in items], table]
        if cls in MAPPINGS:
            pairs = [[inline(key), inline(item)] for key, item in value.items()]
            return ["dict", cls.__name__, pairs, inline(getattr(value, "default_factory", None))]
        if cls in anatomy.CONTAINERS:
            limit = getattr(value, "maxlen", None)
            return ["list", cls.__name__, [inline(item) for item in value], limit]
        return ["object", named(cls), {k: inline(v) for k, v in anatomy.fields_of(value).items()}]

    nodes: list[Any] = [{name: inline(value) for name, value in attributes.items()}]
    while len(nodes) < len(objects):
        nodes.append(node(objects[len(nodes)]))
    return nodes


def load(nodes: Any, census: Census, tables: SetTables, game: Any) -> dict[str, Any]:
    """`game` is what the objects get for `self`. Anything unsound raises ValueError."""
    loader = _Loader(nodes, census, tables, game)
    try:
        return loader.finish({name: loader.value(own) for name, own in nodes[0].items()})
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"its objects make no sense: {error!r:.200}") from None


class _Loader(Builder):
    def __init__(self, nodes: Any, census: Census, tables: SetTables, game: Any) -> None:
        super().__init__(tables)
        self._nodes, self._census, self._game = nodes, census, game
        self._made: dict[int, Any] = {}

    def value(self, written: Any) -> Any:
        match written:
            case None | bool() | int() | float() | str():
                return written
            case ["@", int(number)]:
                if number not in self._made:
                    self._made[number] = self._node(self._nodes[number])
                return self._made[number]
            case ["=", str(path)]:
                entry = self._census.by_path.get(path)
                if entry is None or entry.varies:
                    raise ValueError(f"it holds {path:.80}, which is no constant of this game")
                return entry.value
            case ["parts", name, list(parts)]:
                cls = _BUILT_IN[name] if isinstance(name, str) else self.value(name)
                if cls in (tuple, range, slice, complex, MethodType) or anatomy.is_named_tuple(cls):
                    return anatomy.from_parts(cls, self._values(parts))
            case ["member", name, key] if isinstance(cls := self.value(name), enum.EnumType):
                return cls[key] if isinstance(key, str) else cls(key)
            case ["scalar", str(dtype), bool() | int() | float() | str() as item]:
                return np.str_(item) if isinstance(item, str) else self._dtype(dtype).type(item)
            case ["self"]:
                return self._game
            case ["rng"]:
                return self._game.rng
        raise ValueError(f"it holds the unknown value {written!r:.80}")

    def _values(self, written: list[Any]) -> list[Any]:
        return [self.value(own) for own in written]

    @staticmethod
    def _dtype(name: str) -> np.dtype:
        if not (anatomy.is_plain_dtype(dtype := np.dtype(name)) or dtype == anatomy.LETTER):
            raise ValueError(f"it holds an array of {dtype}")
        return dtype

    def _node(self, node: Any) -> Any:
        match node:
            case ["object", name, dict(fields)] if anatomy.is_plain_class(cls := self.value(name)):
                return self.instance(cls, lambda: {k: self.value(v) for k, v in fields.items()})
            case ["list", "list" | "deque" | "tuple" as name, list(items), limit]:
                return self.sequence(_BUILT_IN[name], lambda: self._values(items), limit)
            case ["dict", name, list(pairs), factory] if _BUILT_IN[name] in MAPPINGS:
                factory = (
                    self.value(factory) if _BUILT_IN[name] is collections.defaultdict else None
                )
                return self.mapping(_BUILT_IN[name], lambda: map(self._values, pairs), factory)
            case ["set", "set" | "frozenset" as name, list(items), [size, places, gone, finger]]:
                numbers = [size, *places, *gone, finger]
                if all(type(own) is int for own in numbers) and size <= _LARGEST_TABLE:
                    table = size, list(places), list(gone), finger
                    return self.set(_BUILT_IN[name], lambda: SetTable(self._values(items), *table))
            case ["array" | "view" as form, str(dtype), int(offset), shape, strides, data]:
                if form == "array":
                    buffer = np.frombuffer(base64.b64decode(data), np.uint8).copy()
                else:
                    buffer = anatomy.buffer_of(self.value(data))
                if anatomy.is_array(buffer):
                    return anatomy.view_within(buffer, self._dtype(dtype), offset, shape, strides)
        raise ValueError(f"it holds the unknown object {node!r:.80}")
