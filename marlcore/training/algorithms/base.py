"""What every algorithm has: actors, settings, an optimizer, and the calls that a run makes."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from marlcore.compiled.settings import Setting
from marlcore.engine.actions import as_numpy
from marlcore.engine.vector_env import Info, VectorEnv
from marlcore.rollouts import Rollout
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.updates import Updater
from marlcore.training.code import CodeSetting
from marlcore.training.networks.actors import Actor, StochasticActor
from marlcore.training.networks.built_in import NETWORKS
from marlcore.training.networks.groups import groups_of
from marlcore.training.networks.model import Design, Model
from marlcore.training.peers import Peers
from marlcore.training.policy import Policy

_SAMPLE_ROWS = 256  # of each rollout, for the statistics of the inputs
_FIRST_SAMPLE_ROWS = 2048


class Algorithm(nn.Module, ABC):
    """Subclass one, and override `loss`, `rewards` or `learn`. See docs/methods.md.

    What a subclass keeps on `self` is saved with the run: modules, buffers, optimizers, arrays
    and plain containers. Parameters that no optimizer of its own holds are trained by `update`.

    Attributes:
        settings: On a class, its own `Setting`s by name, or new defaults for inherited ones. On
            an instance, every setting of the run as an attribute.
        per_env_state: Names of attributes whose arrays are `[env, ...]`. They follow their envs
            when a run is resumed by another count of processes.
        env: This process's envs. The run steps them.
        peers: The run's other processes, for sums over all of them.
        actors: One for each group, in the order of `env.groups`.
        policy: What collects the experience.
        steps: The env steps that all processes have learnt from, before the present rollout.
        rng: A NumPy generator that a resumed run draws from as an unbroken one would. So are
            torch's and NumPy's global ones.
        device: Where the networks are.
    """

    settings: Any = {  # noqa: RUF012
        "network": CodeSetting("mlp", "The class of the agents' networks", built_in=NETWORKS),
        "hidden": Setting(64, "The width of that network's hidden layers", low=1, high=16384),
        "layer_norm": Setting(False, "Normalise the hidden layers of built-in networks"),
        "share": Setting(True, "A group's agents share their weights"),
        "optimizer": Setting("adam", "What steps the hidden layers", choices=("adam", "muon")),
        "learning_rate": Setting(1e-3, "The optimizer's rate at the start", low=0, high=1),
        "decay_steps": Setting(
            None, "Env steps over which the rate falls to a twentieth", kind=int, low=1
        ),
        "gamma": Setting(0.99, "The discount", low=0, high=1),
        "team_reward": Setting(False, "Each agent learns from its group's summed reward"),
    }
    per_env_state: ClassVar[tuple[str, ...]] = ()
    actor_class: ClassVar[type[Actor]] = StochasticActor

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        super().__init__()
        self.env, self.settings, self.peers = env, settings, peers
        self.steps, self.rng = 0, np.random.default_rng(0)
        self.device = torch.device(settings.device)
        design = self.design(settings.resolved("network"), settings.hidden)
        groups = enumerate(groups_of(env))
        self.actors = nn.ModuleList(self.actor_class(i, group, design) for i, group in groups)
        self.policy = Policy(self.actors, greedy=False)
        self.policy.device = self.device
        self._figures = _Figures()

    def act(self, obs: Any, info: Info) -> tuple[Any, dict[str, Any]]:
        """Return the actions to collect experience with, and the rollout's `extras`."""
        return self.policy.decide(obs, info)

    def rewards(self, rollout: Rollout) -> Any:
        """Return what is learnt from, `[time, env, agent]`. It is called once for each rollout."""
        reward = rollout.reward.copy()
        if self.settings.team_reward:
            for slots in self.env.groups.values():
                reward[..., slots] = np.einsum("tea->te", reward[..., slots])[..., None]
        return reward

    @abstractmethod
    def learn(self, rollout: Rollout) -> None:
        """Make the updates that follow from one rollout."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Return the scalar to minimise on one minibatch."""

    def begin(self, rollout: Rollout) -> None:
        """Look at a rollout of random play before a new run's first step. A resumed run has none.

        The statistics of the inputs start from it, in two halves, so that they can tell a glitch
        from a feature that is often large.
        """
        batch = Batch(rollout, self.device)
        new = [model for model in self.models() if not model.standardiser.has_measured]
        for frames in np.array_split(batch.frames.ravel(), 2):
            self.measure(batch.select(frames), new, _FIRST_SAMPLE_ROWS)

    def batch_of(self, rollout: Rollout) -> Batch:
        """The whole rollout with the `rewards`, and with the endings that go with them."""
        reward = as_numpy(self.rewards(rollout)).astype(np.float32, copy=False)
        title = f"{type(self).__name__}.rewards"
        if reward.shape != rollout.reward.shape:
            raise ValueError(
                f"{title} must return [time, env, agent], which is {rollout.reward.shape}, not "
                f"{reward.shape}"
            )
        if not np.isfinite(reward).all():
            source = title if np.isfinite(rollout.reward).all() else "the env"
            raise ValueError(f"{source} gave a reward that is not finite")
        changes: dict[str, Any] = {"reward": reward}
        if self.settings.team_reward:  # an agent that has left still earns what its team does
            for name, flags in {
                "terminated": rollout.done & ~rollout.timeout,
                "truncated": rollout.timeout,
            }.items():
                changes[name] = np.repeat(flags[..., None], reward.shape[2], 2)
        return Batch(dataclasses.replace(rollout, **changes), self.device)

    def update(self, loss: Tensor, parameters: Iterable[Tensor] | None = None) -> None:
        """Take a step down `loss`, with every process's gradient. `parameters` limits the step."""
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise ValueError(
                f"{type(self).__name__}.loss must return one number as a tensor that depends on "
                f"the weights, not {loss!r:.80}"
            )
        rate = self.settings.learning_rate * (1 - 0.95 * self.progress)
        self.updater.step(loss, rate, parameters)

    def measure(
        self, batch: Batch, models: Iterable[Model] | None = None, rows: int = _SAMPLE_ROWS
    ) -> None:
        """Add some of the batch to the statistics of the inputs. Call it after the updates."""
        for model in self.models() if models is None else models:
            sample = batch.sample_features(model, max(rows // self.peers.size, 16), self.rng)
            model.standardiser.include(sample, self.peers)

    def record(self, name: str, value: Any) -> None:
        """Note a figure. Its mean since the last report goes to TensorBoard and to `callback`."""
        self._figures.add(name, value)

    def take_figures(self) -> dict[str, float]:
        """Return the means of what has been recorded since the last call."""
        return self._figures.take()

    def models(self) -> list[Model]:
        """Those within it that learn, which leaves out a target network's frozen copy."""
        found = (module for module in self.modules() if isinstance(module, Model))
        return [model for model in found if any(p.requires_grad for p in model.parameters())]

    def _division(self, minibatches: int, steps: int) -> tuple[int, bool]:
        """How many minibatches a rollout of that length gives, and whether they are sequences.

        Each process makes as many, since they step together.
        """
        sequences = any(model.memory_size for model in self.models())
        units = self.settings.num_envs // self.peers.size * (1 if sequences else steps)
        return min(minibatches, units), sequences

    def design(self, network: Any, hidden: int, share: bool | None = None) -> Design:
        """How to build a `Model` of that class under the run's settings."""
        share = self.settings.share if share is None else share
        return Design(network, hidden, self.settings.layer_norm, share)

    @property
    def progress(self) -> float:
        """How far the schedules have run, from 0 to 1."""
        return min(self.steps / (self.settings.decay_steps or self.settings.steps), 1.0)

    @cached_property
    def updater(self) -> Updater:
        """It is made on first use, when a subclass has added its parameters."""
        return Updater(self, self.settings.optimizer == "muon", self.peers)


class _Figures:
    """Tensors are kept as they come, so that a device is not waited for on every update."""

    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = defaultdict(list)

    def add(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a figure's name must be a string, not {name!r:.80}")
        if isinstance(value, Tensor):
            value = value.detach().float().mean() if value.ndim else value.detach()
        else:
            value = float(np.mean(value))
        self._values[name].append(value)

    def take(self) -> dict[str, float]:
        values, self._values = self._values, defaultdict(list)
        return {name: sum(map(float, noted)) / len(noted) for name, noted in values.items()}
