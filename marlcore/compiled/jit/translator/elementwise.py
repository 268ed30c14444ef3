"""Array expressions. One of several operators is a single loop, with no array in between."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.compiled.jit.kinds import WORD, Array, Inline, Number
from marlcore.compiled.jit.objects.anatomy import LETTER
from marlcore.compiled.jit.translator import arithmetic, arrays
from marlcore.compiled.jit.translator.arrays import Index
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import NOTHING, Mismatch, Size, Value, geometry

OF_OPERATOR = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.pow: np.power, operator.lshift: np.left_shift, operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.lt: np.less,
    operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute,
}  # fmt: skip
SHAPES = "these shapes cannot be broadcast together"


@dataclass(frozen=True, eq=False)
class Expression(Inline):
    """An array that has no memory yet. Each entry is `kernel` of those of the operands."""

    dtype: np.dtype
    shape: Index
    kernel: Callable[..., Value]
    operands: Sequence[Value]

    def __str__(self) -> str:
        return f"array({self.dtype}, {len(self.shape)}d)"


def shape_of(value: Value) -> Index:
    return geometry(value)[0] if isinstance(value.kind, Array) else getattr(value.kind, "shape", ())


def leaves(value: Value) -> list[Value]:
    """The arrays that it reads."""
    if isinstance(value.kind, Expression):
        return [leaf for own in value.kind.operands for leaf in leaves(own)]
    return [value] if isinstance(value.kind, Array) else []


def operand(b: Emitter, value: Value) -> Value:
    value = arithmetic.as_number(value)
    is_ready = isinstance(value.kind, Number | Array | Expression) or value.kind == WORD
    return value if is_ready else arrays.as_array(b, value)


def broadcast(b: Emitter, shapes: Sequence[Index]) -> list[Size]:
    found: list[Size] = []
    for axis in range(-max(map(len, shapes)), 0):
        lengths = list(
            dict.fromkeys(own[axis] for own in shapes if len(own) >= -axis and own[axis] != 1)
        )
        length: Any = next((own for own in lengths if isinstance(own, int)), None)
        if length is None:
            length = 1
            for own in lengths:
                length = b.select(b.equal(length, 1), own, length)
        for own in lengths:
            b.require(b.either(b.equal(own, length), b.equal(own, 1)), ValueError, SHAPES)
        found.append(length)
    return found


def entry(b: Emitter, value: Value, shape: Index, index: Index) -> Value:
    """Its entry at an index of `shape`, to which it broadcasts."""
    if isinstance(value.kind, Expression):
        result = value.kind.kernel(*(entry(b, own, shape, index) for own in value.kind.operands))
        is_alike = result.kind == WORD or result.kind.dtype.kind.replace(
            "u", "i"
        ) == value.kind.dtype.kind.replace("u", "i")
        return result if is_alike else arrays.as_dtype(b, result, value.kind.dtype)
    if not isinstance(value.kind, Array):
        return value
    offset: Size = 0
    for length, stride, wanted, at in zip(
        *(own[::-1] for own in (*geometry(value), shape, index)), strict=False
    ):
        step = stride if length == wanted else b.select(b.equal(length, 1), 0, stride)
        offset = b.add(offset, b.mul(at, step))
    return arrays.load_entry(b, value, offset)


def computed(b: Emitter, value: Value) -> Value:
    kind = value.kind
    made = arrays.filled(
        b, kind.dtype, kind.shape, lambda index: entry(b, value, kind.shape, index)
    )
    return (
        arrays.resized(b, made)
        if any("resized" in own.kind.origins for own in leaves(value))
        else made
    )


def expression(
    b: Emitter, dtype: np.dtype, kernel: Callable[..., Value], operands: Sequence[Value]
) -> Value:
    if not (shape := broadcast(b, [shape_of(own) for own in operands])):
        return arrays.as_dtype(b, kernel(*operands), dtype)
    return Value(Expression(b.frame.node, dtype, shape, kernel, operands))


def dtypes_of(operands: Sequence[Value]) -> list[np.dtype]:
    """Integers take the type of the floats beside them, and Python's that of a uint64."""
    dtypes = [LETTER if own.kind == WORD else own.kind.dtype for own in operands]
    if floats := [own for own in dtypes if own.kind == "f"]:
        return [own if own.kind in "fU" else np.result_type(*floats) for own in dtypes]
    is_python = lambda own: (
        isinstance(own.kind, Number) and own.kind.code == "int" and not own.kind.numpy
    )
    has_widest = np.dtype("u8") in dtypes
    return [
        np.dtype("u8") if has_widest and is_python(v) else d
        for v, d in zip(operands, dtypes, strict=True)
    ]


