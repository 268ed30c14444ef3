"""Dead-agent compaction and fire-matrix sorting, on any arrays. They run without the GIL.

The last axis of `alive` is the agent; any axes before it are batch axes, which `values` shares.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marlcore._ext.wrappers.compaction import may_overlap, move_rows, sort_matrices

__all__ = ["compact", "expand", "fire_sort"]

_MAX_SIDE = 2**31 - 1


def compact(
    values: ArrayLike, alive: ArrayLike, *, fill: Any = None, out: np.ndarray | None = None
) -> np.ndarray:
    """The living rows first, in order; then the dead ones in order, unchanged or set to `fill`.

    Args:
        values: `[..., agent, *row]`, of any fixed-size dtype.
        alive: Bool `[..., agent]`.
        fill: A value or a row that fits the dtype.
        out: Where to write: the shape and dtype of `values`, and no memory of the inputs.
    """
    return _move(values, alive, fill, out, expand=False)


def expand(
    values: ArrayLike, alive: ArrayLike, *, fill: Any = 0, out: np.ndarray | None = None
) -> np.ndarray:
    """Row k goes to the k-th living slot, and the dead slots get `fill`. Undoes `compact`."""
    if fill is None:
        raise TypeError("expand needs a fill value for the dead slots")
    return _move(values, alive, fill, out, expand=True)


def fire_sort(
    fire: ArrayLike, row_alive: ArrayLike, col_alive: ArrayLike, *, out: np.ndarray | None = None
) -> np.ndarray:
    """Living shooters by living targets in the top-left corner of each matrix, zeros elsewhere.

    Args:
        fire: `[..., shooter, target]`, of any fixed-size dtype.
        row_alive: Bool `[..., shooter]`.
        col_alive: Bool `[..., target]`.
        out: As for `compact`.
    """
    fire = _values("fire", fire)
    rows, columns = _flags("row_alive", row_alive), _flags("col_alive", col_alive)
    if rows.shape[:-1] != columns.shape[:-1] or fire.shape != (*rows.shape, columns.shape[-1]):
        raise ValueError(
            "fire_sort needs fire [..., rows, columns], row_alive [..., rows] and col_alive "
            f"[..., columns], but the shapes are {fire.shape}, {rows.shape} and {columns.shape}"
        )
    if max(fire.shape[-2:]) > _MAX_SIDE:
        raise ValueError(f"a matrix may have at most {_MAX_SIDE} rows and columns")
    target = _target(out, fire, rows, columns)
    if fire.nbytes:
        fire, rows, columns = map(np.ascontiguousarray, (fire, rows, columns))
        sort_matrices(fire, rows, columns, target)
    return _delivered(target, out)


def _move(values: Any, alive: Any, fill: Any, out: np.ndarray | None, expand: bool) -> np.ndarray:
    values, alive = _values("values", values), _flags("alive", alive)
    if values.shape[: alive.ndim] != alive.shape:
        raise ValueError(
            f"the shape of values, {values.shape}, must start with that of alive, {alive.shape}"
        )
    row = None if fill is None else _row(fill, values.shape[alive.ndim :], values.dtype)
    target = _target(out, values, alive)
    if values.nbytes:
        move_rows(np.ascontiguousarray(values), np.ascontiguousarray(alive), row, target, expand)
    return _delivered(target, out)


def _values(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.hasobject:
        raise TypeError(f"{name} must have a fixed-size dtype, not {array.dtype}")
    return array


def _flags(name: str, flags: Any) -> np.ndarray:
    array = np.asarray(flags)
    if array.ndim == 0:
        raise ValueError(f"{name} needs an axis of agents")
    if array.dtype.kind == "b":
        return array
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() > 1):
        raise TypeError(f"{name} must be bool, or integers that are 0 or 1, but is {array.dtype}")
    return array.astype(bool)


def _row(fill: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    row = np.zeros(shape, dtype)
    if type(fill) is int and fill == 0:
        return row
    try:
        with np.errstate(invalid="ignore"):
            row[...] = fill
        if dtype.kind in "biu" and (row != np.asarray(fill)).any():
            raise ValueError("it would be changed")
    except (ValueError, OverflowError, TypeError) as error:
        raise ValueError(f"fill={fill!r} does not fit a {dtype} row {shape}: {error}") from None
    return row


def _target(out: np.ndarray | None, values: np.ndarray, *flags: np.ndarray) -> np.ndarray:
    """A C-contiguous array for the kernel to write to: `out` itself, if it is one."""
    if out is not None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        if out.shape != values.shape or out.dtype != values.dtype:
            raise ValueError(
                f"out must have shape {values.shape} and dtype {values.dtype}, not {out.shape} and "
                f"{out.dtype}"
            )
        if not out.flags.writeable:
            raise ValueError("out is read-only")
        for array in (values, *flags):
            if may_overlap(out, array) and np.shares_memory(out, array):
                raise ValueError("out overlaps an input; the kernels do not work in place")
        if out.flags.c_contiguous:
            return out
    return np.empty(values.shape, values.dtype)


def _delivered(target: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    if out is None or out is target:
        return target
    out[...] = target
    return out
