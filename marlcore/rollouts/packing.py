"""Takes out the rows of the agents that act, so that a network never runs on the dead."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore.engine.actions import as_numpy
from marlcore.layout.trees import tree_map


class Packing:
    """Moves nested arrays between `[*chosen.shape, ...]` and the chosen rows alone.

    Args:
        chosen: Bool, such as `info["active"]` or `rollout.active & rollout.valid[..., None]`.

    Attributes:
        rows: The flat index of each chosen row, in order.
    """

    def __init__(self, chosen: Any) -> None:
        chosen = as_numpy(chosen)
        if chosen.dtype != bool:
            raise TypeError(f"a Packing is made from a bool array, not from {chosen.dtype}")
        self._lead, self._size = chosen.shape, chosen.size
        self.rows = chosen.ravel().nonzero()[0]

    def pack(self, values: Any) -> Any:
        """Return `[row, ...]`. None stays None, as for a batch without masks."""

        def pack(value: Any) -> np.ndarray:
            array, axes = as_numpy(value), len(self._lead)
            if array.shape[:axes] != self._lead:
                raise ValueError(f"expected a shape that starts {self._lead}, not {array.shape}")
            return array.reshape(self._size, *array.shape[axes:]).take(self.rows, 0)

        return None if values is None else tree_map(pack, values)

    def unpack(self, rows: Any) -> Any:
        """The inverse of `pack`. The rows that were not chosen are zero."""

        def unpack(value: Any) -> np.ndarray:
            array = as_numpy(value)
            if array.shape[:1] != self.rows.shape:
                raise ValueError(f"expected {len(self.rows)} rows, not an array of {array.shape}")
            whole = np.zeros((self._size, *array.shape[1:]), array.dtype)
            whole[self.rows] = array
            return whole.reshape(*self._lead, *array.shape[1:])

        return tree_map(unpack, rows)
