"""Adam, and Muon (Jordan et al., 2024) for hidden layers, on a network's flat tensors.

Importing `torch.optim` takes seconds, and its steps cost more than these small networks' do.
"""

from __future__ import annotations

import torch
from torch import Tensor

from marlcore.training.networks import Network

_MAX_GRADIENT, _DECAY, _SQUARE_DECAY, _EPSILON = 1.0, 0.9, 0.999, 1e-6


class Optimizer:
    """Steps one network. `state` holds all that changes: two moments, and the count of steps."""

    def __init__(self, network: Network, muon: bool) -> None:
        self._network = network
        self.state = {name: torch.zeros_like(network.weights) for name in ("mean", "square")}
        self.state["count"] = torch.zeros((), dtype=torch.int64)
        self._change = torch.zeros_like(network.weights)
        flats = self.state["mean"], network.gradient, self._change
        self._matrices = [
            [view.flatten(1) for view in views]
            for own, *views in zip(network.parameters(), *map(network.views, flats), strict=True)
            if muon and own.ndim > 1 and own is not network.last.weight
        ]

    def step(self, rate: float) -> None:
        """Follow the network's gradient, and clear it."""
        gradient, mean, square = self._network.gradient, self.state["mean"], self.state["square"]
        count, norm = int(self.state["count"].add_(1)), float(gradient.norm())
        if not norm < float("inf"):
            raise ValueError("a gradient is not finite; check the rewards, or lower learning_rate")
        if norm > _MAX_GRADIENT:
            gradient.mul_(_MAX_GRADIENT / norm)
        mean.lerp_(gradient, 1 - _DECAY)
        # The added trace keeps idle weights' moments from becoming subnormal, which is slow.
        square.mul_(_SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - _SQUARE_DECAY).add_(1e-30)
        mean.masked_fill_(mean.abs() < 1e-20, 0)
        spread = (square / (1 - _SQUARE_DECAY**count)).sqrt_().add_(_EPSILON)
        torch.div(mean, spread.mul_(1 - _DECAY**count), out=self._change)
        for momentum, own, change in self._matrices:
            # This factor gives the change about the size of Adam's, so one rate serves both.
            size = 0.2 * max(own.shape) ** 0.5
            torch.mul(orthogonalized(own.lerp(momentum, _DECAY)), size, out=change)
        self._network.weights.sub_(self._change, alpha=rate)
        gradient.zero_()


def orthogonalized(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by Muon's Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, factor, matrix, beta=3.4445)
    return matrix
