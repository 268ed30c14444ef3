"""Operators on single numbers. They mean what Python's do, but for rounding and overflow."""

from __future__ import annotations

import contextlib
import operator
from dataclasses import replace
from typing import Any

from marlcore.compiled.jit.kinds import FLOAT, INT, Member, Number, Word, join
from marlcore.compiled.jit.objects.anatomy import is_number
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import (
    UNKNOWN,
    ZERO,
    Mismatch,
    Refusal,
    Size,
    Value,
    cast,
    flag,
    integer,
    literal,
    number,
)

#: The predicates of LLVM for signed integers and for floats.
COMPARISONS = {
    operator.eq: ("eq", "oeq"), operator.ne: ("ne", "une"), operator.lt: ("slt", "olt"),
    operator.le: ("sle", "ole"), operator.gt: ("sgt", "ogt"), operator.ge: ("sge", "oge"),
}  # fmt: skip
_PLAIN = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_INTRINSICS = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma")
#: (An operator, whether it is for floats) -> the library's function for it.
LONG_FORMS: dict[tuple[Any, bool], Any] = {}
_FLOAT_INDEX = "An index is a float. Divide with // rather than /, or convert it with int()."
_BOOL_SUM = (
    "NumPy takes the sum of two of its bools as their `or`, and has no difference of them. To "
    "count, write int() round one; or else use |."
)


def as_number(value: Value) -> Value:
    """A member of an IntEnum as its int. Any other value stays as it is."""
    if isinstance(value.kind, Member) and value.kind.is_int:
        return Value(INT, value.regs, int(value.known) if value.is_known else UNKNOWN)
    return value


def as_kind(b: Emitter, value: Value, kind: Number) -> Value:
    is_same = value.is_known and value.kind.code == kind.code and value.kind.numpy == kind.numpy
    return Value(kind, (cast(b.op, value, kind),), value.known if is_same else UNKNOWN)


def as_index(b: Emitter, value: Value, advice: str = _FLOAT_INDEX) -> Size:
    value = as_number(value)
    if not isinstance(value.kind, Number):
        is_word = isinstance(value.kind, Word)
        hint = " Find an agent by its slot, as in actions[0]." * is_word
        b.mismatch(f"A whole number is needed here, not a {value.kind}.{hint}", value)
    if not value.kind.is_float:
        return (
            int(value.known)
            if value.is_known and abs(value.known) < 2**63
            else cast(b.op, value, INT)
        )
    if not value.kind.mixed:
        raise Mismatch(advice)
    back = cast(b.op, Value(INT, (whole := cast(b.op, value, INT),)), value.kind)
    b.require(b.op(f"fcmp oeq {value.kind.slots[0]} {back}, {value.reg}"), TypeError, advice)
    return whole


@emits(operator.index)
def whole(b: Emitter, value: Value) -> Value:
    return integer(as_index(b, value))


def _common(x: Number, y: Number) -> Number:
    codes = {x.code, y.code}
    is_small = lambda own: own.code in ("bool", "float32") or own.narrow[1:] in ("1", "2")
    if x.is_float or y.is_float:
        code = "float32" if is_small(x) and is_small(y) else "float"
    else:
        is_signed = any(own.numpy and own.dtype.kind == "i" for own in (x, y))
        code = "uint" if "uint" in codes and not is_signed else "int"
    numpy = True if x.numpy or y.numpy else None if None in (x.numpy, y.numpy) else False
    mixed = code[0] == "f" and all(own.mixed or not own.is_float for own in (x, y))
    return Number(code, numpy, mixed)


def binary(b: Emitter, op: Any, x: Value, y: Value, is_quiet: bool = False) -> Value:
    """`is_quiet` is for arrays, whose division by zero does not raise."""
    if x.is_known and y.is_known and (folded := _folded(op, x.known, y.known)):
        return folded
    kind = _common(x.kind, y.kind)
    if op in COMPARISONS:
        return flag(_compare(b, op, x, y, kind), kind.numpy)
    if x.kind.code == y.kind.code == "bool":
        how = _BITWISE.get(op) or (is_quiet and {operator.add: "or", operator.mul: "and"}.get(op))
        if how:
            return flag(b.op(f"{how} i1 {x.reg}, {y.reg}"), kind.numpy)
        if (op is operator.add and kind.numpy is not False) or (op is operator.sub and kind.numpy):
            raise Refusal(_BOOL_SUM)
    if op is operator.pow:
        return _power(b, x, y, kind, is_quiet)
    if op in _BITWISE or op in (operator.lshift, operator.rshift):
        if kind.is_float:
            x, y = (integer(as_index(b, own, "Floats have no bits to work on.")) for own in (x, y))
            kind = INT
        return _bitwise(b, op, as_kind(b, x, kind), as_kind(b, y, kind))
    if op is operator.truediv:
        kind = Number(kind.code if kind.is_float else "float", kind.numpy)
    first, second, (slot,) = cast(b.op, x, kind), cast(b.op, y, kind), kind.slots
    if op in _PLAIN:
        return Value(kind, (b.op(f"{'f' * kind.is_float}{_PLAIN[op]} {slot} {first}, {second}"),))
    if op is operator.matmul:
        raise Mismatch("@ needs arrays.")
    if not is_quiet:
        b.check(truth(b, y), ZeroDivisionError, "division by zero")
    if op is operator.truediv:
        return Value(kind, (b.op(f"fdiv {slot} {first}, {second}"),))
    if kind.is_float:
        return as_kind(
            b, b.call(LONG_FORMS[op, True], Value(kind, (first,)), Value(kind, (second,))), kind
        )
    return Value(kind, (_divide(b, op, first, int(y.known) if y.is_known else second, kind),))


