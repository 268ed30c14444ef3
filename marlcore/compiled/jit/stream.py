"""`self.rng`. These methods run as they are under `compile=False`, and are compiled otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore._ext.callback_game import draw_below, draw_normal, draw_unit


def as_population(choices: Any) -> Any:
    """What `choice` draws from: n stands for 0 to n - 1. `native` has its compiled form."""
    return np.arange(choices) if isinstance(choices, int | np.integer) else choices


def size_for(first: Any, second: Any, size: Any) -> Any:
    """Arrays as parameters get a draw for each entry. `native` has its compiled form."""
    return (np.shape(first + second) or None) if size is None else size


class Stream:
    """One env's random numbers. `size` is a length or a shape."""

    def __init__(self, state: np.ndarray) -> None:
        self.state = state

    def random(self, size: Any = None) -> Any:
        """A float from 0 up to 1."""
        if size is None:
            return draw_unit(self.state)
        values = np.empty(size)
        for i in range(values.size):
            values.flat[i] = draw_unit(self.state)
        return values

    def standard_normal(self, size: Any = None) -> Any:
        if size is None:
            return draw_normal(self.state)
        values = np.empty(size)
        for i in range(values.size):
            values.flat[i] = draw_normal(self.state)
        return values

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(size_for(low, high, size))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self.standard_normal(size_for(loc, scale, size))

    def integers(self, low: int, high: Any = None, size: Any = None, endpoint: bool = False) -> Any:
        """An integer from `low` up to `high`, or from 0 up to `low`."""
        if high is None:
            least, count = 0, int(np.int64(low)) + endpoint
        else:
            least, count = int(np.int64(low)), int(np.int64(high) - np.int64(low)) + endpoint
        if count <= 0:
            raise ValueError("rng.integers has no number to draw from: high is not above low")
        if size is None:
            return least + draw_below(self.state, count)
        values = np.empty(size, np.int64)
        for i in range(values.size):
            values.flat[i] = least + draw_below(self.state, count)
        return values

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """An entry of `a`, or of `range(a)`, with the probabilities `p` if they are given."""
        population = as_population(a)
        if size is None:
            return population[self.position(len(population), p)]
        weights = np.ones(len(population))
        if p is not None:
            for i in range(len(weights)):
                weights[i] = p[i]
        chosen = np.empty(size, np.int64)
        for i in range(chosen.size):
            chosen.flat[i] = self.position(len(weights), weights)
            if not replace:
                weights[chosen.flat[i]] = 0
        return np.asarray(population)[chosen]

    def position(self, count: int, weights: Any) -> int:
        """An index below `count`, in proportion to `weights` if there are any."""
        if count <= 0:
            raise ValueError("rng.choice has nothing to choose from")
        if weights is None:
            return draw_below(self.state, count)
        if len(weights) != count:
            raise ValueError("rng.choice needs a probability for each choice")
        total, last = 0.0, -1
        for i in range(count):
            total += float(weights[i])
            last = i if weights[i] > 0 else last
        if last < 0:
            raise ValueError("rng.choice has nothing left to choose from")
        left = total * draw_unit(self.state)
        for i in range(last):
            left -= float(weights[i])
            if left < 0:
                return i
        return last

    def shuffle(self, x: np.ndarray) -> None:
        """Put an array's entries, or its rows, in a random order."""
        for i in range(len(x) - 1, 0, -1):
            swap(x, i, draw_below(self.state, i + 1))

    def permutation(self, x: Any) -> np.ndarray:
        values = np.asarray(as_population(x)).copy()
        self.shuffle(values)
        return values


def swap(array: np.ndarray, i: int, j: int) -> None:
    """Exchange two entries or rows. `native` has its compiled form."""
    array[[i, j]] = array[[j, i]]
