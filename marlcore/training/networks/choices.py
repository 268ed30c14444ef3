"""Log-probabilities and entropy of masked discrete choices, as one differentiable call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marlcore._ext.learning.policies import Choices
from marlcore.training.networks.layers import differentiable_gradients, runs_compiled


def judge_choices(
    logits: Tensor,
    chosen: Tensor,
    counts: Sequence[int],
    mask: Tensor | None = None,
    alive: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each row's log-probability of `chosen` and its entropy, summed over the parts.

    Args:
        logits: `[..., width]`, with the parts' options side by side. Later columns are ignored.
        chosen: int64 `[..., part]`, each counted from 0.
        counts: How many options each part has.
        mask: Bool `[..., option]`: the legal options.
        alive: Bool `[...]`. Elsewhere both results are zero.
    """
    judge = _CompiledChoices.apply if runs_compiled(logits) else judge_in_torch
    return judge(logits, chosen, counts, mask, alive)


def judge_in_torch(
    logits: Tensor, chosen: Tensor, counts: Sequence[int], mask: Tensor | None, alive: Tensor | None
) -> tuple[Tensor, Tensor]:
    """What the kernel computes."""
    logits = logits[..., : sum(counts)]
    if mask is not None:
        logits = logits.masked_fill(~mask, -1e30)
    log_prob = entropy = logits.new_zeros(logits.shape[:-1])
    for part, options in enumerate(logits.split(list(counts), -1)):
        logs = options.log_softmax(-1)
        log_prob = log_prob + logs.gather(-1, chosen[..., part : part + 1])[..., 0]
        entropy = entropy - (logs.exp() * logs).sum(-1)
    if alive is None:
        return log_prob, entropy
    return torch.where(alive, log_prob, 0.0), torch.where(alive, entropy, 0.0)


class _CompiledChoices(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, chosen: Tensor, counts: Sequence[int], mask: Any, alive: Any
    ) -> tuple[Tensor, Tensor]:
        legal, rows = (None if flags is None else flags.numpy() for flags in (mask, alive))
        ctx.table = Choices(logits.numpy(force=True), legal, np.array(counts, np.int64), rows)
        ctx.save_for_backward(logits)
        ctx.arguments = chosen, counts, mask, alive
        log_prob, entropy = ctx.table.judge(chosen.numpy())
        return torch.from_numpy(log_prob), torch.from_numpy(entropy)

    @staticmethod
    def backward(ctx: Any, by_log_prob: Tensor, by_entropy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            arguments = *ctx.saved_tensors, *ctx.arguments
            return differentiable_gradients(judge_in_torch, arguments, [by_log_prob, by_entropy])
        gradient = ctx.table.gradient(by_log_prob.numpy(force=True), by_entropy.numpy(force=True))
        return torch.from_numpy(gradient), None, None, None, None