def _folded(op: Any, x: Any, y: Any) -> Value | None:
    is_plain = {type(x), type(y)} <= {bool, int, float}
    if op in (operator.pow, operator.lshift):  # a float's power is left to round as it does in play
        is_plain &= float not in (type(x), type(y)) and 0 <= y <= 64
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        if is_plain and is_number(result := op(x, y)):
            return number(result)
    return None


def _compare(b: Emitter, op: Any, x: Value, y: Value, kind: Number) -> str:
    first, second = cast(b.op, x, kind), cast(b.op, y, kind)
    if kind.is_float:
        return b.op(f"fcmp {COMPARISONS[op][1]} {kind.slots[0]} {first}, {second}")
    if "uint" not in (x.kind.code, y.kind.code):
        return b.op(f"icmp {COMPARISONS[op][0]} i64 {first}, {second}")
    first, second = (
        b.op(f"{'zext' if own.kind.code == 'uint' else 'sext'} i64 {reg} to i128")
        for own, reg in ((x, first), (y, second))
    )
    return b.op(f"icmp {COMPARISONS[op][0]} i128 {first}, {second}")


def _bitwise(b: Emitter, op: Any, x: Value, y: Value) -> Value:
    if op in _BITWISE:
        return Value(x.kind, (b.op(f"{_BITWISE[op]} i64 {x.reg}, {y.reg}"),))
    b.check(b.op(f"icmp sge i64 {y.reg}, 0"), ValueError, "negative shift count")
    is_small = b.op(f"icmp ult i64 {y.reg}, 64")
    how = "shl" if op is operator.lshift else "lshr" if x.kind.code == "uint" else "ashr"
    shifted = b.op(f"{how} i64 {x.reg}, {b.select(is_small, y.reg, 63)}")
    return Value(x.kind, (str(shifted if how == "ashr" else b.select(is_small, shifted, 0)),))


def _divide(b: Emitter, op: Any, x: str, y: Size, kind: Number) -> str:
    """`//` or `%`. The processor never gets a divisor that it could trap on."""
    is_remainder = op is operator.mod
    if isinstance(y, int) and 0 < y < 2**63 and not y & (y - 1) and kind.code == "int":
        return b.op(
            f"and i64 {x}, {y - 1}" if is_remainder else f"ashr i64 {x}, {y.bit_length() - 1}"
        )
    y = literal(y, kind) if isinstance(y, int) else y
    if kind.code == "uint":
        safe = b.select(is_zero := b.op(f"icmp eq i64 {y}, 0"), 1, y)
        return str(
            b.select(is_zero, 0, b.op(f"{'urem' if is_remainder else 'udiv'} i64 {x}, {safe}"))
        )
    is_odd_one = b.op(f"icmp ule i64 {b.add(y, 1)}, 1")  # 0 or -1
    safe = b.select(is_odd_one, 1, y)
    rest = b.op(f"srem i64 {x}, {safe}")
    is_opposite = b.op(f"icmp slt i64 {b.op(f'xor i64 {rest}, {safe}')}, 0")
    is_short = b.both(is_opposite, b.op(f"icmp ne i64 {rest}, 0"))
    if is_remainder:
        return str(b.add(rest, b.select(is_short, safe, 0)))
    quotient = b.add(b.op(f"sdiv i64 {x}, {safe}"), b.select(is_short, -1, 0))
    return str(b.select(is_odd_one, b.mul(x, y), quotient))


def _power(b: Emitter, x: Value, y: Value, kind: Number, is_quiet: bool) -> Value:
    if y.kind.is_float or (is_quiet and kind.is_float and y.known != 2):
        kind = replace(kind, mixed=False) if not y.kind.mixed else kind
        x, y = as_kind(b, x, kind), as_kind(b, y, kind)
        result = libm(b, b.constant("pow"), x, y)
        return as_kind(b, result if is_quiet else b.call(LONG_FORMS[pow, True], x, y, result), kind)
    if x.kind.is_float:
        kind = replace(kind, code=x.kind.code)
    elif y.is_known and y.known < 0 and not is_quiet:
        kind = Number("float", kind.numpy)
    x = as_kind(b, x, kind)
    if y.is_known and y.known == 2:
        return binary(b, operator.mul, x, x)
    return as_kind(b, b.call(LONG_FORMS[pow, False], x, as_kind(b, y, INT)), kind)


