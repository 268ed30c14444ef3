"""What a Python value is made of, as far as a game is concerned."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import enum
import functools
import inspect
import logging
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any

import numpy as np

from marlcore._ext.callback_game import draw_unit
from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.code import is_library
from marlcore.compiled.jit.kinds import LONGEST_FLAT_TUPLE, MAPPINGS, SEQUENCES, SETS
from marlcore.compiled.jit.ports import Record
from marlcore.compiled.jit.stream import Stream

CONTAINERS = (*SEQUENCES, *SETS, *MAPPINGS)
LETTER = np.dtype("U1")  # the entries of a text map that was made an array
_STATIC = (
    type,
    FunctionType,
    BuiltinFunctionType,
    ModuleType,
    UnionType,
    np.dtype,
    JitGame,
    Stream,
    Record,
    logging.Logger,
    type(draw_unit),
)


def is_plain_dtype(dtype: np.dtype) -> bool:
    is_float = dtype.kind == "f" and dtype.itemsize in (4, 8)
    return dtype.isnative and (dtype.kind in "biu" or is_float)


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return is_plain_dtype(value.dtype)
    return type(value) in (float, bool) or (type(value) is int and -(2**63) <= value < 2**64)


def is_word(value: Any) -> bool:
    return type(value) in (str, np.str_)


def is_member(value: Any) -> bool:
    """A flag's combinations are no members that could be counted, unless they are ints."""
    return isinstance(value, enum.Enum) and (
        isinstance(value, int) or not isinstance(value, enum.Flag)
    )


def is_array(value: Any) -> bool:
    if type(value) not in (np.ndarray, np.memmap) or not value.flags.aligned:
        return False
    return (is_plain_dtype(value.dtype) or value.dtype == LETTER) and buffer_of(value).flags.forc


def is_static(value: Any) -> bool:
    """Whether it is a thing such as None, a function or a class, which code can only name."""
    if value is None or value is ... or value is NotImplemented or isinstance(value, _STATIC):
        return True
    is_wrapper = hasattr(type(value), "py_func") or type(value).__module__.startswith("numba.")
    return (
        callable(value)
        and (is_wrapper or is_library(type(value)))
        and type(value) is not MethodType
    )


@functools.lru_cache(1024)
def _is_plain_class(cls: type) -> bool:
    is_frozen = dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    hooks = {"__getattr__", "__getattribute__", "__new__"} | (
        set() if is_frozen else {"__setattr__"}
    )
    for base in cls.__mro__:
        if base in (object, SimpleNamespace, argparse.Namespace, JitGame):
            continue
        if hooks & vars(base).keys() or not base.__flags__ & 1 << 9:  # the flag of a Python class
            return False
    return not issubclass(cls, JitGame) and (
        cls in (object, SimpleNamespace, argparse.Namespace) or not is_library(cls)
    )


def is_plain_class(cls: Any) -> bool:
    """Whether its objects are nothing but their attributes."""
    return _is_plain_class(cls)


def is_named_tuple(cls: Any) -> bool:
    return inspect.isclass(cls) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def flat_parts(value: Any) -> tuple[Any, ...] | None:
    """The parts of a value that is nothing but those, and has no identity."""
    cls = type(value)
    if cls is range or cls is slice:
        return value.start, value.stop, value.step
    if cls is MethodType:
        return value.__func__, value.__self__
    if cls is complex:
        return value.real, value.imag
    is_flat = (cls is tuple and len(value) <= LONGEST_FLAT_TUPLE) or is_named_tuple(cls)
    return tuple(value) if is_flat else None


def from_parts(cls: Any, parts: list[Any]) -> Any:
    if cls is list:
        return parts
    return tuple.__new__(cls, parts) if issubclass(cls, tuple) else cls(*parts)


def fields_of(instance: Any) -> dict[str, Any]:
    fields = dict(getattr(instance, "__dict__", {}))
    for name in _slot_names(instance.__class__):
        with contextlib.suppress(AttributeError):
            fields[name] = getattr(instance, name)
    return fields


def set_field(instance: Any, name: str, value: Any) -> None:
    """This goes round properties and a frozen class's refusal."""
    if name in _slot_names(instance.__class__):
        object.__setattr__(instance, name, value)
    else:
        vars(instance)[name] = value


@functools.lru_cache(1024)
def _slot_names(cls: type) -> list[str]:
    members = [item for base in cls.__mro__ for item in vars(base).items()]
    return [n for n, m in members if isinstance(m, MemberDescriptorType) and n != "__dict__"]


def buffer_of(array: np.ndarray) -> np.ndarray:
    """The array that owns its memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def offset_of(array: np.ndarray) -> int:
    return address_of(array) - address_of(buffer_of(array))


def extent(shape: Any, strides: Any, itemsize: int) -> tuple[int, int]:
    """The bytes that an array reaches, from its first entry."""
    if 0 in shape:
        return 0, 0
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + itemsize


def view_within(buffer: np.ndarray, dtype: np.dtype, offset: int, shape: Any, strides: Any) -> Any:
    if 0 in shape:
        offset = 0
    low, high = extent(shape, strides, dtype.itemsize)
    if offset + low < 0 or offset + high > buffer.nbytes:
        raise ValueError("an array reaches beyond its memory")
    return np.ndarray(shape, dtype, buffer.ravel("A"), offset, strides)
