"""A critic of states, which learns returns in standard units."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from marlcore.training.algorithms.batches import Batch
from marlcore.training.networks.features import Features
from marlcore.training.networks.model import Design, Model
from marlcore.training.peers import Peers


class Critic(Model):
    """Estimates the returns of some slots, the dead too, whom team rewards still reach.

    With one row of features for the env, it has an output for each slot. With a row for each
    slot, it has one output.

    Attributes:
        valued: Those slots.
        scale: `[3, output]`: the mean and the spread of the returns, and 1 once they are known.
    """

    scale: Tensor

    def __init__(self, index: int, features: Features, valued: slice, design: Design) -> None:
        outputs = (valued.stop - valued.start) // features.agents
        super().__init__(f"critic{index}", features, outputs, design)
        self.valued = valued
        self.register_buffer("scale", torch.tensor([[0.0], [1.0], [0.0]]).repeat(1, outputs))

    def standard_values(self, batch: Batch) -> Tensor:
        """`[..., slot]`, with a gradient."""
        return batch.outputs(self).flatten(-2)

    def values(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return each step's value and its successor's, `[time, env, slot]`, and the memory."""
        outputs, last, memory = batch.unroll(self)
        rollout, (mean, spread, _) = batch.rollout, self.scale.numpy(force=True)
        value = (outputs * spread + mean).reshape(*rollout.done.shape, -1)
        next_value = rollout.shift(value, (last * spread + mean).reshape(len(last), -1))
        # Nothing follows an episode that has terminated, even for a slot that was flagged before.
        next_value[rollout.done & ~rollout.timeout] = 0
        return value, next_value, memory

    def standardised(self, returns: np.ndarray, counted: np.ndarray, peers: Peers) -> np.ndarray:
        """Follow the scale of these returns, and give them in the new units.

        A network with `rescale` keeps its values, as in PopArt (van Hasselt et al., 2016).
        """
        rows = returns.reshape(-1, self.width)
        count, *seen = peers.moments(rows, counted.reshape(rows.shape))
        old_mean, old_spread, is_known = self.scale.numpy(force=True).copy()
        pace = np.where(is_known, 0.1, 1) * (count > 0)
        mean = (old_mean + pace * (seen[0] - old_mean)).astype(np.float32)
        spread = (old_spread + pace * (seen[1] + 1e-3 - old_spread)).astype(np.float32)
        self.scale.copy_(torch.from_numpy(np.array([mean, spread, is_known + (pace == 1)])))
        if hasattr(self.network, "rescale"):
            ratio = np.where(is_known, old_spread / spread, 1)
            change = np.array([ratio, is_known * (old_mean - mean) / spread], np.float32)
            for network in self.networks:
                network.rescale(*torch.from_numpy(change).to(self.scale.device))
        return ((rows - mean) / spread).reshape(returns.shape)
