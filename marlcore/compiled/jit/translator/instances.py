"""Objects of the user's classes: plain ones, named tuples, and the members of enums."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from marlcore.compiled.jit import rules
from marlcore.compiled.jit.kinds import (
    INT,
    Array,
    Cell,
    Inline,
    Instance,
    Member,
    Mutable,
    Tuple,
    parts_of,
)
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.objects.heap import signed
from marlcore.compiled.jit.translator import dataclass_methods
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.flow import ENDLESS_TYPE, MOST_SLOTS
from marlcore.compiled.jit.translator.values import (
    Breach,
    Mismatch,
    Refusal,
    Value,
    convert,
    flag,
    items_of,
    static,
    tuple_of,
)


def is_simple(value: Any) -> bool:
    """Whether Python can work with it while compiling, and run none of the user's code."""
    if type(value) in (tuple, range, slice):
        return all(
            map(is_simple, value if isinstance(value, tuple) else anatomy.flat_parts(value) or ())
        )
    is_type = (
        isinstance(value, type)
        or type(value).__name__ == "UnionType"
        or (anatomy.is_static(value) and not hasattr(value, "rng") and value is not NotImplemented)
    )
    return is_type or anatomy.is_word(value) or anatomy.is_number(value) or anatomy.is_member(value)


def admitted(b: Emitter, cell: Cell, value: Value) -> Value:
    """A value as the kind of a place that is to keep it."""
    if any(isinstance(part, Inline) for part in parts_of(value.kind)):
        raise Refusal(
            "A generator, or an inner function that uses the variables around it, cannot be kept. "
            "Keep a list, or a method."
        )
    if len(value.kind.slots) > MOST_SLOTS:
        raise Refusal(ENDLESS_TYPE)
    for part in parts_of(value.kind):
        if isinstance(part, Array) and part.origins & b.program.memory.kept_ports:
            raise Breach(
                "The arrays of outcome, frame and reset options last for one call. Keep a .copy()."
            )
    if isinstance(value.kind, Array):
        b.program.sharing.note_kept(b, value)
    cell.widen(value.kind)
    return convert(b.op, value, cell.read())


def note_made(b: Emitter, kind: Mutable) -> None:
    if b.is_observing:
        kind.root.is_observes.set()


def touch(b: Emitter, value: Value, is_certain: bool = True) -> None:
    """It is about to change. Unless that `is_certain` to be meant, it is judged when it happens."""
    if value.is_fresh:
        return
    kind, census = value.kind.root, b.program.census
    if is_certain and value.is_known and census.entries[id(value.known)].is_global:
        raise Breach(rules.READ_ONLY.format(kind))
    if b.is_observing:
        if is_certain and not kind.is_observes.read():
            raise Breach(f"{rules.OBSERVE} Change this {kind} in step or reset.")
        hint = "" if is_certain else " Read a defaultdict with .get()."
        b.require(
            b.lies_in(value.reg, "scratch"),
            RuntimeError,
            f"{rules.OBSERVE} It has changed a {kind} of the env's.{hint}",
        )
        return
    kind.changed.set()
    if kind.is_global.read():
        b.require(
            b.negate(b.lies_in(value.reg, "constants")), TypeError, rules.READ_ONLY.format(kind)
        )


