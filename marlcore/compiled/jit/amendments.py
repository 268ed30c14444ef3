"""Amends Numba's forms of NumPy while a game compiles, where they would go wrong in silence."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable
from numba.np import arrayobj, npyimpl

_SHAPES = "the value does not have the shape of the place that it is assigned to"
_numbas_ufunc = npyimpl.numpy_ufunc_kernel


@contextlib.contextmanager
def amended_numba(checked: bool) -> Iterator[None]:
    """It holds Numba's lock, so no other thread compiles with these changes."""
    changes = [
        (numba.config, "BOUNDSCHECK", checked),  # within NumPy's functions too
        (arrayobj, "raise_with_shape_context", _refuse_shapes),
        (npyimpl, "numpy_ufunc_kernel", _ufunc),
    ]
    with global_compiler_lock, contextlib.ExitStack() as undo:
        for module, name, value in changes:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield


@register_jitable
def _refuse_shapes(source: Any, target: Any) -> None:
    """Numba's own message formats the shapes, which takes longer to compile than most games."""
    raise ValueError(_SHAPES)


def _ufunc(context: Any, builder: Any, called: Any, arguments: Any, ufunc: Any, kernel: Any) -> Any:
    """In `a += b`, Numba takes a `b` of any length, and reads it while it overwrites `a`."""
    kinds, values, copies = list(called.args), list(arguments), []
    has_target = len(kinds) > ufunc.nin and isinstance(kinds[-1], types.Array)
    for at in range(ufunc.nin if has_target else 0):
        kind, value = kinds[at], values[at]
        if not isinstance(kind, types.Array) or value is values[-1]:
            continue
        shape, *extent = _geometry(context, builder, kind, value)
        target_shape, *target_extent = _geometry(context, builder, kinds[-1], values[-1])
        for own, wanted in zip(shape[::-1], target_shape[::-1], strict=False):
            fits = (builder.icmp_signed("==", own, size) for size in (wanted, own.type(1)))
            with cgutils.if_unlikely(builder, builder.not_(builder.or_(*fits))):
                context.call_conv.return_user_exc(builder, ValueError, (_SHAPES,))
        overlaps = arrayobj.extents_may_overlap(context, builder, *extent, *target_extent)
        kinds[at] = kind.copy(layout="C" if kind.layout == "C" else "A")
        chosen = cgutils.alloca_once_value(builder, value)
        with cgutils.if_unlikely(builder, overlaps):
            copy = kind.copy(layout="C", readonly=False)(kind)
            builder.store(context.compile_internal(builder, _copy, copy, [value]), chosen)
        values[at] = builder.load(chosen)
        copies.append((overlaps, at))
    result = _numbas_ufunc(context, builder, called.replace(args=kinds), values, ufunc, kernel)
    for overlaps, at in copies:
        with cgutils.if_unlikely(builder, overlaps):
            context.nrt.decref(builder, kinds[at], values[at])
    return result


def _geometry(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any, Any]:
    """An array's shape, and the addresses between which it lies."""
    array = context.make_array(kind)(context, builder, value)
    shape, strides = (cgutils.unpack_tuple(builder, own) for own in (array.shape, array.strides))
    start, stop = arrayobj.get_array_memory_extents(
        context, builder, kind, array, shape, strides, array.data
    )
    return shape, start, stop


def _copy(array: Any) -> Any:
    return array.copy()
