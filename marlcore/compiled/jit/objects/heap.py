"""Lays Python's objects out as the blocks that compiled code works on, and reads them back.

Every value is checked against the kind of its place, so compiled code can trust what it finds.
"""

from __future__ import annotations

import collections
import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from marlcore.compiled.jit import kinds
from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.kinds import MAPPINGS, SETS, Array, Container, Either, Instance, Number
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.objects.building import Builder
from marlcore.compiled.jit.objects.census import Census
from marlcore.compiled.jit.objects.hashing import (
    GONE,
    SetTable,
    SetTables,
    dict_index,
    stable_hash,
    tag_of,
)
from marlcore.compiled.jit.stream import Stream

WORDS = ("i64",)
_FLOAT_FORMATS = {"float": ("<d", "<q"), "float32": ("<f", "<i")}


def words_at(address: int, count: int) -> list[int]:
    return (ctypes.c_int64 * count).from_address(address)[:]


def signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class Heap:
    """What all of a game's blocks have in common.

    Attributes:
        layouts: For the collector: each kind of item's words, its count of pointers, and which.
        constants: The words of the constants, whose first block points to those that code names.
    """

    def __init__(self, census: Census) -> None:
        self.census = census
        self.layouts, self._used = np.zeros(1 << 16, np.int32), 0
        self._numbers: dict[tuple[int, ...], int] = {}
        self.addresses: dict[Any, tuple[int, Any]] = {}  # of constants, each with its kind
        self.objects: dict[int, Any] = {}  # the other way round

    def layout_number(self, slots: Sequence[str]) -> int:
        pointers = [at for at, slot in enumerate(slots) if slot == "ptr"]
        if (row := (len(slots), len(pointers), *pointers)) not in self._numbers:
            self._numbers[row] = start = self._used
            self._used += len(row)
            self.layouts[start : self._used] = row
        return self._numbers[row]

    def lay_out_constants(self, named: list[Any]) -> None:
        """Those that the code names, and those that the envs' objects may point to."""
        writer = Writer(self, SetTables())
        first = writer.block(("ptr",), len(named))
        for at, value in enumerate(named):
            writer.put_pointer(first + at, value, self.census.kind_of(value))
        for entry in self.census.by_number:
            if not entry.varies and isinstance(entry.kind, Array | kinds.Mutable):
                writer.put_pointer(writer.block(("ptr",), 1), entry.value, entry.kind)
        self.constants = np.empty(writer.finish(), np.int64)
        writer.copy_to(self.constants)
        for key, (at, kind, value) in writer.made.items():
            address = anatomy.address_of(self.constants) + 8 * at
            self.addresses[key], self.objects[address] = (address, kind), value


