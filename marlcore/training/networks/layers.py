"""Dense and recurrent layers. On a CPU their passes are compiled, and elsewhere plain torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from marlcore._ext.learning.layers import DensePass, GruPass
from marlcore.validation import require_count


def runs_compiled(*tensors: Tensor) -> bool:
    """Whether a kernel can read these. The tensors of a trace or an export hold no numbers."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    for tensor in tensors:
        if not (type(tensor) in _REAL and tensor.is_cpu and tensor.dtype is torch.float32):
            return False
    return True


_REAL = (Tensor, nn.Parameter)


class Dense(nn.Module):
    """Linear layers with a ReLU after each but the last. It does no work for the dead.

    Args:
        *sizes: The width of the inputs, and then of each layer's outputs.
        layer_norm: Normalise each layer's outputs before their ReLU.
        last_gain: The scale of the last layer's first weights, which are orthogonal.
        ends_hidden: Treat the last layer as the others, for a stack that feeds further layers.
    """

    def __init__(
        self,
        *sizes: int,
        layer_norm: bool = False,
        last_gain: float = 1.0,
        ends_hidden: bool = False,
    ) -> None:
        super().__init__()
        if len(sizes) < 2:
            raise ValueError(f"Dense needs the width of its inputs and of a layer, not {sizes}")
        self.sizes = [require_count("a layer's width", size) for size in sizes]
        #: For each layer: whether it is normalised, and whether it is rectified.
        self._forms: list[tuple[bool, bool]] = []
        for index, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            is_last = index == len(sizes) - 2
            is_hidden = ends_hidden or not is_last
            self._forms.append((layer_norm and is_hidden, is_hidden))
            weight = _orthogonal(inputs, outputs, last_gain if is_last else 1.0)
            tensors = {"weight": weight, "bias": torch.zeros(outputs)}
            if layer_norm and is_hidden:
                tensors |= {"gain": torch.ones(outputs), "shift": torch.zeros(outputs)}
            for name, tensor in tensors.items():
                self.register_parameter(f"{name}{index}", nn.Parameter(tensor))

    def forward(self, inputs: Tensor, alive: Tensor | None = None) -> Tensor:
        """Map `[..., inputs]` to `[..., outputs]`, which is zero where bool `alive` is false."""
        weights = tuple(self._parameters.values())
        if not runs_compiled(inputs, weights[0]):
            return self.in_torch(inputs, alive, *weights)
        if torch.is_grad_enabled():
            return _CompiledDense.apply(self, inputs, alive, *weights)
        return torch.from_numpy(self._compiled(inputs, alive, weights, keeps=False).forward())

    def in_torch(self, values: Tensor, alive: Tensor | None, *weights: Tensor) -> Tensor:
        """What the kernel computes."""
        for weight, bias, gain, shift, rectifies in self._layers(weights):
            values = values @ weight + bias
            if gain is not None:
                values = functional.layer_norm(values, gain.shape, gain, shift)
            if rectifies:
                values = values.relu()
        return values if alive is None else torch.where(alive[..., None], values, 0.0)

    @torch.no_grad()
    def rescale(self, ratio: Tensor, shift: Tensor) -> None:
        """Change the last layer, so that each output becomes `output * ratio + shift`."""
        weight, bias, *_ = self._layers(tuple(self._parameters.values()))[-1]
        weight.mul_(ratio)
        bias.mul_(ratio).add_(shift)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.sizes))

    def _compiled(
        self, inputs: Tensor, alive: Tensor | None, weights: Sequence[Tensor], keeps: bool
    ) -> DensePass:
        layers = self._layers([weight.numpy(force=True) for weight in weights])
        return DensePass(inputs.numpy(force=True), _flags(alive, inputs), layers, keeps)

    def _layers(self, weights: Sequence[Any]) -> list[tuple[Any, Any, Any, Any, bool]]:
        layers, at = [], 0
        for is_normalised, rectifies in self._forms:
            gain, shift = weights[at + 2 : at + 4] if is_normalised else (None, None)
            layers.append((weights[at], weights[at + 1], gain, shift, rectifies))
            at += 4 if is_normalised else 2
        return layers


