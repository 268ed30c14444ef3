"""PQN (Gallici et al., 2025): Q-learning in PPO's loop, with no replay and no target network."""

from __future__ import annotations

from typing import Any

import torch

from marlcore.compiled.settings import Setting
from marlcore.rollouts import Replay, Rollout
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.q_learning import QLearning


class Pqn(QLearning):
    """By default PQN-VDN. With `mixer="none"`, each agent learns its own return."""

    settings: Any = {  # noqa: RUF012
        "epochs": Setting(2, "Passes over each rollout", low=1, high=1000),
        "minibatches": Setting(8, "Updates in each pass", low=1, high=100_000),
        "lam": 0.8,
    }

    def learn(self, rollout: Rollout) -> None:
        settings, fresh = self.settings, self.batch_of(rollout)
        self.follow_returns(fresh)
        if self.peers.sum(not rollout.valid.any()):
            return
        rows = Replay(2 * len(rollout.done), max_bytes=1 << 62)  # gives final frames their rows
        rows.add(fresh.rollout)
        batch = self.scaled(rows.whole())
        self.estimate(batch)
        count, sequences = self._division(settings.minibatches, len(rollout.done))
        valid = batch.frames[batch.rollout.valid]
        if not sequences and len(valid) >= count:
            batch = batch.select(valid)
        for _ in range(settings.epochs):
            for minibatch in batch.split(count, self.rng, sequences):
                self.update(self.loss(minibatch))
        self.measure(fresh)

    @torch.no_grad()
    def estimate(self, batch: Batch) -> None:
        self.add_targets(batch)