def unary(b: Emitter, op: Any, x: Value) -> Value:
    kind = x.kind
    if kind.code == "bool" and op is operator.invert:
        if not kind.numpy:
            raise Refusal("~ makes -1 or -2 of Python's bools. Use `not`.")
        return flag(b.negate(x.reg), True)
    if x.is_known and not kind.numpy and not kind.is_float and is_number(op(x.known)):
        return number(op(x.known))
    if op is operator.invert:
        mask = 2 ** (8 * kind.dtype.itemsize) - 1 if kind.narrow[:1] == "u" else -1
        reg = b.op(f"xor i64 {as_index(b, x, 'Floats have no bits to work on.')}, {mask}")
        return Value(INT if kind.is_float else kind, (reg,))
    if x.is_known and kind == FLOAT:
        return number(op(x.known))
    kind = Number("int" if kind.code == "bool" else kind.code, kind.numpy, kind.mixed)
    reg = cast(b.op, x, kind)
    if op is operator.pos or (op is abs and kind.code == "uint"):
        return Value(kind, (reg,))
    if kind.is_float and op is abs:
        return Value(kind, libm(b, b.constant("fabs"), x).regs)
    if kind.is_float:
        return Value(kind, (b.op(f"fneg {kind.slots[0]} {reg}"),))
    text = f"call i64 @llvm.abs.i64(i64 {reg}, i1 false)" if op is abs else f"sub i64 0, {reg}"
    return Value(kind, (b.op(text),))


def truth(b: Emitter, x: Value) -> str:
    if x.is_known:
        return "true" if x.known else "false"
    return cast(b.op, x, Number("bool"))


def to_int(b: Emitter, x: Value) -> Value:
    """Like `int`, which refuses NaN and the infinities."""
    if x.kind.is_float:
        size = libm(b, b.constant("fabs"), as_kind(b, x, FLOAT)).reg

        def refuse() -> None:
            is_number = b.op(f"fcmp ord double {size}, {ZERO['double']}")
            b.require(is_number, ValueError, "cannot convert float NaN to integer")
            b.fail(OverflowError, "this float is too large for an integer of 64 bits")

        if b.program.is_checked:
            b.unless(b.op(f"fcmp olt double {size}, {literal(2.0**63, FLOAT)}"), refuse)
            return Value(INT, (b.op(f"fptosi {x.kind.slots[0]} {x.reg} to i64"),))
    return Value(Number("uint") if x.kind.code == "uint" else INT, (cast(b.op, x, INT),))


@emits()
def libm(b: Emitter, name: Value, *arguments: Value) -> Value:
    """C's function of that name, for floats of 32 bits if all the arguments are such."""
    numbers = [as_number(own) for own in arguments]
    if not all(isinstance(own.kind, Number) for own in numbers):
        kinds = " and ".join(str(own.kind) for own in numbers)
        b.mismatch(
            f"This function takes single numbers, not {kinds}. NumPy's takes arrays.", *numbers
        )
    is_narrow = all(own.kind.code == "float32" for own in numbers)
    kind = Number("float32", True) if is_narrow else FLOAT
    listed = ", ".join(f"{kind.slots[0]} {cast(b.op, own, kind)}" for own in numbers)
    if name.known in _INTRINSICS:
        symbol = f"llvm.{name.known}.f{32 if is_narrow else 64}"
    else:
        symbol = f"libm.{name.known}{'f' * is_narrow}"
    return Value(kind, (b.op(f"call {kind.slots[0]} @{symbol}({listed})"),))


@emits()
def like(b: Emitter, value: Value, model: Value) -> Value:
    """A number as the kind of another."""
    return as_kind(b, as_number(value), as_number(model).kind)


@emits()
def bits_of(b: Emitter, value: Value) -> Value:
    return Value(INT, (b.op(f"bitcast double {cast(b.op, value, FLOAT)} to i64"),))


@emits()
def is_numpy(b: Emitter, value: Value) -> Value:
    """Whether it is certain to be NumPy's scalar."""
    return b.constant(bool(as_number(value).kind.numpy))


@emits()
def is_pythons(b: Emitter, value: Value) -> Value:
    """Whether it is certain to be Python's number of its kind."""
    kind = value.kind
    return b.constant(isinstance(kind, Number) and kind.numpy is False and not kind.mixed)


@emits()
def is_float(b: Emitter, value: Value) -> Value:
    return b.constant(isinstance(value.kind, Number) and value.kind.is_float)


@emits()
def picked(b: Emitter, test: Value, yes: Value, no: Value) -> Value:
    """`yes if test else no` for numbers, without a branch."""
    both = as_number(yes), as_number(no)
    kind = join(*(own.kind for own in both))
    first, second = (cast(b.op, own, kind) for own in both)
    slot = kind.slots[0]
    return Value(kind, (b.op(f"select i1 {b.truth(test)}, {slot} {first}, {slot} {second}"),))


@emits()
def is_plain_int(b: Emitter, value: Value) -> Value:
    return b.constant(
        isinstance(value.kind, Number) and value.kind.code == "int" and not value.kind.mixed
    )