class GruLayer(nn.Module):
    """A gated recurrent unit over whole sequences, with the equations of `torch.nn.GRUCell`.

    Args:
        inputs: The width of the inputs.
        size: The width of the memory, and of the outputs.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        inputs, size = require_count("inputs", inputs), require_count("size", size)
        self.input_weight = nn.Parameter(_orthogonal(inputs, 3 * size))
        self.input_bias = nn.Parameter(torch.zeros(3 * size))
        self.memory_weight = nn.Parameter(_orthogonal(size, 3 * size))
        self.memory_bias = nn.Parameter(torch.zeros(3 * size))

    def forward(
        self, inputs: Tensor, alive: Tensor, memory: Tensor, starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs `[time, env, agent, size]`, and the memory after the last step.

        Args:
            inputs: `[time, env, agent, inputs]`.
            alive: Bool `[time, env, agent]`. Elsewhere the memory stays, and the output is zero.
            memory: `[env, agent, size]`, from before the first step.
            starts: Bool `[time, env]`: the memory is cleared before that step.
        """
        weights = tuple(self._parameters.values())
        if not runs_compiled(inputs, memory, weights[0]):
            return self.in_torch(inputs, alive, memory, starts, *weights)
        if torch.is_grad_enabled():
            return _CompiledGru.apply(inputs, alive, memory, starts, *weights)
        compiled = _gru_pass(inputs, alive, starts, weights, keeps=False)
        outputs, last = compiled.forward(memory.numpy(force=True))
        return torch.from_numpy(outputs), torch.from_numpy(last)

    @staticmethod
    def in_torch(
        inputs: Tensor, alive: Tensor, memory: Tensor, starts: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What the kernel computes."""
        input_weight, input_bias, memory_weight, memory_bias = weights
        outputs = []
        for time, seen in enumerate((inputs @ input_weight + input_bias).unbind()):
            memory = torch.where(starts[time, :, None, None], 0.0, memory)
            seen_reset, seen_keep, seen_fresh = seen.chunk(3, -1)
            old_reset, old_keep, old_fresh = (memory @ memory_weight + memory_bias).chunk(3, -1)
            reset, keep = (seen_reset + old_reset).sigmoid(), (seen_keep + old_keep).sigmoid()
            fresh = (seen_fresh + reset * old_fresh).tanh()
            memory = torch.where(alive[time, ..., None], fresh + keep * (memory - fresh), memory)
            outputs.append(memory)
        return torch.where(alive[..., None], torch.stack(outputs), 0.0), memory


class _CompiledDense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Dense, inputs: Tensor, alive: Any, *weights: Tensor) -> Tensor:
        ctx.dense, ctx.compiled = dense, dense._compiled(inputs, alive, weights, keeps=True)
        ctx.save_for_backward(inputs, alive, *weights)
        return torch.from_numpy(ctx.compiled.forward())

    @staticmethod
    def backward(ctx: Any, by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        arguments = ctx.saved_tensors  # raises if one has been changed in place
        if torch.is_grad_enabled():
            return None, *differentiable_gradients(ctx.dense.in_torch, arguments, [by_outputs])
        arrays = ctx.compiled.backward(by_outputs.numpy(force=True), ctx.needs_input_grad[1])
        by_inputs, *by_weights = _tensors(arrays)
        return None, by_inputs, None, *by_weights


class _CompiledGru(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, alive: Tensor, memory: Tensor, starts: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.compiled = _gru_pass(inputs, alive, starts, weights, keeps=True)
        ctx.save_for_backward(inputs, alive, memory, starts, *weights)
        outputs, last = ctx.compiled.forward(memory.numpy(force=True))
        return torch.from_numpy(outputs), torch.from_numpy(last)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        arguments = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiable_gradients(GruLayer.in_torch, arguments, slopes)
        by_outputs, by_last = (slope.numpy(force=True) for slope in slopes)
        arrays = ctx.compiled.backward(by_outputs, by_last, ctx.needs_input_grad[0])
        by_inputs, by_memory, *by_weights = _tensors(arrays)
        return by_inputs, None, by_memory, None, *by_weights


def differentiable_gradients(
    in_torch: Callable[..., Any], arguments: Sequence[Any], slopes: Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    """A gradient for each argument, as `create_graph=True` needs it. A kernel's has no graph."""
    wanted = [isinstance(argument, Tensor) and argument.requires_grad for argument in arguments]
    sources = [argument for argument, wants in zip(arguments, wanted, strict=True) if wants]
    found = iter(torch.autograd.grad(in_torch(*arguments), sources, slopes, create_graph=True))
    return tuple(next(found) if wants else None for wants in wanted)


def _gru_pass(
    inputs: Tensor, alive: Tensor, starts: Tensor, weights: Sequence[Tensor], keeps: bool
) -> GruPass:
    arrays = [weight.numpy(force=True) for weight in weights]
    return GruPass(inputs.numpy(force=True), _flags(alive, inputs), starts.numpy(), arrays, keeps)


def _flags(alive: Tensor | None, inputs: Tensor) -> np.ndarray | None:
    if alive is None:
        return None
    flags, lead = alive.numpy(), inputs.shape[:-1]
    return flags if flags.shape == lead else np.broadcast_to(flags, lead)


def _tensors(arrays: Sequence[np.ndarray | None]) -> list[Tensor | None]:
    return [None if array is None else torch.from_numpy(array) for array in arrays]


def _orthogonal(inputs: int, outputs: int, gain: float = 1.0) -> Tensor:
    """Weights are `[inputs, outputs]`, so that a kernel reads each row as whole vectors."""
    return nn.init.orthogonal_(torch.empty(inputs, outputs), gain).contiguous()
