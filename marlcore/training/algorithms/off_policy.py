"""What learners of action values share: scaled rewards, λ-returns, a replay and target networks."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from marlcore.compiled.settings import Setting
from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Replay, Rollout
from marlcore.training.algorithms.base import Algorithm
from marlcore.training.algorithms.batches import Batch
from marlcore.training.networks.model import Model
from marlcore.training.peers import Peers


class OffPolicy(Algorithm):
    """Learns from windows of a `Replay`, in which every valid step's successor is the next row.

    Its minibatches also have `target`, and their `reward` is in `units`.
    """

    settings: Any = {  # noqa: RUF012
        "lam": Setting(0.6, "The λ of the returns; 0 looks one step ahead", low=0, high=1),
        "scale_rewards": Setting(True, "Divide rewards by the usual size of a return"),
        "layer_norm": True,
    }
    per_env_state = ("running_returns",)
    #: What a usual return is scaled to.
    return_size: ClassVar[float] = 1.0

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        super().__init__(env, settings, peers)
        self.running_returns = np.zeros((env.num_envs, env.num_agents))
        self.return_sizes = _ReturnSizes(env.num_agents)

    @abstractmethod
    def estimate(self, batch: Batch) -> None:
        """Add the columns that the loss reads to whole windows."""

    @property
    def units(self) -> np.ndarray:
        """`[agent]`: the reward that a value of 1 stands for."""
        count, squares = self.return_sizes.sums.numpy(force=True)
        return np.sqrt(
            np.divide(squares / self.return_size**2, count, np.ones_like(count), where=count > 0)
        )

    def follow_returns(self, batch: Batch) -> None:
        """A group's usual return is the root mean square of its discounted sums of rewards.

        Zeros are left out, so that a rare reward is not blown up. No mean is taken off, since
        that would be a cost for each step.
        """
        if not self.settings.scale_rewards:
            return
        rollout, running = batch.rollout, self.running_returns
        sums = np.empty(rollout.reward.shape)
        for time, reward in enumerate(rollout.reward):
            running *= self.settings.gamma * (rollout.episode_step[time, :, None] > 0)
            running += reward
            sums[time] = running
        sums *= batch.column("counted")
        seen = self.peers.sum([np.count_nonzero(sums, (0, 1)), np.einsum("tea,tea->a", sums, sums)])
        for slots in self.env.groups.values():
            seen[:, slots] = seen[:, slots].mean(1, keepdims=True)
        self.return_sizes.sums += torch.from_numpy(seen).to(self.return_sizes.sums)

    def scaled(self, windows: Rollout) -> Batch:
        """The batch of those windows, with rewards in `units`."""
        return Batch(dataclasses.replace(windows, reward=windows.reward / self.units), self.device)

    def returns(self, batch: Batch, value: Tensor, bonus: Tensor | None = None) -> np.ndarray:
        """λ-returns `[time, window, agent]`, from each frame's value and bonus for arriving.

        They follow the actions that were taken, with no correction (Peng and Williams, 1996).
        """
        rollout, own = batch.rollout, value.numpy(force=True)
        following = np.roll(own if bonus is None else own + bonus.numpy(force=True), -1, 0)
        # Nothing follows an episode that has terminated, even for a slot that was flagged before.
        following[rollout.done & ~rollout.timeout] = 0
        return own + rollout.advantages(own, following, self.settings.gamma, self.settings.lam)


class Replaying(OffPolicy):
    """Its schedules count env steps, so they mean the same for any `num_envs` and `horizon`.

    Attributes:
        replay: Of this process's envs, with the `rewards` from when they were collected.
        targets: A subclass sets them, once it has its models.
    """

    settings: Any = {  # noqa: RUF012
        "replay_size": Setting(100_000, "Frames that are kept, or two rollouts if more", low=1),
        "replay_bytes": Setting(1 << 30, "Fewer are kept if they would take more", low=1),
        "replay_ratio": Setting(
            8.0, "How often a step is learnt from, on average", low=0, high=1e4
        ),
        "batch_size": Setting(256, "Steps in one update", low=1, high=1 << 24),
        "window": Setting(16, "How many of them are in a row", low=1, high=100_000),
        "warmup_steps": Setting(2000, "Env steps before the first update", low=0),
        "target_rate": Setting(0.02, "How far an update moves the target networks", low=0, high=1),
        "horizon": 8,
    }
    per_env_state = ("replay",)
    targets: Targets

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        super().__init__(env, settings, peers)
        rows = max(settings.replay_size // settings.num_envs, 2 * settings.horizon)
        share = max(settings.replay_bytes // settings.num_envs, 1) * env.num_envs
        self.replay = Replay(rows, share)

    def begin(self, rollout: Rollout) -> None:
        try:
            self.replay.rows_for(rollout)
        except ValueError as error:
            raise ValueError(f"{error}; raise replay_bytes, or lower horizon or num_envs") from None
        super().begin(rollout)
        settings = self.settings
        if (settings.steps - settings.warmup_steps) * settings.replay_ratio < settings.batch_size:
            warnings.warn(
                f"nothing may be learnt in {settings.steps:,} steps: the first update comes "
                f"batch_size / replay_ratio steps after warmup_steps = {settings.warmup_steps:,}",
                stacklevel=2,
            )
        self.targets.follow(1.0)  # `init` may have brought new weights

    def learn(self, rollout: Rollout) -> None:
        settings, fresh = self.settings, self.batch_of(rollout)
        self.follow_returns(fresh)
        self.replay.add(fresh.rollout)
        steps = min(settings.window, settings.batch_size)
        windows = max(round(settings.batch_size / steps / self.peers.size), 1)
        if not self.peers.sum(len(self.replay) == 0):
            for _ in range(self.updates_due()):
                batch = self.scaled(self.replay.sample(windows, steps, self.rng))
                self.estimate(batch)
                self.update(self.loss(batch))
                self.targets.follow(settings.target_rate)
        self.measure(fresh, rows=max(rollout.done.size * self.peers.size // 32, 32))

    def updates_due(self) -> int:
        """How many the present rollout earns."""
        settings = self.settings
        before, after = (
            int(max(steps - settings.warmup_steps, 0) * settings.replay_ratio / settings.batch_size)
            for steps in (self.steps, self.steps + settings.horizon * settings.num_envs)
        )
        return after - before


class Targets(nn.Module):
    """Frozen copies of some models, which trail them. Call it with a model for its copy."""

    def __init__(self, models: Iterable[Model]) -> None:
        super().__init__()
        self._originals = list(models)
        shared = {id(one): one for m in self._originals for one in (m.standardiser, m.features)}
        copies = {model.name: copy.deepcopy(model, shared) for model in self._originals}
        self.copies = nn.ModuleDict(copies).requires_grad_(False)

    def forward(self, model: Model) -> Any:
        return self.copies[model.name]

    def train(self, mode: bool = True) -> Self:
        """Dropout and batch statistics would only add noise to a target."""
        return super().train(False)

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Move that share of the way to the models."""
        for model in self._originals:
            own = self.copies[model.name]
            for weights, latest in zip(own.parameters(), model.parameters(), strict=True):
                weights.lerp_(latest, rate)
            for buffer, latest in zip(own.buffers(), model.buffers(), strict=True):
                buffer.copy_(latest)


def itself(model: Model) -> Model:
    """Stands in for `Targets` where the models themselves are meant."""
    return model


class _ReturnSizes(nn.Module):
    """A module, so that `init` takes the units along with the values that are in them."""

    sums: Tensor

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(2, agents))  # the count, and the squares
