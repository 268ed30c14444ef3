"""Spaces as the networks meet them: flat features in, choices and continuous values out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from marlcore.layout.spaces import choices, leaves, mask_parts, space_tree
from marlcore.layout.trees import tree_map
from marlcore.wrappers.flattening import Flattener


def outline(space: Space, bounds: bool = False) -> list[Any]:
    """Describe, as JSON values, what a network depends on. Only actions need their `bounds`."""
    match space:
        case Dict():
            return ["Dict", [[key, outline(child, bounds)] for key, child in space.items()]]
        case Tuple():
            return ["Tuple", [outline(child, bounds) for child in space]]
        case Box() if bounds:
            return [
                "Box",
                list(space.shape),
                space.dtype.name,
                space.low.tolist(),
                space.high.tolist(),
            ]
        case Box() | MultiBinary() if not bounds:
            return ["Box", list(space.shape), "float32", -math.inf, math.inf]
        case MultiBinary():
            return ["MultiBinary", list(space.shape)]
        case Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    raise ValueError(f"the trainer has no network for {space}; wrap the batch to give it arrays")


def space_of(description: list[Any]) -> Space:
    """The inverse of `outline`."""
    match description:
        case ["Dict", pairs]:
            return Dict([(key, space_of(child)) for key, child in pairs])
        case ["Tuple", children]:
            return Tuple(map(space_of, children))
        case ["Box", shape, dtype, low, high]:
            low, high = (np.broadcast_to(np.array(end, dtype), shape) for end in (low, high))
            return Box(low.copy(), high.copy(), shape, np.dtype(dtype).type)
        case ["MultiBinary", shape]:
            return MultiBinary(shape)
        case ["Discrete", count, start]:
            return Discrete(count, start=start)
        case ["MultiDiscrete", counts, start]:
            return MultiDiscrete(counts, start=start)
    raise ValueError(f"{description!r:.80} describes no space")


class Features:
    """Flattens a space's values to float32 `[row, width]`. A float32 Box is not copied."""

    def __init__(self, space: Space) -> None:
        self._flattener = Flattener(space, np.float32)
        self.width, self._is_box = self._flattener.space.shape[0], isinstance(space, Box)

    def __call__(self, values: Any, rows: int) -> np.ndarray:
        if self._is_box:
            return np.ascontiguousarray(values, np.float32).reshape(rows, self.width)
        return self._flattener.write(values, np.empty((1, rows, self.width), np.float32))[0]


class Heads:
    """Lays out a policy's outputs: the masked choices, then the binary ones, then the means.

    Attributes:
        counts: The options of each discrete choice.
        options: Their sum.
        continuous: The count of Box values. One from -1 to 1 spans its bounds, if it has both.
    """

    def __init__(self, space: Space) -> None:
        self._tree, sizes = space_tree(space), {Box: 0, MultiBinary: 0}
        for _, leaf in leaves(space):
            if choices(leaf) is None:
                sizes[type(leaf)] += math.prod(leaf.shape)
        self._masked, self._binary = len(mask_parts(space)), sizes[MultiBinary]
        self.counts = np.array(mask_parts(space) + [2] * self._binary, np.int64)
        self.options, self.continuous = int(self.counts.sum()), sizes[Box]

    def legal(self, mask: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
        """Take those rows of a flat action mask, and allow every binary choice."""
        if mask is None:
            return None
        mask = mask.take(rows, 0)
        extra = [(0, 0), (0, 2 * self._binary)]
        return np.pad(mask, extra, constant_values=True) if self._binary else mask

    def actions(self, chosen: np.ndarray, values: np.ndarray) -> Any:
        """Build the env's actions from `[env, agent, choice]` and `[env, agent, value]`."""
        starts = {"masked": 0, MultiBinary: self._masked, Box: 0}

        def build(leaf: Any) -> np.ndarray:
            kind = type(leaf) if choices(leaf) is None else "masked"
            start = starts[kind]
            starts[kind] += math.prod(leaf.shape)
            own = (values if kind is Box else chosen)[..., start : starts[kind]]
            own = own.reshape(*chosen.shape[:2], *leaf.shape)
            if kind is not Box:
                return own + getattr(leaf, "start", 0)
            # Some envs write the largest float for "no bound".
            ends = np.array([leaf.low, leaf.high], np.float64)
            is_bounded = (abs(ends) < 1e30).all(0)
            low, high = np.where(is_bounded, ends[0], -1), np.where(is_bounded, ends[1], 1)
            own = (low + (own + 1) / 2 * (high - low)).clip(*ends)
            return (own if leaf.dtype.kind == "f" else own.round()).astype(leaf.dtype)

        return tree_map(build, self._tree)