class Writer:
    """Builds blocks in a list of words, where a pointer is a position until `copy_to`."""

    def __init__(self, heap: Heap, tables: SetTables, spare_words: int = 0) -> None:
        self._heap, self._census, self._tables = heap, heap.census, tables
        self.words: list[Any] = [0] * spare_words
        self.made: dict[Any, tuple[int, Any, Any]] = {}
        self._pointers: list[int] = []
        self._copies: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self._buffers: list[np.ndarray] = []
        self._waiting: list[Callable[[], None]] = []

    def finish(self) -> int:
        """Return the count of words. Arrays come last, and never pass through the list."""
        while self._waiting:
            self._waiting.pop()()
        size, starts = len(self.words), {}
        for buffer in self._buffers:
            starts[id(buffer)], size = size + 1, size + 1 + -(-buffer.nbytes // 8)
            self.made[id(buffer)] = starts[id(buffer)], None, buffer
        for at in self._pointers:
            if isinstance(buffer := self.words[at], np.ndarray):
                self.words[at] = 8 * starts[id(buffer)]
        return size

    def copy_to(self, target: np.ndarray) -> None:
        """`target` is `[..., words]`, and each of its rows gets a copy."""
        target[..., : len(self.words)] = self.words
        for buffer in self._buffers:
            start, count = self.made[id(buffer)][0], -(-buffer.nbytes // 8)
            target[..., start - 1 : start + count] = 0
            target[..., start - 1] = count << 32 | self._heap.layout_number(WORDS)
            data = buffer.ravel("A").view(np.uint8)
            target.view(np.uint8)[..., 8 * start : 8 * start + len(data)] = data
        rows = np.arange(len(target))[:, None] * target.strides[0] if target.ndim > 1 else 0
        target[..., self._pointers] += anatomy.address_of(target) + rows

    def block(self, slots: Sequence[str], count: int) -> int:
        self.words.append(count << 32 | self._heap.layout_number(slots))
        self.words += [0] * (count * len(slots))
        return len(self.words) - count * len(slots)

    def _point(self, at: int, block: int) -> None:
        self.words[at] = 8 * block
        self._pointers.append(at)

    def put(self, places: Sequence[int], value: Any, kind: Any) -> None:
        """Write a value's slots to those positions."""
        members = kinds.members_of(kind) if kind else ()
        suitable = [member for member in members if self._suits(value, member)]
        if not suitable and isinstance(value, np.ndarray):
            widened = [
                (own, self._widened(value, own)) for own in members if isinstance(own, Array)
            ]
            for own, array in widened:
                if self._suits(array, own):
                    suitable, value = [own], array
        if not suitable:
            raise ValueError(f"the game keeps {kind or 'nothing'} where it was given {value!r:.60}")
        own = min(suitable, key=lambda member: isinstance(member, Number | Container))
        if isinstance(kind, Either):
            self.words[places[0]] = members.index(own)
            places = [places[at] for at in kind.positions(own)]
        if isinstance(own, Number):
            self.words[places[0]] = self._number(value, own)
        elif isinstance(own, kinds.Member):
            self.words[places[0]] = signed(own.number(value))
        elif isinstance(own, kinds.Foreign):
            self.words[places[0]] = self._census.entries[id(value)].number
        elif isinstance(own, kinds.Tuple):
            for part, item in zip(self._parts(value) or (), own.items, strict=True):
                self.put(places[: len(item.slots)], part, item)
                places = places[len(item.slots) :]
        elif own.slots:
            self.put_pointer(places[0], value, own)
        if isinstance(own, Array):
            sizes = zip(value.shape + value.strides, own.shape + own.strides, strict=True)
            free = [anatomy.offset_of(value), *(size for size, fixed in sizes if fixed is None)]
            for at, size in zip(places[1:], free, strict=True):
                self.words[at] = size

    def _widened(self, array: np.ndarray, kind: Array) -> np.ndarray:
        """Python may have kept a narrower dtype than compiled code does, or other strides."""
        if (
            not np.can_cast(array.dtype, kind.dtype, "same_kind")
            or array.dtype.itemsize > kind.dtype.itemsize
        ):
            return array
        return self._copies.setdefault(
            (id(array), kind.dtype), (array, array.astype(kind.dtype, "C"))
        )[1]

    @staticmethod
    def _parts(value: Any) -> Any:
        return value if isinstance(value, tuple) else anatomy.flat_parts(value)

    @staticmethod
    def _number(value: Any, kind: Number) -> int:
        if not kind.is_float:
            return signed(int(value))
        outer, inner = _FLOAT_FORMATS[kind.code]
        with np.errstate(over="ignore"):
            return struct.unpack(inner, struct.pack(outer, kind.dtype.type(value)))[0]

    def _suits(self, value: Any, kind: Any) -> bool:
        match kind:
            case Number():
                if not anatomy.is_number(int(value) if isinstance(value, int) else value):
                    return False
                if kind.code == "bool":
                    return isinstance(value, bool | np.bool_)
                return kind.is_float or not isinstance(value, float | np.floating)
            case kinds.Word():
                return anatomy.is_word(value)
            case kinds.Static():
                is_ours = any(
                    isinstance(value, c) and isinstance(kind.value, c) for c in (JitGame, Stream)
                )
                return is_ours or kinds.Static(value).key == kind.key
            case kinds.Foreign():
                return id(value) in self._census.entries and self._census.kind_of(value) == kind
            case Array():
                return anatomy.is_array(value) and self._suits_array(value, kind)
            case kinds.Tuple() if type(value) is kind.cls:
                parts = self._parts(value)
                is_alike = len(parts) == len(kind.items)
                return is_alike and (not callable(value) or self._suits(parts[0], kind.items[0]))
        return type(value) is getattr(kind, "cls", None)

    def _suits_array(self, value: np.ndarray, kind: Array) -> bool:
        if value.dtype != kind.dtype or value.ndim != len(kind.shape):
            return False
        for length, stride, *fixed in zip(
            value.shape, value.strides, kind.shape, kind.strides, strict=True
        ):
            if fixed[0] not in (None, length) or (
                length > 1 < value.size and fixed[1] not in (None, stride)
            ):
                return False
        if self._census.is_constant(anatomy.buffer_of(value)):
            return self._census.origin(value) in kind.origins
        listed = [self._census.buffer(origin) for origin in kind.origins - kinds.ARRAY_NOTES]
        return not all(entry and not entry.varies for entry in listed)

    def put_pointer(self, at: int, value: Any, kind: Any) -> None:
        if isinstance(kind, Array):
            value, root = anatomy.buffer_of(value), None
        else:
            root = getattr(kind, "root", None)
        key: Any = str(value) if isinstance(kind, kinds.Word) else id(value)
        if type(value) in (tuple, frozenset):
            key = key, root  # it never changes, so places of unlike kinds may each have their own
        if key in self._heap.addresses:
            self.words[at], found = self._heap.addresses[key]
        elif isinstance(kind, Array):
            if key not in self.made:
                self.made[key] = 0, None, value
                self._buffers.append(value)
            self.words[at], found = value, None
            self._pointers.append(at)
        else:
            if key not in self.made:
                self.made[key] = self._new_block(value, root), root, value
            block, found, _ = self.made[key]
            self._point(at, block)
        if found is not root:
            raise ValueError(
                f"the game never keeps one {root} in both of the places that hold this"
            )

    def _new_block(self, value: Any, kind: Any) -> int:
        if kind is None:
            return self._numbers([stable_hash(value), *map(ord, value)])
        if isinstance(kind, Instance):
            return self.instance(anatomy.fields_of(value), kind)
        block = self.block(tuple(kind.header.values()), 1)
        self._waiting.append(lambda: self._fill_container(block, value, kind))
        return block

    def instance(self, fields: dict[str, Any], kind: Instance) -> int:
        slots, places = kind.layout()
        block = self.block(slots, 1)

        def fill() -> None:
            for name, value in fields.items():
                if name not in places:
                    raise ValueError(f"the game's {kind} has no attribute {name}")
                bit, first, own = places[name]
                self.words[block + bit // 64] = signed(
                    self.words[block + bit // 64] | 1 << bit % 64
                )
                self.put(range(block + first, block + first + len(own.slots)), value, own)

        self._waiting.append(fill)
        return block

    def _numbers(self, numbers: list[int]) -> int:
        block = self.block(WORDS, len(numbers))
        self.words[block:] = numbers
        return block

    def _row(self, kind: Any, room: int, placed: Iterable[tuple[int, Any]]) -> int:
        width = len(slots := kind.slots if kind else ())
        block = self.block(slots, room)
        for at, item in placed:
            self.put(range(block + at * width, block + (at + 1) * width), item, kind)
        return block

    def _fill_container(self, block: int, value: Any, kind: Container) -> None:
        count = len(value)
        header = {"_count": count, "_room": count, "_used": count}
        placed: Iterable[tuple[int, Any]] = enumerate(value)
        if kind.cls in SETS:
            table = self._tables.of(value)
            table = table if table.suits(stable_hash) else table.rebuilt()
            placed, tags = list(zip(table.places, table.items, strict=True)), [0] * table.size
            for at in table.gone:
                tags[at] = GONE
            for at, item in placed:
                tags[at] = tag_of(stable_hash(item))
            header |= {"_room": table.size, "_used": count + len(table.gone)}
            header |= {"_finger": table.finger, "_tags": self._numbers(tags)}
        elif kind.cls in MAPPINGS:
            if kind.cls is collections.defaultdict:
                header["_factory"] = self._row(kind.factory.kind, 1, [(0, value.default_factory)])
            room = header["_room"] = 1 << count.bit_length()
            codes = [stable_hash(key) for key in value]
            header["_tags"] = self._numbers([*map(tag_of, codes), *[0] * (room - count)])
            header["_index"] = self._numbers(dict_index(codes, 2 * room))
            header["_values"] = self._row(kind.values.kind, room, enumerate(value.values()))
        elif kind.cls is collections.deque:
            header["_room"] = 1 << count.bit_length()
            header["_limit"] = -1 if value.maxlen is None else value.maxlen
        header["_items"] = self._row(kind.items.kind, header["_room"], placed)
        for at, (name, slot) in enumerate(kind.header.items(), block):
            if slot == "ptr":
                self._point(at, header[name])
            else:
                self.words[at] = header.get(name, 0)


class Reader(Builder):
    """With `is_live`, an array is a view of compiled code's memory, and otherwise a copy.

    `game` is what the objects get for `self`.
    """

    def __init__(
        self, heap: Heap, tables: SetTables, is_live: bool = False, game: Any = None
    ) -> None:
        super().__init__(tables)
        self._heap, self._is_live, self._game = heap, is_live, game
        self._found: dict[int, Any] = {}
        self.lent: list[tuple[np.ndarray, Sequence[int]]] = []  # each with its pointer and offset

    def value(self, words: Sequence[int], kind: Any) -> Any:
        match kind:
            case Number():
                return self._number(words[0], kind)
            case Either():
                member = kind.members[words[0]]
                return self.value([words[at] for at in kind.positions(member)], member)
            case kinds.Tuple():
                parts = []
                for item in kind.items:
                    parts.append(self.value(words[: len(item.slots)], item))
                    words = words[len(item.slots) :]
                return anatomy.from_parts(kind.cls, parts)
            case kinds.Static() if self._game is not None and isinstance(
                kind.value, JitGame | Stream
            ):
                return self._game if isinstance(kind.value, JitGame) else self._game.rng
            case kinds.Static():
                return kind.value
            case kinds.Member():
                return kind.member(words[0])
            case kinds.Foreign():
                return self._heap.census.by_number[words[0]].value
            case Array():
                return self._array(words, kind)
        return self._block(words[0], kind)

    @staticmethod
    def _number(word: int, kind: Number) -> Any:
        if kind.is_float:
            form = _FLOAT_FORMATS[kind.code][0]
            number = struct.unpack_from(form, struct.pack("<q", word))[0]
            if kind.mixed and number.is_integer() and 0 < abs(number) + (word == 0) < 2**53:
                return int(number)  # Python may use it as an index
        else:
            number = {"bool": bool(word & 1), "int": word, "uint": word % 2**64}[kind.code]
        return kind.dtype.type(number) if kind.numpy else number

    def _array(self, words: Sequence[int], kind: Array) -> np.ndarray:
        free = iter(words[2:])
        shape, strides = (
            [next(free) if size is None else size for size in sizes]
            for sizes in (kind.shape, kind.strides)
        )
        if not self._is_live:
            return anatomy.view_within(
                self._block(words[0], kind), kind.dtype, words[1], shape, strides
            )
        low, high = anatomy.extent(shape, strides, kind.dtype.itemsize)
        memory: Any = (ctypes.c_char * (high - low)).from_address(words[0] + words[1] + low)
        self.lent.append((np.ndarray(shape, kind.dtype, memory, -low, strides), words[:2]))
        return self.lent[-1][0]

    def _block(self, address: int, kind: Any) -> Any:
        if address in self._heap.objects:
            return self._heap.objects[address]
        if address not in self._found:
            count = words_at(address - 8, 1)[0] >> 32
            if isinstance(kind, Array):
                found: Any = np.array(words_at(address, count), np.int64)
            elif isinstance(kind, kinds.Word):
                found = "".join(map(chr, words_at(address, count)[1:]))
            elif isinstance(kind, Instance):
                found = self.instance(kind.cls, lambda: self.fields(address, kind))
            else:
                found = self._container(address, kind.root)
            self._found[address] = found
        return self._found[address]

    def fields(self, address: int, kind: Instance) -> dict[str, Any]:
        slots, places = kind.layout()
        words = words_at(address, len(slots))
        return {
            name: self.value(words[first : first + len(own.slots)], own)
            for name, (bit, first, own) in places.items()
            if words[bit // 64] >> bit % 64 & 1
        }

    def _container(self, address: int, kind: Container) -> Any:
        header = dict(zip(kind.header, words_at(address, len(kind.header)), strict=True))
        room = header["_room"]

        def row(name: str, places: list[int]) -> list[Any]:
            cell = getattr(kind, name[1:])
            width = len(cell.kind.slots) if cell.kind else 0
            words = words_at(header[name], (max(places) + 1) * width) if places else []
            return [self.value(words[at * width : (at + 1) * width], cell.kind) for at in places]

        if kind.cls in kinds.SEQUENCES:
            places = [(header.get("_start", 0) + at) % room for at in range(header["_count"])]
            limit = header.get("_limit", -1)
            items = lambda: row("_items", places)
            return self.sequence(kind.cls, items, None if limit < 0 else limit)
        tags = (
            words_at(header["_tags"], room if kind.cls in SETS else header["_used"]) if room else []
        )
        places = [at for at, tag in enumerate(tags) if tag not in (0, GONE)]
        if kind.cls in SETS:
            gone, finger = [at for at, tag in enumerate(tags) if tag == GONE], header["_finger"]
            return self.set(
                kind.cls, lambda: SetTable(row("_items", places), room, places, gone, finger)
            )
        return self.mapping(
            kind.cls,
            lambda: zip(row("_items", places), row("_values", places), strict=True),
            row("_factory", [0])[0] if "_factory" in header else None,
        )
