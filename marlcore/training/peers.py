"""What an algorithm sees of the other processes of its run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from marlcore.engine.vector_env import even_ranges


@dataclass(frozen=True)
class Peers:
    """Each process has its own envs and its own copy of the algorithm.

    Every process must make the same calls in the same order, and all get the same bits.

    Attributes:
        rank: This process's number. 0 is the caller's.
        size: How many there are.
        add_up: Replaces a flat array of floats by the sum of every process's.
    """

    rank: int = 0
    size: int = 1
    add_up: Callable[[np.ndarray], None] = lambda values: None

    def sum(self, values: ArrayLike) -> np.ndarray:
        """Return the sum of every process's `values`, as a new float64 array."""
        total = np.array(values, np.float64, order="C")
        self.add_up(total.reshape(-1))
        return total

    def moments(self, values: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the count, mean and spread of each column of `[row, column]`, over processes."""
        chosen = np.where(where, values, 0).astype(np.float64)
        sums = [np.einsum("ij->j", where, dtype=float), np.einsum("ij->j", chosen)]
        count, total, squares = self.sum([*sums, np.einsum("ij,ij->j", chosen, chosen)])
        mean = total / np.maximum(count, 1)
        return count, mean, np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))

    def share_of(self, count: int) -> slice:
        """This process's part of that many things."""
        part = even_ranges(count, self.size)[self.rank]
        return slice(part.start, part.stop)
