"""The blocks of containers and words, on which the library builds their methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from marlcore.compiled.jit.kinds import INT, WORD, Buffer, Container, Kind
from marlcore.compiled.jit.objects.hashing import WORD_FACTOR
from marlcore.compiled.jit.translator import instances
from marlcore.compiled.jit.translator.arithmetic import as_index
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import Size, Value, integer

#: The library's functions for a port that is indexed by a word, for `in` on any iterable, and for
#: a loop over an object that has only a length and an index.
LOOKUP: list[Any] = []


def _new(b: Emitter, kind: Container) -> Value:
    instances.note_made(b, kind)
    return Value(kind, (b.allocate(tuple(kind.header.values()), 1),))


@emits()
def new(b: Emitter, cls: Value) -> Value:
    """A container whose header is all zero. Each place in the game's code has a kind of its own."""
    return _new(b, b.program.container((b.frame.path, b.frame.node), cls.known))


@emits()
def new_like(b: Emitter, model: Value) -> Value:
    return _new(b, model.kind.root)


def list_of(b: Emitter, items: Sequence[Value], node: Any) -> Value:
    made = _new(b, b.program.container((b.frame.path, node or b.frame.node), list))
    for item in items:
        made.kind.root.items.widen(item.kind if item.kind.slots or item.is_known else None)
    buffer = _allocated(b, Buffer(made.kind, "_items"), len(items))
    for at, item in enumerate(items):
        store_item(b, buffer, integer(at), item)
    for name, value in {
        "_items": buffer,
        "_count": integer(len(items)),
        "_room": integer(len(items)),
    }.items():
        set_header(b, made, name, value)
    return made


@emits()
def touch(b: Emitter, container: Value, is_certain: Value | None = None) -> None:
    instances.touch(b, container, is_certain is None or is_certain.known)


def header(b: Emitter, owner: Value, name: str) -> Value:
    kind = Buffer(owner.kind, name) if owner.kind.header[name] == "ptr" else INT
    return b.load(kind, owner.reg, list(owner.kind.header).index(name), f"header {name}")


def set_header(b: Emitter, owner: Value, name: str, value: Value) -> None:
    value = value if owner.kind.header[name] == "ptr" else Value(INT, (str(as_index(b, value)),))
    b.store(value, owner.reg, list(owner.kind.header).index(name), f"header {name}")


def _item_kind(buffer: Buffer) -> Kind | None:
    return buffer.cell.read() if buffer.cell else INT


def _slots(buffer: Buffer) -> tuple[str, ...]:
    return kind.slots if (kind := _item_kind(buffer)) else ()


def _allocated(b: Emitter, kind: Buffer, room: Size) -> Value:
    is_zeroed = "ptr" in _slots(kind) or not kind.cell
    return Value(kind, (b.allocate(_slots(kind), room, is_zeroed),))


def load_item(b: Emitter, buffer: Value, index: Value) -> Value:
    if (kind := _item_kind(buffer.kind)) is None:
        b.fail(IndexError, "nothing is ever put into this container")
    return b.load(kind, buffer.reg, b.mul(index.size, len(kind.slots)), buffer.kind.name)


def store_item(b: Emitter, buffer: Value, index: Value, item: Value) -> None:
    item = instances.admitted(b, buffer.kind.cell, item) if buffer.kind.cell else item
    b.store(item, buffer.reg, b.mul(index.size, len(item.kind.slots)), buffer.kind.name)


@emits(whole=True)
def admit(b: Emitter, buffer: Value, item: Value) -> None:
    """Say what is about to be stored, before memory is taken for it."""
    instances.admitted(b, buffer.kind.cell, item)


@emits()
def grown(b: Emitter, buffer: Value, room: Value, kept: Value | None = None) -> Value:
    """A new buffer like this one, which starts with `kept` of its items."""
    made = _allocated(b, buffer.kind, room.size)
    if kept:
        size = b.mul(kept.size, 8 * len(_slots(buffer.kind)))
        b.copy(made.reg, buffer.reg, size)
    return made


@emits()
def forget(b: Emitter, buffer: Value, index: Value) -> None:
    """Drop the pointers of an item that has gone, which would keep its objects alive."""
    slots = _slots(buffer.kind)
    for at in (at for at, slot in enumerate(slots) if slot == "ptr"):
        first = b.add(b.mul(index.size, len(slots)), at)
        b.store(Value(WORD, ("null",)), buffer.reg, first, buffer.kind.name)


@emits()
def address(b: Emitter, value: Value) -> Value:
    return Value(INT, (b.op(f"ptrtoint ptr {value.reg} to i64"),))


@emits()
def at_address(b: Emitter, number: Value, model: Value) -> Value:
    return Value(model.kind, (b.op(f"inttoptr i64 {number.reg} to ptr"),))


@emits()
def new_word(b: Emitter, length: Value) -> Value:
    return Value(WORD, (b.allocate(("i64",), b.add(length.size, 1), zeroed=False),))


@emits()
def word_length(b: Emitter, word: Value) -> Value:
    if word.is_known:
        return integer(len(word.known))
    return integer(b.add(b.op(f"lshr i64 {b.load(INT, word.reg, -1, 'headers').reg}, 32"), -1))


@emits()
def code_at(b: Emitter, word: Value, index: Value) -> Value:
    """A code point, or at -1 the hash."""
    return b.load(INT, word.reg, b.add(index.size, 1), "text")


@emits()
def set_code(b: Emitter, word: Value, index: Value, code: Value) -> None:
    b.store(code, word.reg, b.add(index.size, 1), "text")


@emits()
def letter(b: Emitter, code: Value) -> Value:
    word, mixed = new_word(b, integer(1)), b.mul(b.op(f"xor i64 {code.reg}, 1"), WORD_FACTOR)
    set_code(b, word, integer(0), code)
    set_code(b, word, integer(-1), Value(INT, (b.op(f"lshr i64 {mixed}, 2"),)))
    return word