def _result_dtype(ufunc: np.ufunc, operands: Sequence[Value]) -> np.dtype:
    dtypes = dtypes_of(operands)
    try:
        dtype = (
            ufunc.resolve_dtypes((*dtypes, None))[-1]
            if LETTER not in dtypes
            else ufunc(*(np.zeros(1, own) for own in dtypes)).dtype
        )
    except TypeError:
        raise Mismatch(
            f"NumPy has no {ufunc.__name__} for {' and '.join(map(str, dtypes))}."
        ) from None
    is_small = ufunc is np.divide and all(own.itemsize <= 2 for own in dtypes)
    return np.dtype("f4") if dtype == "f2" or is_small else dtype


def register(ufunc: np.ufunc, kernel: Callable[..., Value]) -> None:
    """`kernel(b, *entries)` emits the ufunc for single numbers."""

    @emits(ufunc, lazy=True)
    def emit(b: Emitter, *given: Value, out: Value = NOTHING, where: Value | None = None) -> Value:
        if not ufunc.nin <= len(given) <= ufunc.nin + 1:
            raise Mismatch(f"{ufunc.__name__} takes {ufunc.nin} arguments.")
        operands, out = [operand(b, own) for own in given[: ufunc.nin]], [*given, out][ufunc.nin]
        result = expression(
            b, _result_dtype(ufunc, operands), functools.partial(kernel, b), operands
        )
        if where is not None:
            if out.is_none:
                raise Mismatch("With where, give out too, for the entries that are left out.")
            result = b.call(np.where, where, result, out)
        return result if out.is_none else b.call(STORE[0], out, result)


#: What stores a ufunc's result in its `out`.
STORE: list[Any] = []


def _operator_kernel(op: Any, b: Emitter, *values: Value) -> Value:
    if any(own.kind == WORD for own in values):
        return b.call(op, *values)
    if len(values) == 2:
        return arithmetic.binary(b, op, *values, is_quiet=True)
    (x,) = values
    return arithmetic.unary(
        b, op, Value(Number("bool", True), x.regs) if x.kind.code == "bool" else x
    )


for _op, _ufunc in OF_OPERATOR.items():
    register(_ufunc, functools.partial(_operator_kernel, _op))


def kernel_of(*ufuncs: np.ufunc) -> Callable[[Any], Any]:
    """Register a function of the library, which takes single numbers."""

    def register_all(function: Any) -> Any:
        for ufunc in ufuncs:
            register(ufunc, lambda b, *values: b.call(function, *values))
        return function

    return register_all


@emits(np.where, lazy=True)
def _where(b: Emitter, test: Value, yes: Value | None = None, no: Value | None = None) -> Value:
    if yes is None or no is None:
        return b.call(np.nonzero, test)
    operands = [operand(b, own) for own in (test, yes, no)]
    if any(own.kind == WORD or own.kind.dtype == LETTER for own in operands):
        raise Mismatch("np.where takes numbers here, and no letters.")
    dtype = np.result_type(*(own.kind.dtype for own in operands[1:]))
    kernel = lambda *own: arrays.as_dtype(b, arithmetic.picked(b, *own), dtype)
    return expression(b, dtype, kernel, operands)


@emits(np.clip, lazy=True)
def _clip(
    b: Emitter,
    a: Value,
    a_min: Value = NOTHING,
    a_max: Value = NOTHING,
    out: Value = NOTHING,
    min: Value = NOTHING,
    max: Value = NOTHING,
) -> Value:
    limits = {
        np.maximum: min if a_min.is_none else a_min,
        np.minimum: max if a_max.is_none else a_max,
    }
    given = {ufunc: operand(b, own) for ufunc, own in limits.items() if not own.is_none}
    operands = [first := operand(b, a), *given.values()]
    is_kept = first.kind.dtype.kind == "f" or (
        all(isinstance(own.kind, Number) and not own.kind.is_float for own in given.values())
        and first.kind.dtype.kind != "b"
    )
    dtype = first.kind.dtype if is_kept else np.result_type(*(own.kind.dtype for own in operands))

    def kernel(x: Value, *bounds: Value) -> Value:
        for ufunc, bound in zip(given, bounds, strict=True):
            x = b.call(ufunc, x, bound)
        return arrays.as_dtype(b, x, dtype)

    result = expression(b, dtype, kernel, operands)
    return result if out.is_none else b.call(STORE[0], out, result)


@emits(lazy=True)
def mapped(b: Emitter, function: Value, dtype: Value, *given: Value) -> Value:
    """`function` of the entries of arrays, which are broadcast."""
    kernel = lambda *own: b.call(function, *own)
    return expression(b, arrays.dtype_of(dtype), kernel, [operand(b, own) for own in given])


def _scalar_type(cls: type) -> None:
    @emits(cls)
    def emit(b: Emitter, value: Value) -> Value:
        if cls in (np.int8, np.int16, np.int32, np.int64, np.intc, np.longlong) and getattr(
            value.kind, "is_float", False
        ):
            value = arithmetic.to_int(b, value)
        return arrays.as_array(b, value, b.constant(cls))


for _code in "?bBhHiIlLqQfd":
    _scalar_type(np.dtype(_code).type)
