"""Teaches Numba the objects that a game's methods get. Each is one pointer, to the call's table.

Shapes and offsets are compiled in as constants, so an access costs what it would in C.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir as llvm
from numba import from_dtype, typeof, types
from numba.core import cgutils, errors, imputils
from numba.core.typing import signature, templates
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from marlcore._ext import callback_game
from marlcore.compiled.jit import stream
from marlcore.compiled.jit.memory import refusal_to_store
from marlcore.compiled.jit.ports import Constant, Field, Record

_BYTES = llvm.IntType(8).as_pointer()


class Refusal(errors.TypingError):
    """A mistake that we can put in plain words. Numba may wrap it, so `latest` keeps the words."""

    latest: str | None = None

    def __init__(self, advice: str, loc: Any = None, highlighting: bool = False) -> None:
        super().__init__(advice, loc, highlighting)
        Refusal.latest = Refusal.latest or advice


class RecordType(types.Type):
    """`compiled(function)` gives the Numba dispatcher of one of the record's methods."""

    def __init__(self, record: Record, build: str, compiled: Callable[[Any], Any]) -> None:
        self.record, self.build, self.compiled = record, build, compiled
        super().__init__(f"{record.name}#{build}")

    def type_of(self, described: Any) -> Any:
        if isinstance(described, Record):
            return RecordType(described, self.build, self.compiled)
        if isinstance(described, tuple):
            return types.BaseTuple.from_types([self.type_of(own) for own in described])
        if isinstance(described, Constant):
            return typeof(described.value)
        if described.shape:
            return array_type(described)
        is_narrow = described.dtype.kind in "iu" and described.dtype.itemsize < 8
        return types.int64 if is_narrow else from_dtype(described.dtype)  # as Python's int

    def method_type(self, name: str) -> Any:
        return types.Dispatcher(self.compiled(self.record.members[name]))


register_model(RecordType)(models.OpaqueModel)


def array_type(field: Field) -> Any:
    return types.Array(from_dtype(field.dtype), len(field.shape), "C", readonly=not field.writable)


def _address(context: Any, builder: Any, table: Any, field: Field) -> Any:
    pointers = builder.bitcast(table, _BYTES.as_pointer())
    base = builder.load(cgutils.gep_inbounds(builder, pointers, field.pointer))
    base.set_metadata("invariant.load", builder.module.add_metadata([]))  # for the whole call
    element = context.get_data_type(from_dtype(field.dtype)).as_pointer()
    return builder.bitcast(cgutils.gep_inbounds(builder, base, field.offset), element)


def load(context: Any, builder: Any, owner: RecordType, table: Any, described: Any) -> Any:
    """Emit the code that gives the value of a Field, a Constant, a Record or a tuple of them."""
    kind = owner.type_of(described)
    if isinstance(described, Record):
        return table
    if isinstance(described, tuple):
        parts = [load(context, builder, owner, table, own) for own in described]
        return context.make_tuple(builder, kind, parts)
    if isinstance(described, Constant):
        return context.get_constant_generic(builder, kind, described.value)
    address = _address(context, builder, table, described)
    if not described.shape:
        stored = from_dtype(described.dtype)
        return context.cast(builder, context.unpack_value(builder, stored, address), stored, kind)
    size = described.dtype.itemsize
    strides = [size * int(np.prod(described.shape[axis + 1 :])) for axis in range(kind.ndim)]
    shape, strides = (
        [context.get_constant(types.intp, n) for n in own] for own in (described.shape, strides)
    )
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=address, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = RecordType

    def generic_resolve(self, owner: RecordType, name: str) -> Any:  # type: ignore[override]
        record = owner.record
        if name in record.fields:
            return owner.type_of(record.fields[name])
        if name not in record.members:
            raise Refusal(record.lacks(name))
        member, method = record.members[name], owner.method_type(name)
        if isinstance(member, classmethod):
            raise Refusal(f"{name} is a classmethod. Make it a method or a plain function.")
        if isinstance(member, staticmethod):
            return method
        if isinstance(member, property):
            return method.get_call_type(self.context, (owner,), {}).return_type

        class Call(templates.AbstractTemplate):
            key = _method_key(name)

            def generic(self, args: Any, keywords: Any) -> Any:
                return method.get_call_type(self.context, (owner, *args), keywords).as_method()

        return types.BoundFunction(Call, owner)


@functools.cache
def _method_key(name: str) -> Any:
    """Register how a method of that name is called, once for all games."""
    key = RecordType, name

    @lower_builtin(key, RecordType, types.VarArg(types.Any))
    def call(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        return _call(context, builder, called.args[0].method_type(name), called, arguments)

    return key


def _call(context: Any, builder: Any, method: Any, called: Any, arguments: Any) -> Any:
    compiled = method.dispatcher.overloads[tuple(called.args)]
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, called, arguments)


