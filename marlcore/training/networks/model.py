"""A network as an algorithm holds it: with its features, their statistics, and its copies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from marlcore.training.networks.built_in import Shapes
from marlcore.training.networks.features import Features
from marlcore.training.networks.standardiser import Standardiser


@dataclass(frozen=True)
class Design:
    """How to build a network. Without `share`, each agent gets a copy with its own weights."""

    network: Callable[[Shapes], nn.Module]
    hidden: int
    layer_norm: bool
    share: bool


class Model(nn.Module):
    """Calls its networks in the one form that they must take, whatever the leading axes.

    Args:
        name: Unique within a run. Its memory is kept under this.
        features: What it reads.
        outputs: The width of each row of outputs.
        design: Of its networks.
        extra_inputs: How many columns the caller appends to each row, such as actions.

    Attributes:
        networks: One, or one for each agent.
        width: Of a row of what it returns.
        memory_size: The width of each agent's memory; 0 if it has none.
        slots: The batch's slots whose activity decides which rows it runs on. None stands for
            every row, as a critic needs.
    """

    slots: slice | None = None

    def __init__(
        self, name: str, features: Features, outputs: int, design: Design, extra_inputs: int = 0
    ) -> None:
        super().__init__()
        self.name, self.features, self.width = name, features, outputs
        self.standardiser = Standardiser(features.width)
        inputs = features.width + features.agents * features.names + extra_inputs
        self.shapes = Shapes(
            inputs, outputs, features.agents, features.space, design.hidden, design.layer_norm
        )
        copies = [self._built(design) for _ in range(1 if design.share else features.agents)]
        self.networks, self._copies = nn.ModuleList(copies), tuple(copies)
        self.memory_size = int(getattr(copies[0], "memory_size", None) or 0)
        self.is_per_agent = getattr(copies[0], "per_agent", False)
        if type(copies[0]).forward is not _declarer(type(copies[0]), "per_agent").forward:
            self.is_per_agent = False  # a subclass may mix the rows that its parent kept apart
        forgets = [self._checked(network) for network in copies]
        # Some must learn a step at a time, as they act: one that leaves it to us to clear its
        # memory, and copies that read each other's.
        share_memory = len(copies) > 1 and not self.is_per_agent
        self._goes_stepwise = bool(self.memory_size) and (share_memory or not all(forgets))

    @property
    def network(self) -> nn.Module:
        """The network that the agents share, or the first agent's."""
        return self._copies[0]

    def forward(
        self, inputs: Tensor, alive: Tensor, memory: Any = None, starts: Any = None
    ) -> tuple[Tensor, Any]:
        """Return the outputs, and the new memory or None. A recurrent one takes sequences."""
        if not self._goes_stepwise:
            return self._of_copies(inputs, alive, memory, starts)
        outputs = []
        for step in range(len(inputs)):
            now = slice(step, step + 1)
            memory = torch.where(starts[step, :, None, None], 0.0, memory)
            found, memory = self._of_copies(inputs[now], alive[now], memory, starts[now])
            outputs.append(found)
        return torch.cat(outputs), memory

    def _of_copies(
        self, inputs: Tensor, alive: Tensor, memory: Any, starts: Any
    ) -> tuple[Tensor, Any]:
        if len(self._copies) == 1:
            return self._call(self._copies[0], inputs, alive, memory, starts)
        outputs, memories = [], []
        for agent, network in enumerate(self._copies):
            row, whole = slice(agent, agent + 1), slice(None)
            given, kept = (row, whole) if self.is_per_agent else (whole, row)
            before = None if memory is None else memory[:, given]
            found, after = self._call(
                network, inputs[..., given, :], alive[..., given], before, starts
            )
            outputs.append(found[..., kept, :])
            memories.append(None if after is None else after[:, kept])
        return torch.cat(outputs, -2), None if memory is None else torch.cat(memories, 1)

    def _call(
        self, network: nn.Module, inputs: Tensor, alive: Tensor, memory: Any, starts: Any
    ) -> tuple[Tensor, Any]:
        if self.memory_size:
            return network(inputs, alive, memory, starts)
        if self.is_per_agent:
            return network(inputs, alive), None
        return self._on_busy_envs(network, inputs, alive), None

    def _on_busy_envs(self, network: nn.Module, inputs: Tensor, alive: Tensor) -> Tensor:
        """Leave out the envs in which nobody acts, on which attention would give NaN."""
        lead, inputs, alive = alive.shape[:-1], inputs.flatten(0, -3), alive.flatten(0, -2)
        busy = alive.any(1)
        if torch.compiler.is_compiling() or not inputs.is_cpu or busy.all():
            return network(inputs, alive).unflatten(0, lead)
        outputs = inputs.new_zeros(*alive.shape, self.shapes.outputs)
        if busy.any():
            outputs = outputs.index_put((busy,), network(inputs[busy], alive[busy]))
        return outputs.unflatten(0, lead)

    def _built(self, design: Design) -> nn.Module:
        if isinstance(design.network, nn.Module):
            raise TypeError(
                f"give the class {type(design.network).__name__}, not an instance of it: it is "
                "built once for each group"
            )
        network = design.network(self.shapes)
        if not isinstance(network, nn.Module):
            raise TypeError(f"{design.network} must give a torch.nn.Module, not {network!r:.80}")
        return network

    @torch.no_grad()
    def _checked(self, network: nn.Module) -> bool:
        """Refuse outputs of the wrong form. Return whether it forgets where an episode starts."""
        shapes, title = self.shapes, f"{type(network).__name__}, as the network of {self.name},"
        # Lengths that no other axis has, so that a network which swaps two is caught.
        envs, steps = [n for n in (2, 3, 5, 7, 11) if n not in (shapes.agents, shapes.outputs)][:2]
        lead = (steps, envs, shapes.agents) if self.memory_size else (envs, shapes.agents)
        given = [torch.randn(*lead, shapes.inputs), torch.ones(lead, dtype=torch.bool)]
        expected = [(*lead, shapes.outputs)]
        if self.memory_size:
            expected.append((envs, shapes.agents, self.memory_size))
            given += [torch.randn(expected[1]), (torch.arange(steps) == 1)[:, None].repeat(1, envs)]
        try:
            answer = network.eval()(*given)
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            forms = ", ".join(str(tuple(tensor.shape)) for tensor in given)
            raise ValueError(
                f"{title} must take arguments of the shapes {forms} and return "
                f"{_listed(expected)}, but it raised: {error}"
            ) from error
        parts = answer if isinstance(answer, tuple | list) else [answer]
        found = [tuple(p.shape) if isinstance(p, Tensor) else type(p).__name__ for p in parts]
        if found != expected or isinstance(answer, Tensor) == bool(self.memory_size):
            hint = ". A recurrent network needs the attribute memory_size"
            raise ValueError(
                f"{title} must return {_listed(expected)} for inputs of {tuple(given[0].shape)}, "
                f"but returned {_listed(found)}{hint * (len(found) > len(expected))}"
            )
        if any(part.dtype != torch.float32 for part in parts):
            raise ValueError(f"{title} must return float32, not {parts[0].dtype}")
        if not self.memory_size:
            return True
        given[2] = -given[2]
        return torch.allclose(network(*given)[0][1:], answer[0][1:], rtol=0, atol=1e-9)


def _declarer(cls: type, attribute: str) -> Any:
    return next((base for base in cls.__mro__ if attribute in vars(base)), cls)


def _listed(shapes: list[Any]) -> str:
    return " and ".join(map(str, shapes))
