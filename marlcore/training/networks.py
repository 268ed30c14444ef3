"""The networks, each with its weights in one flat tensor, and the statistics of their inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from marlcore._ext.learning.policies import gather

#: Given a network's outputs, returns the loss's gradient by them.
Differentiate = Callable[[np.ndarray], np.ndarray]
_LEAST_SPREAD, _CLIP, _SAMPLE_ROWS = 0.1, 10.0, 2048
_CHANNELS = 32


class Inputs:
    """Standardises rows of features by running statistics, and appends each agent's one-hot.

    Attributes:
        moments: float64 `[3, width]`: the count, the sum and the sum of squares.
    """

    def __init__(self, width: int, names: int) -> None:
        self.names, self.width = names, width + names
        self.moments = np.zeros((3, width))
        self.refresh()

    def take(self, features: np.ndarray, rows: np.ndarray) -> Tensor:
        """Row i of `features`, `[row, width]`, is of the agent `i % names`."""
        return torch.from_numpy(gather(features, rows, self._mean, self._scale, _CLIP, self.names))

    def include(self, features: np.ndarray, rows: np.ndarray) -> None:
        """Count a sample of those rows, which must come in a random order."""
        sample = features.take(rows[:_SAMPLE_ROWS], 0).astype(np.float64)
        if not np.isfinite(total := sample.sum(0)).all():
            raise ValueError("an observation or a state is not finite")
        self.moments[0] += len(sample)
        self.moments[1] += total
        self.moments[2] += np.einsum("ij,ij->j", sample, sample)
        self.refresh()

    def refresh(self) -> None:
        mean, square = self.moments[1:] / np.maximum(self.moments[0], 1)
        spread = np.sqrt(np.maximum(square - mean**2, _LEAST_SPREAD**2))
        self._mean, self._scale = mean.astype(np.float32), (1 / spread).astype(np.float32)


class Network(nn.Module):
    """Its parameters are views of `weights`, and their gradients views of `gradient`."""

    last: nn.Linear

    def finish(self, last_gain: float, generator: torch.Generator, deviations: int = 0) -> None:
        """Draw the first weights. `deviations` counts the continuous actions."""
        self.log_std = nn.Parameter(torch.full((deviations,), -0.5))
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                gain = last_gain if parameter is self.last.weight else 1
                nn.init.orthogonal_(parameter, gain, generator)
            elif name != "log_std":
                nn.init.zeros_(parameter)
        self.weights = nn.utils.parameters_to_vector(self.parameters()).detach()
        self.gradient = torch.zeros_like(self.weights)
        for parameter, own, gradient in zip(
            self.parameters(), self.views(self.weights), self.views(self.gradient), strict=True
        ):
            parameter.data, parameter.grad = own, gradient

    def views(self, flat: Tensor) -> list[Tensor]:
        """Cut a tensor like `weights` into the parameters' shapes."""
        shapes = [parameter.shape for parameter in self.parameters()]
        pieces = flat.split([shape.numel() for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> np.ndarray:
        return self(inputs).numpy()

    def learn(self, inputs: Tensor, differentiate: Differentiate) -> None:
        """Add to `gradient`."""
        outputs = self(inputs)
        outputs.backward(torch.from_numpy(differentiate(outputs.detach().numpy())))


class Mlp(Network):
    """Two hidden layers. Its backward pass is spelt out, since at this size autograd's own work
    is a large share of the time, and it holds the interpreter's lock against the other learner.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        sizes = pairwise([inputs, hidden, hidden, outputs])
        self.first, self.second, self.last = (nn.Linear(*size) for size in sizes)

    def finish(self, last_gain: float, generator: torch.Generator, deviations: int = 0) -> None:
        super().finish(last_gain, generator, deviations)
        layers = self.first, self.second, self.last
        self._hidden = [(layer.weight.data.T, layer.bias.data) for layer in layers[:2]]
        self._output = self.last.weight.data, self.last.bias.data[:, None]
        self._backward = [
            (layer.weight.data, layer.weight.grad, layer.bias.grad) for layer in layers
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.last(self.second(self.first(inputs).relu()).relu())

    def _activations(self, inputs: Tensor) -> list[Tensor]:
        values = [inputs]
        for transposed, bias in self._hidden:
            values.append(torch.addmm(bias, values[-1], transposed).relu_())
        # A product whose rows are short runs at a quarter of the speed of its transpose.
        weight, bias = self._output
        return [*values, torch.addmm(bias, weight, values[-1].T).T.contiguous()]

    def outputs(self, inputs: Tensor) -> np.ndarray:
        return self._activations(inputs)[-1].numpy()

    def learn(self, inputs: Tensor, differentiate: Differentiate) -> None:
        values = self._activations(inputs)
        slope, ones = torch.from_numpy(differentiate(values.pop().numpy())), torch.ones(len(inputs))
        for weight, weight_gradient, bias_gradient in reversed(self._backward):
            below, across = values.pop(), slope.T
            weight_gradient.addmm_(across, below)
            bias_gradient.addmv_(across, ones)
            if values:
                slope = torch.ops.aten.threshold_backward.default(slope @ weight, below, 0)


class Conv(Network):
    """Two 3x3 convolutions of the grid with which the inputs start, and then a hidden layer."""

    def __init__(
        self, grid: tuple[int, ...], channels_first: bool, inputs: int, hidden: int, outputs: int
    ) -> None:
        super().__init__()
        self._grid, self._order = grid, (0, 1, 2, 3) if channels_first else (0, 3, 1, 2)
        channels, *sides = (grid[axis - 1] for axis in self._order[1:])
        stride = 1 if max(sides) <= 12 else 2
        self.first = nn.Conv2d(channels, _CHANNELS, 3, stride, padding=1)
        self.second = nn.Conv2d(_CHANNELS, _CHANNELS, 3, stride, padding=1)
        cells = math.prod(-(-side // stride**2) for side in sides)
        self.third = nn.Linear(_CHANNELS * cells + inputs - math.prod(grid), hidden)
        self.last = nn.Linear(hidden, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        grid, rest = inputs.tensor_split([math.prod(self._grid)], 1)
        grid = grid.reshape(-1, *self._grid).permute(self._order)
        seen = self.second(self.first(grid).relu()).relu().flatten(1)
        return self.last(self.third(torch.cat([seen, rest], 1)).relu())


class Gru(Network):
    """A hidden layer, and then a recurrent one."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first, self.cell = nn.Linear(inputs, hidden), nn.GRUCell(hidden, hidden)
        self.last = nn.Linear(hidden, outputs)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step. Returns the outputs and the new memory."""
        memory = self.cell(self.first(inputs).relu(), memory)
        return self.last(memory), memory

    def replay(self, inputs: Tensor, memory: Tensor, starts: Tensor, active: Tensor) -> Tensor:
        """Return the outputs `[time, row, output]`. The memory moves on only where `active`."""
        memories = []
        for seen, start, acts in zip(self.first(inputs).relu(), starts, active, strict=True):
            memory = memory * ~start[:, None]
            memories.append(memory := torch.where(acts[:, None], self.cell(seen, memory), memory))
        return self.last(torch.stack(memories))