@imputils.lower_getattr_generic(RecordType)
def _get_attribute(context: Any, builder: Any, owner: RecordType, table: Any, name: str) -> Any:
    if name in owner.record.fields:
        return load(context, builder, owner, table, owner.record.fields[name])
    if isinstance(owner.record.members[name], staticmethod):
        return context.get_dummy_value()
    method = owner.method_type(name)
    called = method.get_call_type(context.typing_context, (owner,), {})
    return _call(context, builder, method, called, [table])


@templates.infer
class _Entries(templates.AbstractTemplate):
    """`frame.obs["scan"]` is `frame.obs.scan`, and serves keys that are no names."""

    key = "static_getitem"

    def generic(self, args: Any, keywords: Any) -> Any:
        owner, key = args
        if isinstance(owner, RecordType) and isinstance(key, str) and key in owner.record.fields:
            return signature(owner.type_of(owner.record.fields[key]), *args)
        return None


@lower_builtin("static_getitem", RecordType, types.StringLiteral)
def _get_entry(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
    owner, (table, key) = called.args[0], arguments
    return load(context, builder, owner, table, owner.record.fields[key])


@functools.cache
def storer(name: str) -> Any:
    """The function that stands for `owner.name = value`. An array is overwritten in place."""

    @intrinsic
    def store(typing: Any, owner: Any, value: Any) -> Any:
        if not isinstance(owner, RecordType):
            raise Refusal(f"The attribute {name} of a {owner} cannot be assigned in compiled code.")
        is_number = isinstance(value, types.Number | types.Boolean | types.IntEnumMember)
        is_float = isinstance(getattr(value, "dtype", value), types.Float)
        if refusal := refusal_to_store(owner.record, name, is_float, is_number):
            raise Refusal(refusal)
        field = owner.record.fields[name]
        if not is_number and not isinstance(value, types.Array | types.Sequence):
            raise Refusal(
                f"{owner.record.name}.{name} takes numbers of one type, which a {value} is not."
            )

        def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
            table, given = arguments
            if field.shape:
                target, kind = load(context, builder, owner, table, field), array_type(field)
                is_alike = getattr(value, "layout", None) == "C" and value.ndim == kind.ndim
                fill = _fill_alike if is_alike and value.dtype == kind.dtype else _fill
                context.compile_internal(builder, fill, types.none(kind, value), [target, given])
            else:
                kind, address = from_dtype(field.dtype), _address(context, builder, table, field)
                context.pack_value(
                    builder, kind, context.cast(builder, given, value, kind), address
                )
            return context.get_dummy_value()

        return types.none(owner, value), emit

    return store


def _fill(target: Any, value: Any) -> None:
    target[:] = value


def _fill_alike(target: Any, value: Any) -> None:
    """For two arrays of one type. After `self.array += 1`, they are even the same one."""
    if target.shape == value.shape:
        _move(target, value)  # type: ignore[call-arg]
    else:
        target[:] = value


@intrinsic
def _move(typing: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        to, of = (context.make_array(target)(context, builder, own) for own in arguments)
        cgutils.raw_memmove(builder, to.data, of.data, to.nitems, to.itemsize)
        return context.get_dummy_value()

    return types.none(target, source), emit


def _add_draw(function: Any, result: Any, *more: Any) -> None:
    """Have compiled code call the engine's own generator, so that it draws what Python does."""
    symbol = f"marlcore_{function.__name__}"
    llvmlite.binding.add_symbol(symbol, callback_game.DRAW_ADDRESSES[function.__name__])
    type_callable(function)(
        lambda _: (lambda state, count: result(state, *more)) if more else (lambda state: result)
    )

    @lower_builtin(function, types.Array, *more)
    def call(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        state = context.make_array(called.args[0])(context, builder, arguments[0]).data
        given = [state, *arguments[1:]]
        kind = llvm.FunctionType(context.get_value_type(result), [own.type for own in given])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), given)


_add_draw(callback_game.draw_unit, types.float64)
_add_draw(callback_game.draw_normal, types.float64)
_add_draw(callback_game.draw_below, types.int64, types.int64)


@overload(stream.as_population)
def _as_population(choices):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    is_count = isinstance(choices, types.Integer)
    return (lambda choices: np.arange(choices)) if is_count else (lambda choices: choices)


@overload(stream.size_for)
def _size_for(first, second, size):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    has_array = isinstance(first, types.Array) or isinstance(second, types.Array)
    if has_array and isinstance(size, types.NoneType | types.Omitted):
        return lambda first, second, size: (first + second).shape
    return lambda first, second, size: size


@overload(stream.swap)
def _swap(array, i, j):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    def entries(array, i, j):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        array[i], array[j] = array[j], array[i]

    def rows(array, i, j):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        for place in np.ndindex(array.shape[1:]):
            array[i][place], array[j][place] = array[j][place], array[i][place]

    return entries if getattr(array, "ndim", 1) == 1 else rows


#: The functions of ours that Numba has been taught, and must not compile from their Python form.
TAUGHT = (stream.as_population, stream.size_for, stream.swap)