def _flags(b: Emitter, owner: Value, bit: int) -> str:
    return b.load(INT, owner.reg, bit // 64, "which fields").reg


def has_field(b: Emitter, owner: Value, name: str) -> Value:
    if not owner.kind.cell(name).read():
        return flag("false")
    bit = owner.kind.layout()[1][name][0]
    return flag(
        b.op(f"icmp ne i64 {b.op(f'and i64 {_flags(b, owner, bit)}, {signed(1 << bit % 64)}')}, 0")
    )


def load_field(
    b: Emitter, owner: Value, name: str, fallback: Callable[[], Value] | None = None
) -> Value:
    """`fallback` gives the class's value, for an object that has none of its own."""
    kind = owner.kind
    lacking = lambda: b.fail(AttributeError, f"this {kind} has no attribute {name} yet")
    if owner.is_known:
        fields = anatomy.fields_of(owner.known)
        return b.constant(fields[name]) if name in fields else (fallback or lacking)()

    def load() -> Value:
        _, first, own = kind.layout()[1][name]
        return b.load(own, owner.reg, first, f"field {name}")

    if fallback:
        return b.choose(has_field(b, owner, name).reg, load, fallback)
    b.unless(has_field(b, owner, name).reg, lacking)
    return load()


def store_field(b: Emitter, owner: Value, name: str, value: Value) -> None:
    touch(b, owner)
    value = admitted(b, owner.kind.cell(name), value)
    bit, first, _ = owner.kind.layout()[1][name]
    flags = b.op(f"or i64 {_flags(b, owner, bit)}, {signed(1 << bit % 64)}")
    b.store(Value(INT, (flags,)), owner.reg, bit // 64, "which fields")
    b.store(value, owner.reg, first, f"field {name}", owner.is_fresh)


def is_class_value(cls: Any, name: str) -> bool:
    """Whether a dataclass's annotation is a ClassVar or an InitVar, and so no field."""
    return all(own.name != name for own in dataclasses.fields(cls))


def _blank(b: Emitter, cls: type) -> Value:
    note_made(b, kind := b.program.census.instance(cls))
    return Value(kind, (b.allocate(kind.layout()[0], 1),), is_fresh=True)


def new_instance(
    b: Emitter, cls: Any, arguments: Sequence[Value], keywords: dict[str, Value]
) -> Value:
    if inspect.isabstract(cls):
        raise Mismatch(f"{cls.__name__} is abstract.")
    made = _blank(b, cls)
    if cls is SimpleNamespace:
        for name, value in keywords.items():
            store_field(b, made, name, value)
    else:
        b.apply(b.call(getattr, made, "__init__"), arguments, keywords)
    return Value(made.kind, made.regs)


@emits()
def blank_like(b: Emitter, model: Value) -> Value:
    return _blank(b, model.kind.cls)


@emits(whole=True)
def copy_fields(b: Emitter, target: Value, source: Value, change: Value, *more: Value) -> Value:
    """Give a blank object `change(field, *more)` for each field of another."""
    for name, cell in list(source.kind.fields.items()):
        if cell.read():
            value = lambda name=name: b.call(change, load_field(b, source, name), *more)
            b.choose(
                has_field(b, source, name).reg,
                lambda name=name, value=value: store_field(b, target, name, value()),  # type: ignore[misc]
            )
    source.kind.layout()
    return Value(target.kind, target.regs)


@emits(dataclasses.replace, whole=True)
def replaced(b: Emitter, models: Value, /, **changes: Value) -> Value:
    def emit(model: Value) -> Value:
        cls: Any = getattr(model.kind, "cls", None)
        if not anatomy.is_named_tuple(cls) and not dataclasses.is_dataclass(cls):
            b.mismatch(f"A {model.kind} is no dataclass.", model)
        names = getattr(cls, "_fields", None) or [
            own.name for own in dataclasses.fields(cls) if own.init
        ]
        kept = {name: b.call(getattr, model, name) for name in names if name not in changes}
        return b.apply(static(cls), [], kept | changes)

    return b.dispatch(models, emit)


@emits()
def field_names(b: Emitter, value: Value) -> Value:
    """Those of a dataclass's object, or None for any other value."""
    if not isinstance(value.kind, Instance) or not dataclasses.is_dataclass(value.kind.cls):
        return static(None)
    return tuple_of([b.constant(own.name) for own in dataclasses.fields(value.kind.cls)])


@emits()
def named_parts(b: Emitter, named: Value) -> Value:
    """A named tuple's `_asdict`."""
    return b.call(dict, **dict(zip(named.kind.cls._fields, items_of(named), strict=True)))


def new_named_tuple(
    b: Emitter, cls: Any, arguments: Sequence[Value], keywords: dict[str, Value]
) -> Value:
    bases = cls.__mro__[: cls.__mro__.index(tuple)]
    if any("__new__" in vars(base) and "_fields" not in vars(base) for base in bases):
        raise Refusal(f"{cls.__name__} has its own __new__. Make it in a function instead.")
    try:
        parts = cls(*arguments, **keywords)
    except TypeError as error:
        raise Mismatch(f"The arguments of this call do not fit {cls.__name__}: {error}.") from None
    return tuple_of([b.constant(part) for part in parts], cls)


def member_table(b: Emitter, member: Value, function: Callable[[Any], Any]) -> Value:
    """`function(member)`, which Python answers for each member while compiling."""
    kind = member.kind
    if member.is_known:
        return b.constant(function(member.known))
    if issubclass(kind.cls, enum.Flag):
        raise Refusal("Of a flag, only its int can be used here.")
    cases = [(b.target(), own) for own in kind.cls]
    b.switch_to(member.reg, {signed(kind.number(own)): target for target, own in cases})
    return b.merge([(target, lambda own=own: b.constant(function(own))) for target, own in cases])


@emits()
def as_word(b: Emitter, value: Value) -> Value:
    """A member of an enum of strings as its string. Any other value stays as it is."""
    if isinstance(value.kind, Member) and issubclass(value.kind.cls, str):
        return member_table(b, value, lambda own: own.value)
    return value


def member_of(b: Emitter, cls: Any, values: Value) -> Value:
    """`cls(value)`."""
    b.constant(next(iter(cls)))
    kind, words = Member(cls), f"this is no valid {cls.__name__}"

    def emit(value: Value) -> Value:
        if value.kind == kind:
            return value
        tests = [b.truth(b.call(operator.eq, value, own.value)) for own in cls]
        if kind.is_int and issubclass(cls, enum.Flag):
            return Value(kind, b.call(int, value).regs)
        b.require(functools.reduce(b.either, tests), ValueError, words)
        number: Any = 0
        for test, own in list(zip(tests, cls, strict=True))[::-1]:
            number = b.select(test, signed(kind.number(own)), number)
        if isinstance(number, int):
            return b.constant(kind.member(number))
        return Value(kind, b.call(int, value).regs if kind.is_int else (number,))

    return b.dispatch(values, emit)


@emits()
def position_of(b: Emitter, member: Value) -> Value:
    return Value(INT, member.regs)


@emits()
def is_instance(b: Emitter, value: Value) -> Value:
    """Whether it is an object of a plain class."""
    return b.constant(isinstance(value.kind, Instance))


@emits()
def member_table_of(b: Emitter, member: Value, function: Value) -> Value:
    return member_table(b, member, function.known)


@emits()
def own_hash(b: Emitter, value: Value) -> Value:
    """The `__hash__` of the user's class, if it has one."""
    cls = getattr(value.kind, "cls", None) if isinstance(value.kind, Instance | Tuple) else None
    base = next((own for own in getattr(cls, "__mro__", ()) if "__hash__" in vars(own)), None)
    method = base and (dataclass_methods.readable(base, "__hash__") or vars(base)["__hash__"])
    return static(method if inspect.isfunction(method) else None)


@emits()
def signed_bits(b: Emitter, number: Value) -> Value:
    return Value(INT, number.regs)
