"""Proximal policy optimisation (Schulman et al., 2017), with MAPPO's critic or IPPO's.

MAPPO is from Yu et al. (2022), and IPPO from de Witt et al. (2020).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marlcore.compiled.settings import Setting
from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Rollout
from marlcore.training.algorithms.base import Algorithm
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.critics import Critic
from marlcore.training.code import CodeSetting
from marlcore.training.networks.built_in import NETWORKS
from marlcore.training.networks.features import Observations, central_features
from marlcore.training.peers import Peers


class Ppo(Algorithm):
    """Its minibatches also have `log_prob` and `advantage`, and the critic's `target`.

    Attributes:
        critics: One for all slots, or one for each group.
    """

    settings: Any = {  # noqa: RUF012
        "critic": Setting(
            "central",
            "Whether the critic sees the whole env, or one agent",
            choices=("central", "independent"),
        ),
        "critic_network": CodeSetting(
            "mlp", "The class of the critic's network", built_in=NETWORKS
        ),
        "critic_hidden": Setting(128, "The width of the critic's hidden layers", low=1, high=16384),
        # A normalised critic expects little of states that it has not seen, which explores well.
        "layer_norm": True,
        "epochs": Setting(4, "Passes over each rollout", low=1, high=1000),
        "minibatches": Setting(4, "Updates in each pass", low=1, high=100_000),
        "lam": Setting(0.95, "The λ of the advantage estimates", low=0, high=1),
        "clip": Setting(0.2, "How far from 1 the ratio may move an update", low=0),
        "entropy": Setting(0.01, "The weight of the entropy bonus at the start", low=0),
        "final_entropy": Setting(None, "That weight after decay_steps", kind=float, low=0),
    }
    per_env_state = ("critic_memories",)

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        super().__init__(env, settings, peers)
        design = self.design(settings.resolved("critic_network"), settings.critic_hidden)
        if settings.critic == "central":
            views = [(central_features(env), slice(0, env.num_agents))]
        else:
            views = [(Observations(actor.group), actor.slots) for actor in self.actors]
        self.critics = nn.ModuleList(Critic(i, *view, design) for i, view in enumerate(views))
        self.critic_memories: dict[str, np.ndarray] = {}

    def learn(self, rollout: Rollout) -> None:
        batch = self.batch_of(rollout)
        self.estimate(batch)
        for minibatch in self.minibatches(batch):
            self.update(self.loss(minibatch))
        self.measure(batch)

    def loss(self, batch: Batch) -> Tensor:
        clip = self.settings.clip
        log_prob, entropy = map(_joined, zip(*map(batch.judge, self.actors), strict=True))
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - clip, 1 + clip)
        surrogate = batch.mean(torch.minimum(ratio * batch.advantage, clipped * batch.advantage))
        entropy = batch.mean(entropy)
        value = _joined([critic.standard_values(batch) for critic in self.critics])
        value_loss = batch.mean((value - batch.target).square(), batch.counted)
        self.record("surrogate", surrogate)
        self.record("entropy", entropy)
        self.record("value_loss", value_loss)
        self.record("kl", batch.mean(ratio.detach() - 1 - log_ratio.detach()))
        return 0.5 * value_loss - surrogate - self.entropy_weight * entropy

    def estimate(self, batch: Batch) -> None:
        """Add the columns that the loss reads. Each group's advantages are standardised."""
        rollout, settings = batch.rollout, self.settings
        batch.memories |= self.critic_memories
        values, next_values, memories = zip(*(c.values(batch) for c in self.critics), strict=True)
        for critic, memory in zip(self.critics, memories, strict=True):
            if memory is not None:
                self.critic_memories[critic.name] = memory
        value, next_value = np.concatenate(values, -1), np.concatenate(next_values, -1)
        advantage = rollout.advantages(value, next_value, settings.gamma, settings.lam)
        target, acted, counted = advantage + value, batch.column("acted"), batch.column("counted")
        for critic in self.critics:
            place = ..., critic.valued
            target[place] = critic.standardised(target[place], counted[place], self.peers)
        for actor in self.actors:
            place = ..., actor.slots
            columns = advantage[place].reshape(-1, 1), acted[place].reshape(-1, 1)
            _, mean, spread = self.peers.moments(*columns)
            advantage[place] = (advantage[place] - mean.item()) / (spread.item() + 1e-8)
        log_prob = np.concatenate([rollout.extras[a.name]["log_prob"] for a in self.actors], -1)
        batch.add(advantage=advantage, target=target, log_prob=log_prob)

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """Every epoch's."""
        count, sequences = self._division(self.settings.minibatches, len(batch.frames))
        for _ in range(self.settings.epochs):
            yield from batch.split(count, self.rng, sequences)

    @property
    def entropy_weight(self) -> float:
        first, last = self.settings.entropy, self.settings.final_entropy
        return first if last is None else first + (last - first) * self.progress


class Mappo(Ppo):
    """PPO with one critic, which sees the env's state, or else all observations."""


class Ippo(Ppo):
    """PPO with a critic for each group, which sees what one agent does."""

    settings: Any = {"critic": "independent"}  # noqa: RUF012


def _joined(groups: Sequence[Tensor]) -> Tensor:
    return groups[0] if len(groups) == 1 else torch.cat(groups, -1)
