"""PPO's two updates (Schulman et al., 2017): of an actor, and of a critic."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from marlcore._ext.learning.policies import Choices
from marlcore.rollouts import Boundary, Rollout
from marlcore.training.networks import Gru, Inputs, Mlp, Network
from marlcore.training.optimizer import Optimizer
from marlcore.training.policy import Actor, normal_log_density
from marlcore.training.settings import Settings
from marlcore.training.spaces import Features

#: A minibatch goes through a network in tiles of at most this many rows, which stay in the cache.
TILE_ROWS = 1536


def tiles(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, max(1, -(-len(rows) // TILE_ROWS)))


class Learner:
    """A network with its optimizer. `stats` has the figures of its last update."""

    def __init__(self, network: Network, inputs: Inputs, settings: Settings) -> None:
        self.network, self.inputs, self.settings = network, inputs, settings
        self.optimizer = Optimizer(network, settings.optimizer == "muon")
        self.stats: dict[str, float] = {}

    def minibatches(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for _ in range(self.settings.epochs if len(rows) else 0):
            count = min(self.settings.minibatches, len(rows))
            yield from np.array_split(rng.permutation(rows), count)


class ActorLearner(Learner):
    """Learns from the rows in which a group's agents acted."""

    def __init__(self, actor: Actor, settings: Settings) -> None:
        super().__init__(actor.network, actor.inputs, settings)
        self.actor = actor

    def read(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of every row of this group, and the rows that count."""
        acted = rollout.active[:, :, self.actor.slots] & rollout.valid[..., None]
        features = self.actor.features(self.actor.own(rollout.obs, 2), acted.size)
        return features, acted.ravel().nonzero()[0]

    def update(
        self,
        rollout: Rollout,
        advantage: np.ndarray,
        memory: np.ndarray | None,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        """`memory` is a recurrent actor's from before the rollout."""
        actor, (features, rows) = self.actor, self.read(rollout)
        if not len(rows):
            return
        rate, entropy_weight = self.settings.at(steps)
        gains = advantage[:, :, actor.slots].ravel()
        gains = (gains - gains[rows].mean()) / (gains[rows].std() + 1e-8)
        old = rollout.extras[actor.group.name] | {"mask": actor.own(rollout.action_mask, 2)}
        flat = {
            key: None if array is None else array.reshape(len(gains), *array.shape[3:])
            for key, array in old.items()
        }
        totals = np.zeros(2)
        differentiate = partial(self._gradient, flat | {"gains": gains}, entropy_weight, totals)
        if isinstance(self.network, Gru):
            self._replay(rollout, features, rows, memory, differentiate, rate, rng)
        else:
            for minibatch in self.minibatches(rows, rng):
                for tile in tiles(minibatch):
                    own = partial(differentiate, tile, 1 / len(minibatch))
                    self.network.learn(self.inputs.take(features, tile), own)
                self.optimizer.step(rate)
        self.inputs.include(features, rng.choice(rows, min(len(rows), 2048)))
        entropy, divergence = totals / (len(rows) * self.settings.epochs)
        self.stats = {"entropy": entropy, "kl": divergence}

    def _replay(
        self,
        rollout: Rollout,
        features: np.ndarray,
        rows: np.ndarray,
        memory: np.ndarray | None,
        differentiate: Any,
        rate: float,
        rng: np.random.Generator,
    ) -> None:
        """Update a recurrent actor, on minibatches of whole columns of the rollout."""
        length, size = len(rollout.done), self.actor.group.size
        places = np.arange(len(features)).reshape(length, -1)
        counted = np.zeros(len(features), bool)
        counted[rows] = True
        starts = (rollout.episode_step == 0).repeat(size, 1)
        active = rollout.active[:, :, self.actor.slots].reshape(length, -1)
        first = np.zeros((places.shape[1], self.settings.hidden), np.float32)
        if memory is not None:
            first[:] = memory.reshape(first.shape)
        for columns in self.minibatches(np.flatnonzero(counted[places].any(0)), rng):
            own = places[:, columns].ravel()
            inputs = self.inputs.take(features, own).view(length, len(columns), -1)
            given = map(torch.from_numpy, (first[columns], starts[:, columns], active[:, columns]))
            outputs = self.network.replay(inputs, *given).flatten(0, 1)[counted[own]]
            own = own[counted[own]]
            gradient = differentiate(own, 1 / len(own), outputs.detach().numpy())
            outputs.backward(torch.from_numpy(gradient))
            self.optimizer.step(rate)

    def _gradient(
        self,
        old: dict[str, Any],
        entropy_weight: float,
        totals: np.ndarray,
        rows: np.ndarray,
        scale: float,
        outputs: np.ndarray,
    ) -> np.ndarray:
        """Return the gradient of PPO's loss by the `outputs` of those rows."""
        heads, offset = self.actor.heads, -old["log_prob"].take(rows)
        if heads.continuous:
            log_std = self.network.log_std.detach().numpy()
            noise = (old["values"].take(rows, 0) - outputs[:, heads.options :]) * np.exp(-log_std)
            offset += normal_log_density(noise, log_std)
        table = Choices(outputs, heads.legal(old["mask"], rows), heads.counts)
        chosen, gains, clip = (
            old["chosen"].take(rows, 0),
            old["gains"].take(rows),
            self.settings.clip,
        )
        gradient, slope, *sums = table.ppo_gradient(
            chosen, gains, offset, clip, entropy_weight, scale
        )
        totals += sums
        if heads.continuous:
            gradient[:, heads.options :] = slope[:, None] * noise * np.exp(-log_std)
            by_log_std = np.einsum("i,ij->j", slope, noise**2 - 1) - entropy_weight * scale * len(
                rows
            )
            self.network.log_std.grad += torch.from_numpy(by_log_std)
        return gradient


class Critic(Learner):
    """Estimates the returns of the slots of `actors`, the dead too, whom team rewards still reach.

    A central one sees an env's state, or else all observations, and has an output for each
    slot. An independent one sees one agent of its group.

    Attributes:
        scale: float64 `[2, output]`: the mean and the spread of the returns.
    """

    def __init__(
        self,
        actors: list[Actor],
        state: Features | None,
        settings: Settings,
        generator: torch.Generator,
    ) -> None:
        self._actors, self._state = actors, state
        self.slots = slice(actors[0].slots.start, actors[-1].slots.stop)
        self._agents = self.slots.stop - self.slots.start
        self._rows_of_env = 1 if settings.critic == "central" else self._agents
        width = sum(actor.features.width * actor.group.size for actor in actors)
        width = state.width if state else width // self._rows_of_env
        inputs = Inputs(width, 0 if self._rows_of_env == 1 else self._agents)
        network = Mlp(inputs.width, settings.critic_hidden, self._agents // self._rows_of_env)
        network.finish(0.1, generator)
        super().__init__(network, inputs, settings)
        self.scale = np.array([[0.0], [1.0]]).repeat(network.last.out_features, 1)

    def features(self, frames: Rollout | Boundary) -> np.ndarray:
        lead = frames.done.shape if isinstance(frames, Rollout) else frames.time.shape
        envs = int(np.prod(lead))
        if self._state:
            return self._state(frames.state, envs)
        parts = [
            actor.features(actor.own(frames.obs, len(lead)), envs * actor.group.size).reshape(
                envs * self._rows_of_env, -1
            )
            for actor in self._actors
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def values(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the values of those rows as `[row, output]`."""
        parts = [self.network.outputs(self.inputs.take(features, tile)) for tile in tiles(rows)]
        mean, spread = self.scale.astype(np.float32)
        return np.concatenate(parts) * spread + mean

    def update(
        self,
        features: np.ndarray,
        returns: np.ndarray,
        valid: np.ndarray,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        """`returns` is `[time, env, agent]`, and `valid` is `[time, env]`."""
        rows = valid.repeat(self._rows_of_env).nonzero()[0]
        if not len(rows):
            return
        targets = returns[:, :, self.slots].reshape(len(features), -1)
        self._rescale(targets.take(rows, 0))
        mean, spread = self.scale.astype(np.float32)
        targets, squares = (targets - mean) / spread, np.zeros(1)

        def differentiate(tile: np.ndarray, scale: float, outputs: np.ndarray) -> np.ndarray:
            error = outputs - targets.take(tile, 0)
            squares[0] += np.einsum("ij,ij->", error, error)
            return error * np.float32(scale / error.shape[1])

        for minibatch in self.minibatches(rows, rng):
            for tile in tiles(minibatch):
                own = partial(differentiate, tile, 1 / len(minibatch))
                self.network.learn(self.inputs.take(features, tile), own)
            self.optimizer.step(self.settings.at(steps)[0])
        self.inputs.include(features, rng.choice(rows, min(len(rows), 2048)))
        self.stats = {"loss": squares[0] / (len(rows) * targets.shape[1] * self.settings.epochs)}

    def _rescale(self, targets: np.ndarray) -> None:
        """Follow the returns' scale and keep the values as they were, as PopArt does."""
        is_first, before = not self.optimizer.state["count"], self.scale.copy()
        seen = np.array([targets.mean(0), targets.std(0) + 1e-3])
        self.scale += (1 if is_first else 0.1) * (seen - self.scale)
        if not is_first:
            ratio = torch.from_numpy(before[1] / self.scale[1]).float()
            shift = torch.from_numpy((before[0] - self.scale[0]) / self.scale[1]).float()
            self.network.last.weight.data.mul_(ratio[:, None])
            self.network.last.bias.data.mul_(ratio).add_(shift)
