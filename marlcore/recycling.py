"""Large arrays that are used again once the caller has dropped them.

A fresh array of a megabyte comes from the system, and its page faults cost more than filling it.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from marlcore.layout import POOL_SIZE

#: malloc recycles arrays up to this size itself.
SMALL_BYTES = 64 << 10
#: An array, and the rows of it that are not zero where that is known.
_Spare = tuple[np.ndarray, np.ndarray | None]


class _Loan:
    """The base of every view of a lent array: it dies with the last of them."""

    def __init__(self, array: np.ndarray, rows: np.ndarray | None, spares: deque[_Spare]) -> None:
        self.__array_interface__ = array.__array_interface__
        self._spare, self._spares = (array, rows), spares
        if rows is not None:  # read-only for good, so that only these rows need clearing
            self.__array_interface__["data"] = (self.__array_interface__["data"][0], True)

    def __del__(self) -> None:
        self._spares.append(self._spare)


class Recycler:
    """For arrays with a row for each of `num_envs`."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._spares: dict[tuple[bool, tuple[int, ...], np.dtype], deque[_Spare]] = {}

    def empty_like(self, model: np.ndarray) -> np.ndarray:
        if len(model) != self._num_envs or not _is_worthwhile(model.shape, model.dtype):
            return np.empty(model.shape, model.dtype)
        array, _, spares = self._take(False, model.shape, model.dtype)
        return np.asarray(_Loan(array, None, spares))

    def spread(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """A read-only array that has `rows` at `envs`, and zeros elsewhere."""
        shape = (self._num_envs, *rows.shape[1:])
        if not _is_worthwhile(shape, rows.dtype):
            array = np.full(shape, None) if rows.dtype.hasobject else np.zeros(shape, rows.dtype)
            array[envs] = rows
            array.flags.writeable = False
            return array
        array, used, spares = self._take(True, shape, rows.dtype)
        if used is not None:
            array[used] = 0
        array[envs] = rows
        return np.asarray(_Loan(array, envs, spares))

    def _take(
        self, zeroed: bool, shape: tuple[int, ...], dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray | None, deque[_Spare]]:
        # Two arrays of a frame often have one shape, such as those of two teams.
        spares = self._spares.setdefault((zeroed, shape, dtype), deque(maxlen=2 * POOL_SIZE))
        return *(spares.pop() if spares else (np.zeros(shape, dtype), None)), spares


def _is_worthwhile(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and math.prod(shape) * dtype.itemsize > SMALL_BYTES
