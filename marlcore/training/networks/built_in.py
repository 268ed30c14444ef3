"""The networks that have names. Each is written as a user's would be."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from marlcore.training.networks.layers import Dense, GruLayer, runs_compiled

_LAST_GAIN = 0.01  # so that a new policy is close to uniform


@dataclass(frozen=True)
class Shapes:
    """What a network's class is called with.

    Attributes:
        inputs: The width of a row: its standardised features, and then a one-hot of its agent.
        outputs: The width of the row that it must return.
        agents: How many rows an env has.
        space: What the features are a flat form of, as `gymnasium.spaces.flatten` makes it.
        hidden: The run's setting `hidden`, or `critic_hidden` for a critic.
        layer_norm: The run's setting of that name.
    """

    inputs: int
    outputs: int
    agents: int
    space: Space
    hidden: int = 64
    layer_norm: bool = False


class _BuiltIn(nn.Module):
    """`per_agent` says that a row's outputs depend on no other row, which spares some work."""

    layers: Dense

    def rescale(self, ratio: Tensor, shift: Tensor) -> None:
        """Make each output `output * ratio + shift`, as a critic whose units change needs."""
        self.layers.rescale(ratio, shift)


class Mlp(_BuiltIn):
    """Two hidden layers."""

    per_agent = True

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        sizes = shapes.inputs, shapes.hidden, shapes.hidden, shapes.outputs
        self.layers = Dense(*sizes, layer_norm=shapes.layer_norm, last_gain=_LAST_GAIN)

    def forward(self, inputs: Tensor, alive: Tensor) -> Tensor:
        return self.layers(inputs, alive)


class Gru(_BuiltIn):
    """A hidden layer, and then a recurrent one."""

    per_agent = True

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.memory_size = hidden = shapes.hidden
        self.first = Dense(shapes.inputs, hidden, layer_norm=shapes.layer_norm, ends_hidden=True)
        self.recurrent = GruLayer(hidden, hidden)
        self.layers = Dense(hidden, shapes.outputs, last_gain=_LAST_GAIN)

    def forward(
        self, inputs: Tensor, alive: Tensor, memory: Tensor, starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        recalled, memory = self.recurrent(self.first(inputs, alive), alive, memory, starts)
        return self.layers(recalled, alive), memory


class Conv(_BuiltIn):
    """Two 3x3 convolutions of a grid whose channels are its last axis, then a hidden layer."""

    per_agent, channels, channels_first = True, 32, False

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        space = shapes.space
        if not (isinstance(space, Box) and len(space.shape) in (2, 3)):
            raise ValueError(f"a convolution needs a Box of two or three axes, not {space}")
        self._grid = (*space.shape, 1)[:3]
        self._order = (0, 1, 2) if self.channels_first and len(space.shape) == 3 else (2, 0, 1)
        depth, *sides = (self._grid[axis] for axis in self._order)
        stride = 1 if max(sides) <= 12 else 2
        self.first = nn.Conv2d(depth, self.channels, 3, stride, padding=1)
        self.second = nn.Conv2d(self.channels, self.channels, 3, stride, padding=1)
        for layer in (self.first, self.second):
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
        cells = math.prod(-(-side // stride**2) for side in sides)
        width = self.channels * cells + shapes.inputs - math.prod(self._grid)
        sizes = width, shapes.hidden, shapes.outputs
        self.layers = Dense(*sizes, layer_norm=shapes.layer_norm, last_gain=_LAST_GAIN)

    def forward(self, inputs: Tensor, alive: Tensor) -> Tensor:
        if not runs_compiled(inputs):
            return self._of_rows(inputs.flatten(0, -2)).unflatten(0, alive.shape) * alive[..., None]
        outputs = self._of_rows(inputs[alive])
        return outputs.new_zeros(*alive.shape, outputs.shape[1]).index_put((alive,), outputs)

    def _of_rows(self, rows: Tensor) -> Tensor:
        cells = math.prod(self._grid)
        grid = rows[:, :cells].unflatten(1, self._grid).permute(0, *(a + 1 for a in self._order))
        seen = self.second(self.first(grid).relu()).relu().flatten(1)
        return self.layers(torch.cat([seen, rows[:, cells:]], 1))


class ConvChannelsFirst(Conv):
    """As `Conv`, for a grid whose channels are its first axis."""

    channels_first = True


NETWORKS = {"mlp": Mlp, "gru": Gru, "conv": Conv, "conv_channels_first": ConvChannelsFirst}
