"""Mixers, which make a team's value from its agents'. Each is written as a user's would be."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from marlcore.training.networks.built_in import Shapes
from marlcore.training.networks.features import Features
from marlcore.training.networks.layers import Dense
from marlcore.training.networks.model import Design, Model


class Sum(nn.Module):
    """VDN's (Sunehag et al., 2018)."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()

    def forward(self, values: Tensor, state: Tensor | None) -> Tensor:
        return values.sum(-1)


class Monotonic(nn.Module):
    """QMIX's (Rashid et al., 2018): a hidden layer whose positive weights come from the state."""

    width = 32

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._sizes = [shapes.agents * self.width, self.width, self.width, 1]
        self.hyper = Dense(shapes.inputs, shapes.hidden, sum(self._sizes), last_gain=0.01)
        # It starts close to a sum, so that the agents' values mean something from the first.
        with torch.no_grad():
            first, bias, second, _ = self.hyper.get_parameter("bias1").split(self._sizes)
            first.uniform_(0, 2), bias.uniform_(-2, 1), second.fill_(1)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        first, bias, second, offset = self.hyper(state).split(self._sizes, -1)
        weights = first.abs().unflatten(-1, (-1, self.width))
        hidden = nn.functional.elu((values[..., None] * weights).sum(-2) + bias)
        # With a sum, each update would move the team's value `width` times as far.
        return (hidden * second.abs()).mean(-1) + offset[..., 0]


#: With "none", each agent learns its own return.
MIXERS: dict[str, Any] = {"none": None, "vdn": Sum, "qmix": Monotonic}


class Mixer(Model):
    """Holds a mixer, and the statistics of the state that it reads.

    The mixer's class is called with `Shapes`, whose `inputs` is the width of the state. Its
    `forward` maps values `[row, agent]` and standardised states `[row, inputs]` to `[row]`.
    """

    def __init__(
        self, mixer: Callable[[Shapes], nn.Module], features: Features, agents: int, hidden: int
    ) -> None:
        self._agents, self.reads_state = agents, mixer is not Sum
        super().__init__("mixer", features, 1, Design(mixer, hidden, False, True))

    def forward(self, values: Tensor, state: Tensor | None) -> Tensor:  # type: ignore[override]
        """From `[..., agent]` and `[..., 1, inputs]`, return `[..., 1]`."""
        rows = None if state is None else state.flatten(0, -2)
        return self.network(values.flatten(0, -2), rows).reshape(*values.shape[:-1], 1)

    def _built(self, design: Design) -> nn.Module:
        own, self.shapes = self.shapes, dataclasses.replace(self.shapes, agents=self._agents)
        network, self.shapes = super()._built(design), own
        return network

    @torch.no_grad()
    def _checked(self, network: nn.Module) -> bool:
        rows = self._agents + 2
        values, state = torch.randn(rows, self._agents), torch.randn(rows, self.shapes.inputs)
        rule = (
            f"{type(network).__name__}, as the mixer, must take values of {tuple(values.shape)} "
            f"and states of {tuple(state.shape)} and return ({rows},)"
        )
        try:
            answer = network.eval()(values, state)
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise ValueError(f"{rule}, but it raised: {error}") from error
        if not isinstance(answer, Tensor) or answer.shape not in ((rows,), (rows, 1)):
            found = tuple(answer.shape) if isinstance(answer, Tensor) else type(answer).__name__
            raise ValueError(f"{rule}, but returned {found}")
        return True
