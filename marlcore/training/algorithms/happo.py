"""Heterogeneous-agent PPO (Kuba et al., 2022), in which the agents learn one after another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marlcore.rollouts import Rollout
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.ppo import Ppo


class Happo(Ppo):
    """Its minibatches also have `factor`, `[...]`: the product of the earlier agents' ratios.

    Attributes:
        slot: The agent that `loss` is for. It is None while the critic learns, which is last.
    """

    settings: Any = {"share": False}  # noqa: RUF012
    slot: int | None = None

    def learn(self, rollout: Rollout) -> None:
        batch = self.batch_of(rollout)
        self.estimate(batch)
        running, factor = batch.column("running"), np.ones(rollout.done.shape, np.float32)
        for slot in self.order(batch):
            self.slot = slot
            actor, row = self._place()
            is_own = np.arange(running.shape[2]) == slot
            # Networks do no work for rows that are not running, so hide those that nobody reads.
            batch.add(factor=factor, running=running & is_own if actor.is_per_agent else running)
            copy = 0 if self.settings.share else row
            self._improve(
                batch, [*actor.networks[copy].parameters(), *list(actor.log_stds)[copy : copy + 1]]
            )
            with torch.no_grad():
                log_ratio, _ = self._judge(batch.select(batch.frames))
            factor = factor * log_ratio.exp().numpy(force=True)
        self.slot = None
        batch.add(factor=factor, running=running)
        self._improve(batch, self.critics.parameters())
        self.measure(batch)

    def loss(self, batch: Batch) -> Tensor:
        if self.slot is None:
            value = torch.cat([critic.standard_values(batch) for critic in self.critics], -1)
            value_loss = batch.mean((value - batch.target).square(), batch.counted)
            self.record("value_loss", value_loss)
            return 0.5 * value_loss
        clip, acted = self.settings.clip, batch.acted[..., self.slot]
        log_ratio, entropy = self._judge(batch)
        ratio, advantage = log_ratio.exp(), batch.factor * batch.advantage[..., self.slot]
        clipped = ratio.clamp(1 - clip, 1 + clip)
        surrogate = batch.mean(torch.minimum(ratio * advantage, clipped * advantage), acted)
        entropy = batch.mean(entropy, acted)
        self.record("surrogate", surrogate)
        self.record("entropy", entropy)
        self.record("kl", batch.mean(ratio.detach() - 1 - log_ratio.detach(), acted))
        return -surrogate - self.entropy_weight * entropy

    def order(self, batch: Batch) -> list[int]:
        """The slots that have acted, in a random order that every process agrees on."""
        moves = batch.column("acted").sum((0, 1))
        moves, draws = self.peers.sum([moves, self.rng.random(len(moves))])
        return [slot for slot in draws.argsort().tolist() if moves[slot]]

    def _place(self) -> tuple[Any, int]:
        """The actor of `slot`, and its row there."""
        actor: Any = next(actor for actor in self.actors if self.slot < actor.slots.stop)
        return actor, self.slot - actor.slots.start

    def _judge(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """That agent's log-ratio, which is 0 where it did not act, and its entropy."""
        actor, row = self._place()
        log_prob, entropy = batch.judge(actor)
        log_ratio = log_prob[..., row] - batch.log_prob[..., self.slot]
        return torch.where(batch.acted[..., self.slot], log_ratio, 0.0), entropy[..., row]

    def _improve(self, batch: Batch, own: Iterable[Tensor]) -> None:
        """Run all epochs on those parameters, and on any that a subclass has added."""
        built_in = {id(p) for part in (self.actors, self.critics) for p in part.parameters()}
        parameters = [*own, *(p for p in self.parameters() if id(p) not in built_in)]
        for minibatch in self.minibatches(batch):
            self.update(self.loss(minibatch), parameters)
