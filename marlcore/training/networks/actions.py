"""An action space as a network meets it: discrete choices, and values from -1 to 1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary

from marlcore.layout.spaces import choices, leaves, mask_parts, space_tree
from marlcore.layout.trees import tree_map


@dataclass(frozen=True)
class Leaf:
    """The `columns` of the choices, or of the values for a Box, that make one array of an action.

    An element of the action is `offset + column * stretch`.
    """

    space: Any
    columns: slice
    offset: Any
    stretch: Any


class ActionForm:
    """Lays out an action: the choices that masks cover, then the binary ones, then the values.

    Attributes:
        counts: The options of each discrete choice.
        options: Their sum.
        continuous: The count of Box values. One from -1 to 1 spans its bounds, if it has both.
        leaves: The action space's tree, with a `Leaf` for each array.
    """

    def __init__(self, space: Space) -> None:
        masked = mask_parts(space)
        self._binary = sum(
            math.prod(leaf.shape) for _, leaf in leaves(space) if isinstance(leaf, MultiBinary)
        )
        self.counts = np.array(masked + [2] * self._binary, np.int64)
        self.options, self._is_one_choice = int(self.counts.sum()), isinstance(space, Discrete)
        used: dict[Any, int] = {None: 0, MultiBinary: len(masked), Box: 0}

        def placed(leaf: Any) -> Leaf:
            kind = type(leaf) if choices(leaf) is None else None
            columns = slice(used[kind], used[kind] + math.prod(leaf.shape))
            used[kind] = columns.stop
            if kind is not Box:
                return Leaf(leaf, columns, getattr(leaf, "start", 0), 1)
            # Some envs write the largest float for "no bound".
            ends = np.array([leaf.low, leaf.high], np.float64)
            is_bounded = (abs(ends) < 1e30).all(0)
            low, high = np.where(is_bounded, ends[0], -1), np.where(is_bounded, ends[1], 1)
            return Leaf(leaf, columns, (low + high) / 2, (high - low) / 2)

        self.leaves = tree_map(placed, space_tree(space))
        self.continuous = used[Box]

    def legal(self, mask: np.ndarray | None) -> np.ndarray | None:
        """Extend an action mask, so that it allows every binary choice."""
        if mask is None or not self._binary:
            return mask
        return np.concatenate([mask, np.ones((*mask.shape[:-1], 2 * self._binary), bool)], -1)

    def actions(self, chosen: Any, values: Any) -> Any:
        """Build the env's actions from `[env, agent, choice]` and `[env, agent, value]`."""
        if self._is_one_choice:
            return chosen[..., 0] + self.leaves.offset

        def build(leaf: Leaf) -> np.ndarray:
            space, is_box = leaf.space, isinstance(leaf.space, Box)
            columns = (values if is_box else chosen)[..., leaf.columns]
            array = columns.reshape(*columns.shape[:2], *space.shape) * leaf.stretch + leaf.offset
            if not is_box:
                return array
            array = array.clip(space.low, space.high)
            return (array if space.dtype.kind == "f" else array.round()).astype(space.dtype)

        return tree_map(build, self.leaves)

    def blank(self, lead: tuple[int, ...]) -> Any:
        """Actions for slots whose actions nobody will read."""
        chosen = np.zeros((*lead, len(self.counts)), np.int64)
        return self.actions(chosen, np.zeros((*lead, self.continuous), np.float32))
