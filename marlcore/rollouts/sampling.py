"""Draws legal discrete actions from a network's outputs."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore._ext.learning.policies import Choices
from marlcore.engine.actions import as_numpy
from marlcore.engine.seeding import sampler_state
from marlcore.layout.spaces import choices, leaves, mask_parts, space_tree
from marlcore.layout.trees import tree_map
from marlcore.validation import require_count, require_number


class Sampler:
    """Turns outputs `[..., option]` into actions `[...]`, and never picks a masked option.

    The options are those of `info["action_mask"]`: the parts of the action, side by side.

    Args:
        space: One agent's actions: Discrete, MultiDiscrete, or a Dict or Tuple of them.
        seed: For the draws.

    Attributes:
        options: The width of the outputs.
        generator: The state of the draws, as an array to save or to write into.
    """

    def __init__(self, space: Space, seed: int | None = None) -> None:
        if not isinstance(space, Space) or any(choices(leaf) is None for _, leaf in leaves(space)):
            raise TypeError(f"a Sampler needs one agent's space of discrete choices, not {space}")
        self._tree, self._counts = space_tree(space), np.array(mask_parts(space), np.int64)
        self.options = int(self._counts.sum())
        entropy = list(os.urandom(16)) if seed is None else [require_count("seed", seed, low=0)]
        self.generator = sampler_state(["sampler", *entropy])

    def softmax(self, logits: Any, mask: Any = None) -> tuple[Any, np.ndarray]:
        """Return actions that are drawn from the softmax, and their float32 log-probabilities."""
        table, lead = self._table(logits, mask)
        chosen, log_prob = table.draw(self.generator)
        return self._as_actions(chosen, lead), log_prob.reshape(lead)

    def greedy(self, values: Any, mask: Any = None) -> Any:
        """Return the best legal actions. The first wins a tie."""
        return self.epsilon_greedy(values, mask, 0)

    def epsilon_greedy(self, values: Any, mask: Any = None, epsilon: float = 0.05) -> Any:
        """As `greedy`, but each agent takes a random legal action with the chance `epsilon`."""
        epsilon = require_number("epsilon", epsilon, 0, 1)
        table, lead = self._table(values, mask)
        return self._as_actions(table.best(epsilon, self.generator), lead)

    def _table(self, outputs: Any, mask: Any) -> tuple[Choices, tuple[int, ...]]:
        outputs = as_numpy(outputs).astype(np.float32, copy=False)
        if outputs.shape[-1:] != (self.options,):
            raise ValueError(f"expected {self.options} outputs in a row, not {outputs.shape}")
        if (
            mask is not None
            and (mask := as_numpy(mask).astype(bool, copy=False)).shape != outputs.shape
        ):
            raise ValueError(
                f"the mask has the shape {mask.shape}, but the outputs {outputs.shape}"
            )
        return Choices(outputs.reshape(-1, self.options), mask, self._counts), outputs.shape[:-1]

    def _as_actions(self, chosen: np.ndarray, lead: tuple[int, ...]) -> Any:
        used = 0

        def take(leaf: Any) -> np.ndarray:
            nonlocal used
            own = chosen[:, used : (used := used + math.prod(leaf.shape))]
            return (own.reshape((*lead, *leaf.shape)) + leaf.start).astype(leaf.dtype, copy=False)

        return tree_map(take, self._tree)
